studies:
  - config/studies/llama3-70b.yaml
  - config/studies/fabrics.yaml
  - config/studies/schedules.yaml

# Jobs for each stage: auto, or a number. Changing it recomputes nothing.
shards: auto
