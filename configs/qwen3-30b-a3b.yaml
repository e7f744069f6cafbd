# The shape of Qwen3-30B-A3B from fresh weights, with four million tokens a step.
#
#   build/plait plan configs/qwen3-30b-a3b.yaml --ranks 64 --machine h100
model:
  type: qwen3_moe
  layers: 48
  hidden: 2048
  heads: 32
  kv_heads: 4
  head_size: 128
  mlp_hidden: 6144
  experts: 128
  experts_per_token: 8
  expert_hidden: 768
  vocab: 151936
  rope_theta: 1.0e+6
data:
  seq_len: 4096
parallel:
  data: {size: auto, zero: 1}
  expert: {size: 8}
  pipeline: {size: 2, order: interleaved, chunks: 4}
train:
  steps: 250000
  global_batch: 1024
optimizer:
  lr: 3.0e-4
  min_lr: 3.0e-5
  warmup_steps: 2000
checkpoint:
  every: 1000
