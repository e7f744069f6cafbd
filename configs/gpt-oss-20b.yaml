# The shape of gpt-oss-20b from fresh weights, with four million tokens a step. To go on from its own
# weights, set model.pretrained.
#
#   build/plait plan configs/gpt-oss-20b.yaml --ranks 64 --machine h100
model:
  type: gpt_oss
  layers: 24
  hidden: 2880
  heads: 64
  kv_heads: 8
  head_size: 64
  experts: 32
  experts_per_token: 4
  expert_hidden: 2880
  vocab: 201088
data:
  seq_len: 4096
parallel:
  data: {size: auto, zero: 1}
  expert: {size: 8}
train:
  steps: 250000
  global_batch: 1024
optimizer:
  lr: 3.0e-4
  min_lr: 3.0e-5
  warmup_steps: 2000
checkpoint:
  every: 1000
