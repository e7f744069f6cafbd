# The shape of Llama 3.1 70B from fresh weights, with four million tokens a step. At this length it
# needs no rotary scaling. To go on from its own weights, set model.pretrained.
#
#   build/plait plan configs/llama-3.1-70b.yaml --ranks 256 --machine h100
model:
  type: llama
  layers: 80
  hidden: 8192
  heads: 64
  kv_heads: 8
  mlp_hidden: 28672
  vocab: 128256
  rope_theta: 5.0e+5
  norm_eps: 1.0e-5
data:
  seq_len: 8192
parallel:
  data: {size: auto, zero: 1}
  pipeline: {size: 4, order: interleaved, chunks: 5}
  tensor: {size: 8, sequence_parallel: true}
train:
  steps: 250000
  global_batch: 512
optimizer:
  lr: 1.5e-4
  min_lr: 1.5e-5
  warmup_steps: 2000
checkpoint:
  every: 1000
