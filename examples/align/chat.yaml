# The first stage of docs/aligning.md: short, direct answers, learned with LoRA.
model:
  pretrained: HuggingFaceTB/SmolLM2-135M-Instruct
lora:
  rank: 16
data:
  train: examples/align/chats.jsonl
  validation: 0.2
  seq_len: 256
  tasks: [examples/align/questions.jsonl]
train:
  epochs: 2
  global_batch: 2
optimizer:
  lr: 5.0e-4
  warmup_steps: 2
