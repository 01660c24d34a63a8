"""The bundle's sample of real data. As a script, it takes one: sample.py DATA_FOLDER DESTINATION

CIFAR-10 travels as one lossless WebP sheet, a hundred images wide, with a line of labels. That is
little more than half the size of its pixels.
"""

import random
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image

CIFAR_TRAIN = 5000
CIFAR_TEST = 1000
PHOTO_BYTES = 16 << 20

Labelled = tuple[np.ndarray, np.ndarray]  # N×32×32×3 pixels, and N labels.


def load_cifar(folder: Path, name: str = "cifar10") -> Labelled:
    sheet = np.asarray(Image.open(folder / f"{name}.webp").convert("RGB"))
    images = sheet.reshape(-1, 32, 100, 32, 3).swapaxes(1, 2).reshape(-1, 32, 32, 3)
    digits = (folder / f"{name}.labels").read_text().strip()
    return images, np.array([int(digit) for digit in digits])


def save_cifar(folder: Path, images: np.ndarray, labels: np.ndarray) -> None:
    sheet = images.reshape(-1, 100, 32, 32, 3).swapaxes(1, 2).reshape(-1, 100 * 32, 3)
    Image.fromarray(sheet).save(folder / "cifar10.webp", lossless=True, quality=20, method=1)
    (folder / "cifar10.labels").write_text("".join(map(str, labels)) + "\n")


def read_cifar_batch(data: Path, name: str) -> Labelled:
    official = data / "cifar-10-batches-bin" / f"{name}.bin"
    if official.exists():
        records = np.fromfile(official, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
        return records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), records[:, 0]
    if (data / "cifar10-packed").is_dir():
        return load_cifar(data / "cifar10-packed", name)
    sys.exit(f"{official} is missing; unpack CIFAR-10's binary version into {data}")


def take_cifar(data: Path, destination: Path) -> None:
    train_images, train_labels = read_cifar_batch(data, "data_batch_1")
    test_images, test_labels = read_cifar_batch(data, "test_batch")
    images = np.concatenate([train_images[:CIFAR_TRAIN], test_images[:CIFAR_TEST]])
    labels = np.concatenate([train_labels[:CIFAR_TRAIN], test_labels[:CIFAR_TEST]])
    save_cifar(destination, images, labels)


def every_loader_reads(path: Path) -> bool:
    """nvJPEG refuses CMYK, and ImageNet has a PNG with the name of a JPEG."""
    with Image.open(path) as image:
        return image.format == "JPEG" and image.mode in ("RGB", "L")


def take_photos(source: Path, destination: Path) -> None:
    paths = sorted(path for path in source.glob("*/*") if path.suffix.lower() in (".jpg", ".jpeg"))
    random.Random(0).shuffle(paths)
    taken = 0
    for path in filter(every_loader_reads, paths):
        if taken >= PHOTO_BYTES:
            break
        folder = destination / path.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / path.name)
        taken += path.stat().st_size
    if taken == 0:
        sys.exit(f"{source} has no JPEG files in class folders, such as {source}/cat/1.jpg")


def main(data: Path, destination: Path) -> None:
    take_photos(data / "photos", destination / "photos")
    take_cifar(data, destination)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
