# Today's recipe at the size of shakespeare.yaml, and on its text: Qwen3's blocks, Muon, z-loss, and
# a rate that holds and then cools down.
#
#   build/plait train configs/shakespeare-modern.yaml data.train=input.txt
model:
  type: qwen3
  layers: 4
  hidden: 128
  heads: 4
  mlp_hidden: 336
  tie_embeddings: true
data:
  validation: 0.1
  seq_len: 64
train:
  steps: 500
  global_batch: 12
  eval_every: 100
  z_loss: 1.0e-4
optimizer:
  type: muon
  lr: 4.0e-3
  warmup_steps: 50
  decay: linear
  cooldown_steps: 200
  betas: [0.9, 0.99]
