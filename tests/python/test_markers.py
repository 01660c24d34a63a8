"""Markers are painted into an image. After any pipeline, each lies under its own annotations.

Object k is a rectangle that is bright in channel k alone, and its label is k. So the pixels say
where it has gone, whatever the annotations say.
"""

import os
import random

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or importing it asks the network for its version.

import albumentations as A
import headrace
import numpy as np
import pytest
import torch
from headrace import transforms as T
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

SEEDS = range(int(os.environ.get("HEADRACE_MARKER_SEEDS", "120")))
UPRIGHT_FORMATS = ["XYXY", "XYWH", "CXCYWH"]
FORMATS = [*UPRIGHT_FORMATS, "XYWHR", "CXCYWHR", "XYXYXYXY"]

# How far an edge may be off, in pixels. Nearest pixels differ by library, and resizes add that up.
SLACK = 3


def painted_sample(rng, count, box_format):
    height, width = 2 * rng.randint(36, 44), 2 * rng.randint(36, 48)
    image = np.zeros((height, width, 3), np.uint8)
    boxes = np.zeros((count, 4), np.float32)
    labels = rng.sample(range(3), count)
    for box, label, cell in zip(boxes, labels, rng.sample(range(4), count), strict=True):
        left = cell % 2 * width // 2 + rng.randint(0, 8)
        top = cell // 2 * height // 2 + rng.randint(0, 8)
        box[:] = left, top, left + rng.randint(16, 26), top + rng.randint(16, 26)
        image[top : int(box[3]), left : int(box[2]), label] = 255
    masks = (image.transpose(2, 0, 1)[labels] > 0).astype(np.uint8)
    centres = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2 + np.float32([[-2, 0], [2, 1]])
    if box_format not in UPRIGHT_FORMATS:
        boxes = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]]
    start = "XYXY" if box_format in UPRIGHT_FORMATS else "XYXYXYXY"
    boxes = tv_tensors.BoundingBoxes(boxes, format=start, canvas_size=(height, width))
    return {
        "image": image,
        "twin": image.copy(),
        "mask": (image // 255 * [1, 2, 3]).sum(axis=2),
        "boxes": F.convert_bounding_box_format(boxes, new_format=box_format),
        "labels": np.array(labels, np.int64),
        "masks": tv_tensors.Mask(masks),
        "keypoints": np.dstack([centres, np.full((count, 2), 2, np.float32)]),
    }


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    """A dataset for each format of boxes."""
    folder, rng = tmp_path_factory.mktemp("painted"), random.Random(0)
    return {
        name: headrace.write(
            [painted_sample(rng, count, name) for count in (0, 3, 1, 2)],
            folder / f"{name}.hr",
            types={"twin": "paired"},
        )
        for name in FORMATS
    }


# After one of these, a box is the one around the corners, and so may be larger than its object.
WARPS = ("Rotat", "Affine", "Perspective", "Elastic")


def v2_ops(rng, has_upright_boxes):
    """Each of these is also native."""
    side = rng.randint(56, 90)
    ops = [
        v2.RandomHorizontalFlip(0.8),
        v2.RandomVerticalFlip(0.8),
        v2.RandomCrop(side, pad_if_needed=True),
        v2.CenterCrop((side, 64)),
        v2.Pad([rng.randint(0, 9) for _ in range(4)]),
        v2.Resize(side),
        v2.RandomRotation(50, expand=rng.random() < 0.5),
        v2.RandomAffine(20, (0.1, 0.1), (0.8, 1.2)),
        v2.RandomZoomOut(side_range=(1, 1.3), p=0.8),
        v2.ScaleJitter((80, 80), (0.8, 1.1)),
        v2.RandomShortestSize([60, 72, 84], 110),
        v2.ColorJitter(brightness=(0.95, 1.0)),
        v2.SanitizeBoundingBoxes(),
    ]
    if has_upright_boxes:
        ops += [
            v2.RandomResizedCrop(64, (0.6, 1)),
            v2.RandomPerspective(0.3, p=0.8),
            v2.Compose([v2.RandomIoUCrop(0.7), v2.SanitizeBoundingBoxes()]),
        ]
    return ops


def albumentations_ops(rng):
    return [
        A.HorizontalFlip(p=0.8),
        A.D4(),
        A.RandomCrop(60, 70, pad_if_needed=True),
        A.RandomResizedCrop((64, 64), (0.6, 1)),
        A.LongestMaxSize(rng.randint(70, 100)),
        A.PadIfNeeded(100, 100, position="random"),
        A.Affine((0.8, 1.2), (-0.1, 0.1), rotate=(-30, 30), p=0.8),
        A.Perspective(p=0.8),
    ]


def random_op(rng, has_upright_boxes, wrappers=(T.Lambda, T.Lambda, T.SampleLambda)):
    kind = rng.choice(["native", "native", "v2", "Albumentations" if has_upright_boxes else "v2"])
    wrap = rng.choice(wrappers)
    if kind == "Albumentations":
        limits = rng.choice([None, *(A.BboxParams(name) for name in ("coco", "yolo"))])
        return wrap(A.Compose(rng.sample(albumentations_ops(rng), rng.randint(1, 2)), limits))
    first, second = rng.sample(v2_ops(rng, has_upright_boxes), 2)
    containers = [v2.RandomApply([first], 0.7), v2.RandomChoice([first, second])]
    has_sanitizer = "Sanitize" in repr(containers[1])  # Natively, that is no part of a choice.
    op = first if has_sanitizer and kind == "native" else rng.choice([first, first, *containers])
    return op if kind == "native" else wrap(op)


def grown(marked):
    padded = torch.as_tensor(marked)[None].float()
    return torch.max_pool2d(padded, 2 * SLACK + 1, 1, SLACK)[0].numpy() > 0


def check_same_area(marked, marker, what):
    """Edges may differ, and so may slivers along the image's border."""
    for one, other in ((marked, marker), (marker, marked)):
        core = ~grown(~np.pad(one, 1))[1:-1, 1:-1]
        assert not (core & ~other).any(), what


def check_box(box, box_format, marker, is_tight):
    is_upright = box_format in UPRIGHT_FORMATS
    wanted = "XYXY" if is_upright else "XYXYXYXY"
    corners = F.convert_bounding_box_format(torch.tensor(box)[None], box_format, wanted)
    corners = corners.numpy().reshape(-1, 2)
    start, end = corners.min(axis=0), corners.max(axis=0)
    core = ~grown(~np.pad(marker, 1))[1:-1, 1:-1]
    if not core.any():
        return
    points = np.argwhere(core)[:, ::-1]
    if is_upright:
        assert (points >= start - 1).all() and (points <= end).all(), "the box misses its object"
    else:  # Clamping shortens a rotated box until it is nearly inside the image.
        centre = points.mean(axis=0)
        assert (centre >= start - SLACK).all() and (centre <= end + SLACK).all(), "rotated box"
    if is_tight:
        points = np.argwhere(marker)[:, ::-1]
        assert np.allclose([start, end], [points.min(0), points.max(0) + 1], atol=SLACK), (
            "loose box"
        )


def check_sample(sample, box_format, is_tight):
    markers = sample["image"] > 110
    height, width = markers.shape[1:]
    labels = sample["labels"].tolist()
    assert len(sample["boxes"]) == len(sample["masks"]) == len(sample["keypoints"]) == len(labels)
    for label, marker in enumerate(markers):
        check_same_area(sample["mask"] == label + 1, marker, "mask")
        check_same_area(sample["twin"][label] > 110, marker, "paired image")
    for row, label in enumerate(labels):
        marker = markers[label]
        check_same_area(sample["masks"][row] > 0, marker, "instance mask")
        check_box(sample["boxes"][row], box_format, marker, is_tight)
        for x, y, visibility in sample["keypoints"][row]:
            is_well_inside = SLACK <= x < width - SLACK and SLACK <= y < height - SLACK
            if visibility:
                assert -1 <= x <= width and -1 <= y <= height, "a visible keypoint is outside"
                near = grown(marker)[int(np.clip(y, 0, height - 1)), int(np.clip(x, 0, width - 1))]
                assert near, "a keypoint is off its object"
            elif is_well_inside:  # It has left the image once, so it is at most at a cut edge.
                assert grown(~marker)[int(y), int(x)], "a keypoint on its object is hidden"


def check_dropped_objects(sample):
    for label in set(range(3)) - set(sample["labels"].tolist()):
        assert not (~grown(~np.pad(sample["image"][label] > 110, 1))).any(), "an object was lost"


def samples_of(dataset, transform, seed):
    torch.manual_seed(seed)  # Wrapped ops of torchvision draw from it.
    options = {"as_dict": True, "output": "numpy", "seed": seed, "threads": 1}
    for batch in headrace.Loader(dataset, 1, transform=transform, **options):
        views = len(batch["image"]) if isinstance(batch["image"], list) else 1
        for view in range(views):
            items = {k: item[view] if isinstance(item, list) else item for k, item in batch.items()}
            yield {name: getattr(item, "values", item)[0] for name, item in items.items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_each_marker_lies_under_its_annotations(seed, painted):
    rng = random.Random(seed)
    box_format = rng.choice(FORMATS + UPRIGHT_FORMATS * 2)
    dataset = painted[box_format]
    is_upright = box_format in UPRIGHT_FORMATS
    ops = [random_op(rng, is_upright) for _ in range(rng.randint(1, 3))]
    if is_upright and rng.random() < 0.3:
        box_format = rng.choice(UPRIGHT_FORMATS)
        convert = v2.ConvertBoundingBoxFormat(box_format)
        ops.insert(rng.randint(0, len(ops)), rng.choice([convert, T.Lambda(convert)]))
    described = repr(ops)
    print(described)
    for sample in samples_of(dataset, ops, seed):
        check_sample(sample, box_format, is_tight=not any(word in described for word in WARPS))
        if "RandomIoUCrop" not in described and is_upright:  # That drops boxes by their centres.
            check_dropped_objects(sample)


@pytest.mark.parametrize("seed", SEEDS[::6])
def test_each_view_has_its_own_annotations(seed, painted):
    rng = random.Random(seed)
    shared, first, second = ([random_op(rng, True, [T.Lambda])] for _ in range(3))
    ops = [*shared, T.Views([first, second])]
    described = repr(ops)
    print(described)
    for sample in samples_of(painted["XYWH"], ops, seed):
        check_sample(sample, "XYWH", is_tight=not any(word in described for word in WARPS))


def test_the_checks_notice_annotations_that_stay_behind(painted):
    (_, sample, *_) = samples_of(painted["XYXY"], [], 0)
    (_, flipped, *_) = samples_of(painted["XYXY"], [T.RandomVerticalFlip(1)], 0)
    for name in ("twin", "mask", "boxes", "masks", "keypoints"):
        with pytest.raises(AssertionError):
            check_sample({**flipped, name: sample[name]}, "XYXY", is_tight=True)
