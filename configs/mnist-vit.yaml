# A small vision transformer on MNIST, for a CPU. mnist-mlp.yaml says how to write the data.
model:
  name: vit
  patch: 7
  depth: 3
  heads: 4
  width: 64
  mlp: 128
  dropout: 0
data:
  train: data/mnist-train.hr
  validation: data/mnist-test.hr
  drop_last: true
  transforms:
    - ToTensor
    - Normalize: {mean: 0.1307, std: 0.3081}
train:
  epochs: 4
  batch_size: 128
  clip_norm: 1
optimizer:
  name: adamw
  lr: 3.0e-3
  weight_decay: 0.05
  groups:
    - {name: no_decay, vectors: true, match: [pos_embed], weight_decay: 0}
schedule:
  - {curve: linear, from: 0, to: 1, length: 10%}
  - {curve: cosine, to: 0}
log:
  every: 100
  warmup: 10
