# Written by write_models.py: how Transformers trained each model.
model: {dropout: 0}
data: {seq_len: 19, shuffle: false}
train: {steps: 6, global_batch: 4, device: cpu, precision: fp32}
optimizer: {lr: 0.003, eps: 1e-05, decay: constant}
