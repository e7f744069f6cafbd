# The last stage of docs/aligning.md: 10 of the aligned model's 30 blocks learn from all of it.
model:
  pretrained: runs/aligned-model
  keep_layers: [0, 1, 2, 5, 9, 13, 18, 23, 28, 29]
distill:
  teacher: runs/aligned-model
  share: 0.5
data:
  train: examples/align/chats.jsonl
  validation: 0.2
  seq_len: 256
train:
  epochs: 5
  global_batch: 2
optimizer:
  lr: 3.0e-4
  warmup_steps: 4
