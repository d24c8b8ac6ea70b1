$schema: https://json-schema.org/draft/2020-12/schema
description: The folders of outside measurements that validation/Snakefile may be given.
type: object
properties:
  simai: {type: string}
  traces: {type: string}
  nccl_logs: {type: string}
additionalProperties: false
