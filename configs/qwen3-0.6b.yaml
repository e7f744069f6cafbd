# The shape of Qwen3-0.6B from fresh weights: 10 billion tokens, half a million a step, on any number
# of data ranks that divides 128. To go on from its own weights, set model.pretrained.
#
#   build/plait launch -n 8 train configs/qwen3-0.6b.yaml data.train=train.bin data.validation=val.bin
model:
  type: qwen3
  layers: 28
  hidden: 1024
  heads: 16
  kv_heads: 8
  head_size: 128
  mlp_hidden: 3072
  vocab: 151936
  rope_theta: 1.0e+6
  tie_embeddings: true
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
