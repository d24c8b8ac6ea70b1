# How should each operator be split, and what do less memory and other searches cost?
cluster: {gpu: H100, gpus: 16}
model: llama3-8b
training: {seq_len: 4096, global_batch: 32, micro_batch: 8}
search: {kind: sharding}
cases:
  - {name: exact}
  - {name: within 24 GiB, search.device_memory_capacity: 24 GiB}
  - name: within 24 GiB, with all layers alike
    search: {device_memory_capacity: 24 GiB, dp_algo_single_loop: true}
  # It counts no gradients and no optimiser state, so its plan does not really fit.
  - name: MindSpore's weights
    search: {device_target: GPU, device_memory_capacity: 64 GiB}
  - name: recursive, given the memory that it asks for
    search: {search_mode: recursive_programming, device_memory_capacity: 128 GiB}
