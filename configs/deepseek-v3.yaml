# The shape of DeepSeek-V3 from fresh weights, without its module for multi-token prediction. The
# routers' choice biases keep the load even, so the balance loss is small.
#
#   build/plait plan configs/deepseek-v3.yaml --ranks 2048 --machine h100
model:
  type: deepseek_v3
  layers: 61
  hidden: 7168
  heads: 128
  head_size: 192
  rotary_dim: 64
  mlp_hidden: 18432
  experts: 256
  experts_per_token: 8
  expert_hidden: 2048
  vocab: 129280
  options: {q_lora_rank: 1536, kv_lora_rank: 512, first_k_dense_replace: 3, n_group: 8, topk_group: 4}
data:
  seq_len: 4096
parallel:
  data: {size: auto, zero: 1}
  pipeline: {size: 16}
  expert: {size: 64}
  recompute: 1
train:
  steps: 235000
  global_batch: 15360
  balance_loss: 1.0e-4
optimizer:
  lr: 2.2e-4
  min_lr: 2.2e-5
  warmup_steps: 2000
checkpoint:
  every: 1000
