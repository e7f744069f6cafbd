# The model that scripts/gpu-check trains. Its length is one that every cuDNN takes.
model: {type: gpt2, layers: 2, hidden: 128, heads: 4, dropout: 0.1}
data: {seq_len: 128}
parallel: {timeout_s: 30}
train: {steps: 4, global_batch: 4, threads: 1}
optimizer: {lr: 2.0e-3, warmup_steps: 2}
