# The GPU check's ResNet-20. training.py sets the device, the precision, the batch size and the steps.
model:
  name: resnet20
  outputs: 10
data:
  train: cifar10-train.hr
  validation: cifar10-test.hr
  drop_last: true
  transforms:
    - RandomCrop: {size: 32, padding: 4}
    - RandomHorizontalFlip
    - ToTensor
    - Normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - ChannelsLast
train:
  channels_last: true
optimizer:
  lr: 0.05
  momentum: 0.9
schedule:
  - {curve: linear, from: 0, to: 1, length: 20%}
  - {curve: cosine, to: 0}
log:
  every: 0
  warmup: 20%
