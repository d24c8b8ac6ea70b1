# The default profile applies too. Each rule asks for its own memory and time.
executor: slurm
jobs: 100
# With sacct, the plugin waits for ever on a cluster that keeps no accounts.
slurm-status-command: squeue
# Most shards take seconds, and each stage waits for the one before it.
slurm-init-seconds-before-status-checks: 6
# A shared file system may be slow to show what another node wrote.
latency-wait: 60
# A job that runs out of memory or time is submitted again, and asks for more.
retries: 2
