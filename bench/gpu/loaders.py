"""Each loader, as an endless generator of augmented and normalized batches on the device.

The images are N×C×H×W in channels-last memory. Closing a generator ends its loader's workers.
"""

import itertools
import random
from collections.abc import Generator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import headrace
import torch
from headrace import transforms as T
from PIL import Image
from timing import DEVICE, GPU, Batch
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, io, transforms
from torchvision.transforms import v2

# A loader's default. Unlike the affinity, it heeds the quota of a container on a larger machine.
CORES: int = headrace.Loader("cifar10-test.hr")._core.options()["threads"]
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)

Batches = Generator[Batch, None, None]


@dataclass(frozen=True)
class Workload:
    data: str  # "photos" or "cifar10-train", as the setup stage names them.
    batch_size: int

    def augmentations(self, ops: ModuleType) -> list[Any]:
        """Headrace's ops and torchvision's have the same names."""
        if self.data == "photos":
            return [ops.RandomResizedCrop(224), ops.RandomHorizontalFlip()]
        return [ops.RandomCrop(32, padding=4), ops.RandomHorizontalFlip()]


class Normalizer:
    """Converts uint8 on the device, which is the quickest way for the other loaders."""

    def __init__(self) -> None:
        self._mean = torch.tensor(MEAN, device=DEVICE).view(3, 1, 1) * 255
        self._std = torch.tensor(STD, device=DEVICE).view(3, 1, 1) * 255

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        return (images - self._mean).div_(self._std)


class DecodedImages(torch.utils.data.Dataset):
    """Keeps the pixels in memory and gives PIL images, as torchvision's CIFAR10 does."""

    def __init__(self, path: str, transform: Any) -> None:
        stored = headrace.Dataset(path)
        self._samples = [stored[index] for index in range(len(stored))]
        self._transform = transform

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        pixels, label = self._samples[index]
        return self._transform(Image.fromarray(pixels)), label


def headrace_batches(workload: Workload, threads: int, **options: Any) -> Batches:
    conversion = [T.ToTensor(), T.Normalize(MEAN, STD), T.ChannelsLast()]
    loader = headrace.Loader(
        f"{workload.data}.hr",
        workload.batch_size,
        shuffle=True,
        drop_last=True,
        transform=workload.augmentations(T) + conversion,
        threads=threads,
        device=DEVICE,
        **options,
    )
    while True:
        for images, labels in loader:
            yield images.permute(0, 3, 1, 2), labels


def dataloader_batches(workload: Workload, workers: int) -> Batches:
    transform = transforms.Compose([*workload.augmentations(transforms), transforms.PILToTensor()])
    if workload.data == "photos":
        dataset = datasets.ImageFolder(workload.data, transform)
    else:
        dataset = DecodedImages(f"{workload.data}.hr", transform)
    # One long epoch, since the workers would stand still at the end of each short one.
    sampler = RandomSampler(dataset, num_samples=10**9)
    loader = DataLoader(
        dataset, workload.batch_size, sampler=sampler, num_workers=workers, pin_memory=GPU
    )
    normalize = Normalizer()
    for images, labels in loader:
        on_device = images.to(DEVICE, non_blocking=True)
        yield normalize(on_device), labels.to(DEVICE, non_blocking=True)


def nvjpeg_images(workload: Workload) -> Generator[tuple[Any, torch.Tensor], None, None]:
    """Only decodes, so a batch is a list of whole images. They come from memory, not from files."""
    samples = datasets.ImageFolder(workload.data).samples
    encoded = [(io.read_file(path), label) for path, label in samples]
    while True:
        files, labels = zip(*random.sample(encoded, workload.batch_size), strict=True)
        images = io.decode_jpeg(list(files), mode=io.ImageReadMode.RGB, device=DEVICE)
        yield images, torch.tensor(labels).to(DEVICE, non_blocking=True)


def nvjpeg_batches(workload: Workload) -> Batches:
    """torchvision has no batched crop with a draw for each image, so each gets its own kernels."""
    augment = v2.Compose(workload.augmentations(v2))
    normalize = Normalizer()
    for images, labels in nvjpeg_images(workload):
        yield normalize(torch.stack([augment(image) for image in images])), labels


def repeated_batch(workload: Workload) -> Batches:
    """No loading at all, which is the most that any loader could reach."""
    batch = next(headrace_batches(workload, threads=0))
    yield from itertools.repeat(batch)
