"""Trains a small network on CIFAR-10. The two cifar10_*.py scripts differ only in their loader."""

import argparse
import time

import headrace
import torch
from torch import nn
from torchvision import datasets, transforms

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", default="data", help="where torchvision keeps CIFAR-10")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(args.seed)
device = "cuda" if torch.cuda.is_available() else "cpu"

plain = [transforms.ToTensor(), transforms.Normalize((0.491, 0.482, 0.447), (0.247, 0.243, 0.262))]
augmented = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip(), *plain]


def make_loader(train: bool):
    transform = transforms.Compose(augmented if train else plain)
    dataset = datasets.CIFAR10(args.data, train, download=True)
    file = headrace.write(dataset, f"{args.data}/{'train' if train else 'test'}.hr", overwrite=True)
    return headrace.Loader(file, batch_size=128, shuffle=train, transform=transform, seed=args.seed)


def block(inputs: int, outputs: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


train_loader, test_loader = make_loader(train=True), make_loader(train=False)
layers = [block(3, 16, 2), block(16, 32, 2), block(32, 64, 2), nn.Flatten(), nn.Linear(1024, 10)]
model = nn.Sequential(*layers).to(device)
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, args.epochs * len(train_loader))

for epoch in range(args.epochs):
    start = time.perf_counter()
    model.train()
    for images, labels in train_loader:
        loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

    model.eval()
    with torch.no_grad():
        right = sum((model(x.to(device)).argmax(1).cpu() == y).sum() for x, y in test_loader)
    accuracy = right / len(test_loader.dataset)
    print(f"epoch {epoch + 1}: accuracy {accuracy:.2%}, {time.perf_counter() - start:.1f} s")
