# The best plan for Llama 3 70B on 256 GPUs, and the fewest GPUs that train it in 60 daysays.
cluster: {gpu: H100, gpus: 256}
model: llama3-70b
training: {seq_len: 8192, global_batch: 768}
budget: {tokens: 2T}
search: {deadline: 60 d}
