run: {threads: 1, seed: 3}
model: {name: mlp, hidden: [5]}
data: {source: regression, samples: 100, features: 3}
train: {steps: 20, batch_size: 8, loss_scale: 256}
optimizer: {name: adamw, lr: 0.05}
log: {trackers: none}
