"""What the tests of COCO, Pascal VOC and YOLO share."""

import json
import shutil
import warnings

import headrace
import numpy as np
from cli_support import encoded
from PIL import Image, ImageOps


def write(source, path, **options):
    """The samples as dicts, the dataset, and its notes as one text."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        dataset = headrace.write(source, path, overwrite=True, **options)
    samples = [dict(zip(dataset.fields, sample, strict=True)) for sample in dataset]
    return samples, dataset, "\n".join(str(each.message) for each in seen)


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def picture(path, height=40, width=60, orientation=1):
    """Saves a white rectangle on black. Returns where that is in the upright picture."""
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[height // 8 : height * 3 // 8, width // 10 : width // 2] = 255
    exif = Image.Exif()
    exif[274] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=95, exif=exif)
    return np.asarray(ImageOps.exif_transpose(Image.open(path)))[..., 0] > 127


def box_of(mask):
    ys, xs = np.nonzero(mask)
    return [int(xs.min()), int(ys.min()), int(xs.max()) + 1, int(ys.max()) + 1]


def assert_archives_give_the_same(folder, dataset, **options):
    for kind in ("zip", "tar", "gztar"):
        archive = shutil.make_archive(folder.parent / "packed", kind, folder.parent, folder.name)
        packed = write(archive, folder.parent / "packed.hr", **options)[1]
        assert packed.path.read_bytes() == dataset.path.read_bytes(), kind


def saved_in_other_ways(text):
    """The bytes that editors make of one text."""
    yield b"\xef\xbb\xbf" + text.encode()
    yield text.replace("\n", "\r\n").encode()
    yield text.replace("\n", " \n\n").encode()
    yield text.encode("utf-16")


def lay_out_annotated_images(folder):
    """coco/, VOCdevkit/ and pets/, each with a training and a validation image."""
    voc = folder / "VOCdevkit/VOC2012"
    corners = "<xmin>7</xmin><ymin>6</ymin><xmax>30</xmax><ymax>15</ymax>"
    xml = f"<annotation><object><name>dog</name><bndbox>{corners}</bndbox></object></annotation>"
    polygon = [6, 5, 30, 5, 30, 15, 6, 15]
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg", "height": 40, "width": 60}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": [polygon]}],
        "categories": [{"id": 1, "name": "dog"}],
    }
    put(folder / "pets/data.yaml", "train: images/train\nval: images/val\nnames: [dog]\n")
    for split in ("train", "val"):
        picture(folder / f"coco/{split}2017/a.jpg")
        put(folder / f"coco/annotations/instances_{split}2017.json", json.dumps(coco))
        picture(folder / f"pets/images/{split}/a.jpg")
        put(folder / f"pets/labels/{split}/a.txt", "0 0.3 0.25 0.4 0.25\n")
        mask = picture(voc / f"JPEGImages/{split}.jpg").astype(np.uint8)
        put(voc / f"Annotations/{split}.xml", xml)
        put(voc / f"SegmentationClass/{split}.png", encoded(mask))
        for task in ("Main", "Segmentation"):
            put(voc / f"ImageSets/{task}/{split}.txt", split)
