# A small mixture of experts, on the text that shakespeare.yaml names. Each token uses 2 of a
# block's 8 experts.
#
#   build/plait train configs/shakespeare-sparse.yaml data.train=input.txt
#   build/plait launch -n 2 train configs/shakespeare-sparse.yaml data.train=input.txt parallel.expert.size=2
model:
  type: mixtral
  layers: 4
  hidden: 128
  heads: 4
  experts: 8
  experts_per_token: 2
  expert_hidden: 128
data:
  validation: 0.1
  seq_len: 64
train:
  steps: 2000
  global_batch: 12
  eval_every: 500
optimizer:
  lr: 1.0e-3
  min_lr: 1.0e-4
  warmup_steps: 100
  betas: [0.9, 0.99]
