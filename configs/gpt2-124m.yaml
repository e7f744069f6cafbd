# GPT-2 124M from fresh weights: 10 billion tokens, half a million a step, on any number of data
# ranks that divides 512.
#
#   build/plait launch -n 8 train configs/gpt2-124m.yaml data.train=train.bin data.validation=val.bin
model:
  type: gpt2
  layers: 12
  hidden: 768
  heads: 12
  vocab: 50257
data:
  tokenizer: openai-community/gpt2
  seq_len: 1024
parallel:
  data: {size: auto, zero: 1}
train:
  steps: 19074
  global_batch: 512
  eval_every: 250
optimizer:
  lr: 6.0e-4
  min_lr: 6.0e-5
  warmup_steps: 700
checkpoint:
  every: 1000
