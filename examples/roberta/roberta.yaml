# A small encoder from fresh weights. Only the tokenizer is downloaded, for its mask token.
model:
  type: roberta
  layers: 4
  hidden: 64
  heads: 4
  dropout: 0.1
data:
  tokenizer: FacebookAI/roberta-base
  seq_len: 32
train:
  steps: 10
  global_batch: 8
optimizer:
  lr: 1.0e-3
