"""Small datasets of each kind that headrace.DataLoader knows, made without a download."""

import io
import json
import warnings

import datasets
import headrace
import numpy as np
import torch
from PIL import Image
from timm.data import ImageDataset
from torch.utils import data
from torchvision import datasets as vision
from torchvision import transforms as v1
from torchvision.transforms import v2

COUNT = 18
MODES = ("RGB", "L", "RGB", "CMYK", "RGBA", "P")


def write_photos(root):
    """Class folders of JPEGs and PNGs in several sizes and modes. One has an EXIF orientation."""
    rng = np.random.default_rng(0)
    paths = []
    for number in range(COUNT):
        mode = MODES[number % len(MODES)]
        pixels = rng.integers(0, 256, (*rng.integers(24, 48, 2), 4), dtype=np.uint8)
        image = Image.fromarray(pixels if mode == "RGBA" else pixels[..., :3]).convert(mode)
        path = (
            root / "abc"[number // 6] / f"{number:02}.{'png' if mode in ('RGBA', 'P') else 'jpg'}"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        exif[0x0112] = 6
        image.save(path, **({"exif": exif} if number == 2 else {}))
        paths.append(path)
    return paths


def without_files(kind, **attributes):
    """CIFAR's and MNIST's constructors read files with fixed checksums."""
    dataset = kind.__new__(kind)
    vars(dataset).update({"root": "", "transforms": None, "target_transform": None, **attributes})
    return dataset


def cifar(transform, count=COUNT):
    rng = np.random.default_rng(1)
    planes = rng.integers(0, 256, (count, 3, 32, 32), dtype=np.uint8)
    targets = list(range(count))
    return without_files(
        vision.CIFAR10, data=planes.transpose(0, 2, 3, 1), targets=targets, transform=transform
    )


def mnist(transform):
    pixels = np.random.default_rng(2).integers(0, 256, (COUNT, 28, 28), dtype=np.uint8)
    return without_files(
        vision.FashionMNIST,
        data=torch.from_numpy(pixels),
        targets=torch.arange(COUNT),
        transform=transform,
    )


def coco(root, paths, **options):
    listing = {
        "images": [
            {"id": 100 - i, "file_name": str(p.relative_to(root))} for i, p in enumerate(paths)
        ],
        "annotations": [
            {"id": i, "image_id": 100 - i, "category_id": 1, "bbox": [1.0, 2.0, 3.0, i + 0.5]}
            for i in range(len(paths))
        ],
        "categories": [{"id": 1, "name": "thing"}],
    }
    (root / "coco.json").write_text(json.dumps(listing))
    return vision.CocoDetection(root, str(root / "coco.json"), **options)


def voc(kind, root, paths, **options):
    year = root / "VOCdevkit" / "VOC2012"
    for folder in ("JPEGImages", "Annotations", "SegmentationClass", "ImageSets/Main"):
        (year / folder).mkdir(parents=True, exist_ok=True)
    (year / "ImageSets/Segmentation").mkdir(exist_ok=True)
    for number, path in enumerate(paths):
        (year / f"JPEGImages/{number}.jpg").write_bytes(path.read_bytes())
        Image.new("P", (8, 8), number).save(year / f"SegmentationClass/{number}.png")
        xml = f"<annotation><object><name>n{number}</name></object></annotation>"
        (year / f"Annotations/{number}.xml").write_text(xml)
    for task in ("Main", "Segmentation"):
        (year / f"ImageSets/{task}/train.txt").write_text("\n".join(map(str, range(len(paths)))))
    return kind(root, **options)


def hugging_face(paths, mode=None):
    columns = {
        "image": [{"bytes": path.read_bytes(), "path": None} for path in paths],
        "label": list(range(len(paths))),
        "name": [path.name for path in paths],
    }
    return datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image(mode=mode))


def table():
    columns = {
        "id": list(range(COUNT)),
        "score": [i / 7 for i in range(COUNT)],
        "is_odd": [i % 2 == 1 for i in range(COUNT)],
        "tokens": [[i, i + 1, i + 2] for i in range(COUNT)],
        "text": [f"row {i}" for i in range(COUNT)],
    }
    return datasets.Dataset.from_dict(columns).shuffle(seed=0)


def with_pixel_values(dataset, transform):
    def prepare(batch):
        batch["pixel_values"] = [transform(image.convert("RGB")) for image in batch.pop("image")]
        return batch

    return dataset.with_transform(prepare)


def png_of(number):
    file = io.BytesIO()
    pixels = np.random.default_rng(number).integers(0, 256, (9, 11, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file, "png")
    return file.getvalue()


def own_file(path):
    def sample(number):
        rng = np.random.default_rng(number)
        return {
            "image": rng.integers(0, 256, (20, 24, 3), dtype=np.uint8),
            "label": number,
            "mask": rng.integers(0, 3, (20, 24), dtype=np.uint8),
            "boxes": np.array([[1, 2, 30, 4 + number]], np.float32),
            "weight": number / 3,
            "vector": rng.integers(0, 9, 3, dtype=np.int16),
            "caption": f"sample {number}",
        }

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return headrace.write(map(sample, range(COUNT)), path).path


class Deferring(data.Dataset):
    def __init__(self, paths, transform):
        self.paths = paths
        self.transform = transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        path = self.paths[index]
        views = [headrace.defer_image(each, self.transform) for each in (path, path.read_bytes())]
        return {"views": views, "index": int(index), "name": path.name}


def exact_transforms():
    """None is random. The last leaves the sizes as they are."""
    scaled = v2.ToDtype(torch.float32, scale=True)
    return [
        v1.Compose([v1.Resize(20), v1.CenterCrop(16), v1.ToTensor(), v1.Normalize([0.5], [0.25])]),
        v2.Compose([v2.Resize((12, 14)), v2.ToImage(), scaled]),
        v1.Compose([v1.CenterCrop(18), v1.PILToTensor()]),
        v1.ToTensor(),
    ]


def every_kind(root, paths, own, transform):
    """By name, a function that makes the dataset."""
    photos = paths[0].parents[1]
    is_v2 = isinstance(transform, v2.Compose)
    joint = {"transforms" if is_v2 else "transform": transform}
    return {
        "folder": lambda: vision.ImageFolder(photos, transform),
        "targets": lambda: vision.ImageFolder(photos, transform, target_transform=lambda t: t / 2),
        "files": lambda: vision.DatasetFolder(
            photos, vision.folder.pil_loader, (".jpg",), transform
        ),
        "timm": lambda: ImageDataset(str(photos), transform=transform),
        "cifar": lambda: cifar(transform),
        "mnist": lambda: mnist(transform),
        "coco": lambda: coco(photos, paths, **joint),
        "voc": lambda: voc(vision.VOCDetection, root, paths, **joint),
        "masks": lambda: voc(
            vision.VOCSegmentation,
            root,
            paths,
            transform=transform,
            target_transform=v1.PILToTensor(),
        ),
        "tensors": lambda: data.TensorDataset(
            torch.arange(COUNT), torch.linspace(0, 1, COUNT * 6).view(COUNT, 2, 3).half()
        ),
        "own": lambda: headrace.Dataset(own, transform),
        "own as stored": lambda: headrace.Dataset(own, as_dict=True),
        "own in place": lambda: headrace.Dataset(photos, transform),
        "table": table,
        "torch table": lambda: table().with_format("torch"),
        "torch images": lambda: hugging_face(paths, "RGB").with_format("torch"),
        "transformed rows": lambda: with_pixel_values(hugging_face(paths), transform),
        "deferring": lambda: Deferring(paths, transform),
    }


def assert_same(ours, theirs, place="batch"):
    """The same types all through, and values that differ by no more than rounding."""
    assert type(ours) is type(theirs), place
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs), place
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{place}[{key!r}]")
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), place
        for number, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{place}[{number}]")
    elif isinstance(theirs, torch.Tensor | np.ndarray):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5, msg=lambda m: f"{place}: {m}")
    else:
        assert ours == theirs, place
