# Teaches a small chat model the manner of chats.jsonl, with LoRA. README.md walks through it.
model:
  pretrained: HuggingFaceTB/SmolLM2-135M-Instruct
lora:
  rank: 16
data:
  train: examples/fine-tune/chats.jsonl
  validation: 0.1
  seq_len: 256
train:
  epochs: 3
  global_batch: 2
optimizer:
  lr: 1.0e-3
  warmup_steps: 2
checkpoint:
  keep_best: true
