# The shape of Llama 3.1 8B from fresh weights, with four million tokens a step. At this length it
# needs no rotary scaling. To go on from its own weights, set model.pretrained.
#
#   build/plait plan configs/llama-3.1-8b.yaml --ranks 64 --machine h100
model:
  type: llama
  layers: 32
  hidden: 4096
  heads: 32
  kv_heads: 8
  mlp_hidden: 14336
  vocab: 128256
  rope_theta: 5.0e+5
  norm_eps: 1.0e-5
data:
  seq_len: 8192
parallel:
  data: {size: auto, zero: 1}
  tensor: {size: 2, sequence_parallel: true}
train:
  steps: 250000
  global_batch: 512
optimizer:
  lr: 3.0e-4
  min_lr: 3.0e-5
  warmup_steps: 2000
checkpoint:
  every: 1000
