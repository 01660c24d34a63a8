# The model of mnist-deep-smoke.yaml, trained until it has learnt. mnist-mlp.yaml says how to
# write the data.
run:
  threads: 1
model:
  name: mlp
  hidden: [50, 50, 50, 50, 50, 50, 50, 50, 50, 50]
  log_softmax: true
data:
  train: data/mnist-train.hr
  validation: data/mnist-test.hr
  drop_last: true
  transforms:
    image:
      - ToTensor
      - Normalize: {mean: 0.1307, std: 0.3081}
      - ToDtype: {dtype: float16}
    label:
      - ToDtype: {dtype: int32}
train:
  steps: 20000
  batch_size: 64
  loss: nll
  loss_scale: 65536
  clip_norm: 1
  validate_every: 5000
optimizer:
  name: sgd
  lr: 0.2
schedule:
  - {curve: linear, to: 0.01}
checkpoint:
  every: 5000
log:
  every: 500
  trackers: [log, jsonl, tensorboard]
