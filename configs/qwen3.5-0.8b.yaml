# The shape of Qwen3.5-0.8B's text model from fresh weights: 10 billion tokens, half a million a step.
# Three blocks in four have linear attention. To go on from its own weights, set model.pretrained.
#
#   build/plait launch -n 8 train configs/qwen3.5-0.8b.yaml data.train=train.bin
model:
  type: qwen3_5_text
  layers: 24
  hidden: 1024
  heads: 8
  kv_heads: 2
  head_size: 256
  mlp_hidden: 3584
  vocab: 248320
  rope_theta: 1.0e+7
  tie_embeddings: true
  options: {linear_num_key_heads: 16, linear_key_head_dim: 128}
data:
  seq_len: 4096
parallel:
  data: {size: auto, zero: 1}
train:
  steps: 19074
  global_batch: 128
optimizer:
  lr: 6.0e-4
  min_lr: 6.0e-5
  warmup_steps: 700
checkpoint:
  every: 1000
