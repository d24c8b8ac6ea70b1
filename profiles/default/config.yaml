cores: all
scheduler: greedy
show-failed-logs: true
# File names and the studies' files under results/.work already carry every change.
rerun-triggers: [mtime]
# Every write is whole or absent, so a killed run can go on, and runs can share a folder.
rerun-incomplete: true
nolock: true
