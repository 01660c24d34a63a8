# Synthetic regression, as in the d9d quick start. It needs no data.
run:
  threads: 1
model:
  name: mlp
  hidden: [64]
data:
  source: regression
  samples: 65536
  validation_samples: 4096
  features: 16
  noise: 0.1
train:
  epochs: 1
  batch_size: 256
  microbatch: 64
  loss: mse
  clip_norm: 1
optimizer:
  name: adamw
  lr: 0.01
schedule:
  - {curve: linear, from: 0, to: 1, length: 10%}
  - {curve: cosine, to: 0.1}
checkpoint:
  every: 100
  keep: 2
log:
  every: 10
