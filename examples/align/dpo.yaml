# The second stage of docs/aligning.md. Records with `chosen` and `rejected` imply DPO.
model:
  pretrained: runs/chat-model
lora:
  rank: 16
data:
  train: examples/align/pairs.jsonl
  validation: 0.2
  seq_len: 256
  tasks: [examples/align/questions.jsonl]
train:
  epochs: 2
  global_batch: 2
  sample_prompts: ["What is the capital of Norway?", "Why do stars twinkle?"]
dpo:
  beta: 0.1
optimizer:
  lr: 1.0e-4
  warmup_steps: 2
