model: {layers: 1, hidden: 16, heads: 2, mlp_hidden: 16}
data: {train: [pairs.jsonl, table.csv, headerless.bin], tokenizer: ./tokenizer, seq_len: 8}
train: {steps: 6, global_batch: 4, threads: 1, device: cpu}
optimizer: {lr: 0.01, decay: constant}
output: run
