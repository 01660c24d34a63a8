"""FFCV, as in its CIFAR-10 and ImageNet examples, but normalizing on the CPU.

It is given the original JPEGs. It decodes all of each with the fast IDCT, and resizes by area. Its
batches are channels-last in memory, as is its custom.
"""

import os
from pathlib import Path
from typing import Any

from work import Made, Work

work = Work()
os.environ.update(NUMBA_THREADING_LAYER="omp", NUMBA_NUM_THREADS=str(work.threads))

import numpy as np  # noqa: E402
from ffcv import Loader, fields, transforms, writer  # noqa: E402
from ffcv.fields import decoders, rgb_image  # noqa: E402
from ffcv.loader import OrderOption  # noqa: E402
from PIL import Image  # noqa: E402

AHEAD = 3


def keep_jpeg(_: Any, destination: Any, path: str, malloc: Any) -> None:
    """In place of RGBImageField.encode, which would encode the image anew."""
    jpeg = np.fromfile(path, np.uint8)
    destination["mode"] = rgb_image.IMAGE_MODES["jpg"]
    with Image.open(path) as image:
        destination["width"], destination["height"] = image.size
    destination["data_ptr"], storage = malloc(jpeg.size)
    storage[:] = jpeg


def write(path: Path) -> None:
    images, page = work.jpegs, 1 << 23
    if images:
        fields.RGBImageField.encode = keep_jpeg
        page = max(page, 1 << max(map(os.path.getsize, images)).bit_length())
    else:
        images = np.load(work.folder / "pixels.npy")
    columns = {"image": fields.RGBImageField(), "index": fields.IntField()}
    partial = path.with_suffix(".partial")
    writer.DatasetWriter(str(partial), columns, page_size=page).from_indexed_dataset(
        [(image, index) for index, image in enumerate(images)]
    )
    partial.rename(path)


def geometry() -> list[Any]:
    if work.training:
        size = (work.size("RandomResizedCrop"),) * 2
        return [decoders.RandomResizedCropRGBImageDecoder(size), transforms.RandomHorizontalFlip()]
    if "CenterCrop" in work.ops:
        side = work.size("CenterCrop")
        return [decoders.CenterCropRGBImageDecoder((side, side), side / work.size("Resize"))]
    steps = [decoders.SimpleRGBImageDecoder()]
    if "RandomCrop" in work.ops:
        padding = int(work.ops["RandomCrop"]["padding"][0])
        steps += [transforms.RandomHorizontalFlip(), transforms.RandomTranslate(padding)]
    return steps


def make() -> Made:
    normalize = transforms.NormalizeImage(work.mean, work.std, np.float32)
    loader = Loader(
        str(file),
        work.batch_size,
        num_workers=work.threads,
        order=OrderOption.RANDOM,
        seed=work.seed,
        batches_ahead=AHEAD,
        pipelines={
            "image": [*geometry(), normalize, transforms.ToTensor(), transforms.ToTorchImage()],
            "index": [decoders.IntDecoder(), transforms.ToTensor(), transforms.Squeeze()],
        },
    )
    return loader, AHEAD + 1


file = work.folder / "ffcv.beton"
if not file.exists():
    write(file)
work.serve(make)
