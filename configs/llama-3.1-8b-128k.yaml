# The shape of Llama 3.1 8B on sequences of 131,072 tokens, with four million tokens a step.
#
#   build/plait plan configs/llama-3.1-8b-128k.yaml --ranks 256 --machine h100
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
  seq_len: 131072
parallel:
  data: {size: auto, zero: 1}
  context: {size: 4}
  tensor: {size: 4, sequence_parallel: true}
train:
  steps: 5000
  global_batch: 32
optimizer:
  lr: 3.0e-5
  warmup_steps: 200
checkpoint:
  every: 250
