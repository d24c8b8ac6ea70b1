# Which gradients should be summed together, when each sum pays a network's latency?
cluster: {gpu: H100, gpus: 256, network: efa}
model: gpt2-large
training: {seq_len: 1024, micro_batches: 1, micro_batch: 8}
parallel: {zero: 0}
cases:
  - {name: a bucket for each layer, parallel.bucket: 0}
  - {name: 128 MiB buckets}
  - {name: one bucket, parallel.bucket: 1 TB}
  - {name: equal intervals, parallel.fusion: {algorithm: 1, times: 4}}
  - {name: budgets, parallel.fusion: 2}
  - {name: optimal, parallel.fusion: optimal}
sweep:
  cluster.nic_bandwidth: [400 Gb/s, 100 Gb/s]
