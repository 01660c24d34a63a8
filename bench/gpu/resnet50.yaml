# The GPU check's ResNet-50. training.py sets the device, the precision, the batch size and the steps.
model:
  name: resnet50
  outputs: 1000
data:
  train: photos.hr
  drop_last: true
  transforms:
    - RandomResizedCrop: {size: 224}
    - RandomHorizontalFlip
    - ToTensor
    - Normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    - ChannelsLast
train:
  channels_last: true
optimizer:
  lr: 0.001
  momentum: 0.9
log:
  every: 0
  warmup: 20%
