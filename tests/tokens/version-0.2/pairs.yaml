model: {type: llama, layers: 1, hidden: 4, heads: 1, mlp_hidden: 4, tie_embeddings: true}
data: {train: pairs.jsonl}
train: {steps: 6, global_batch: 2, threads: 1, device: cpu}
optimizer: {lr: 0.03, decay: constant}
output: pairs
