"""torchvision's detection models take the batches of collate="list" as they are."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import headrace
import numpy as np
import torch
from headrace import transforms as T
from PIL import Image

EXAMPLE = Path(__file__).parents[2] / "examples" / "faster_rcnn.py"


def write_coco(folder):
    """Images of mixed sizes, each with a red or a green square. The last has none."""
    images, annotations = [], []
    for i in range(6):
        height, width = 48 + 8 * (i % 3), 80 - 6 * i
        pixels = np.zeros((height, width, 3), np.uint8)
        if i < 5:
            pixels[4 + i : 34 + i, 10:40, i % 2] = 255
            box = {"bbox": [10, 4 + i, 30, 30], "area": 900, "iscrowd": 0}
            box["segmentation"] = [[10, 4 + i, 40, 4 + i, 40, 34 + i, 10, 34 + i]]
            annotations.append({"id": i + 1, "image_id": i, "category_id": 1 + i % 2, **box})
        Image.fromarray(pixels).save(folder / f"{i}.png")
        images.append({"id": i, "file_name": f"{i}.png", "height": height, "width": width})
    categories = [{"id": 1, "name": "red"}, {"id": 2, "name": "green"}]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(content))


def test_the_example_trains_faster_rcnn_on_mixed_sizes(tmp_path):
    write_coco(tmp_path)
    options = ["--size=64", "--proposals=16", "--batch-size=3", "--epochs=4"]
    said = subprocess.run(
        [sys.executable, EXAMPLE, "instances.json", ".", *options],
        cwd=tmp_path,
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    losses = [float(loss) for loss in re.findall(r"loss (\S+),", said)]
    assert len(losses) == 4 and losses[-1] < 0.7 * losses[0]


def test_instance_masks_are_listed_padded_and_bucketed_with_their_images(tmp_path):
    write_coco(tmp_path)
    data = headrace.write(tmp_path / "instances.json", tmp_path / "coco.hr", root=tmp_path)
    flip = T.RandomHorizontalFlip()
    ((images, targets),) = headrace.Loader(data, 6, transform=[flip], collate="list")
    for image, target in zip(images, targets, strict=True):
        dtypes = [target[key].dtype for key in ("boxes", "labels", "masks")]
        assert dtypes == [torch.float32, torch.int64, torch.uint8]
        assert torch.equal(target["masks"].sum(0) > 0, image.amax(0) > 0)
    assert targets[5]["boxes"].shape == (0, 4)

    options = {"fields": ["image", "masks"], "collate": "pad", "pad_multiple": 32}
    ((images, masks),) = headrace.Loader(data, 6, transform=[flip], **options)
    assert masks.values.shape == (6, 1, 64, 96)
    assert torch.equal(masks.values[:, 0] > 0, images.values.amax(1) > 0)

    ops = [T.ResizeToBucket([(40, 60), (50, 50)], "random", "nearest", conditioning=True)]
    for images, targets in headrace.Loader(data, 2, transform=ops, collate="list"):
        for image, target in zip(images, targets, strict=True):
            assert torch.equal(target["masks"].sum(0) > 0, image.amax(0) > 0)
            assert target["original_size"].shape == (2,)
