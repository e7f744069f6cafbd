# A small GPT on 2 data x 2 pipeline x 2 tensor ranks. Two cores train it in under a minute:
#
#   build/plait launch -n 8 train configs/gpt-3d.yaml
#
# It reads the built-in corpus. Add data.train=FILE for a text of your own.
model:
  type: gpt2
  layers: 4
  hidden: 128
  heads: 4
  dropout: 0.1
data:
  validation: 0.02
  seq_len: 64
parallel:
  data: {size: auto}
  pipeline: {size: 2}
  tensor: {size: 2}
train:
  steps: 100
  global_batch: 16
optimizer:
  lr: 2.0e-3
  min_lr: 2.0e-4
  warmup_steps: 10
