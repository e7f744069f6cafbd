# Written by Plait on 4 ranks, with parallel.tensor.size=2 and parallel.data.zero=1.
# Every later version must resume step-000003 and follow metrics.jsonl. Never regenerate them.
model: {layers: 1, hidden: 4, heads: 2, dropout: 0.1}
data: {seq_len: 8}
train: {steps: 8, global_batch: 4, device: cpu}
optimizer: {lr: 1.0e-2, warmup_steps: 4}
