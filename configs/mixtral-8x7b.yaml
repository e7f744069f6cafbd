# The shape of Mixtral 8x7B from fresh weights, with four million tokens a step.
#
#   build/plait plan configs/mixtral-8x7b.yaml --ranks 128 --machine h100
model:
  type: mixtral
  layers: 32
  hidden: 4096
  heads: 32
  kv_heads: 8
  experts: 8
  experts_per_token: 2
  expert_hidden: 14336
  vocab: 32000
  rope_theta: 1.0e+6
  norm_eps: 1.0e-5
data:
  seq_len: 4096
parallel:
  data: {size: auto, zero: 1}
  expert: {size: 8}
  pipeline: {size: 4, order: interleaved, chunks: 4}
train:
  steps: 250000
  global_batch: 1024
optimizer:
  lr: 3.0e-4
  min_lr: 3.0e-5
  warmup_steps: 2000
checkpoint:
  every: 1000
