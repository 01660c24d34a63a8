"""The ops of torchvision's presets one by one, and what its arguments by type mean."""

import pickle
from collections import defaultdict
from unittest import mock

import headrace
import numpy as np
import pytest
import torch
from headrace import transforms as T
from PIL import Image
from same_draws import masks_resized_by_pillow, stream_of, torchvision_draws_from
from test_parity import chi_square_excess
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

HEIGHT, WIDTH = 30, 44
RNG = np.random.default_rng(0)
IMAGE = Image.fromarray(RNG.integers(0, 256, (5, 6, 3), np.uint8)).resize((WIDTH, HEIGHT))
MASK = RNG.integers(1, 9, (HEIGHT, WIDTH), np.uint8)
BOXES = [[2.5, 3, 20, 25], [18, 1.5, 43, 12], [30, 20, 33.5, 23], [0, 0, 44, 30]]
POINTS = [[[3, 4], [19, 24]], [[20, 2], [42, 11]], [[31, 21], [33, 22]], [[10, 15], [25, 16]]]


def sample():
    canvas = {"canvas_size": (HEIGHT, WIDTH)}
    return {
        "image": IMAGE,
        "mask": tv_tensors.Mask(MASK),
        "boxes": tv_tensors.BoundingBoxes(BOXES, format="XYXY", **canvas),
        "labels": torch.arange(4),
        "points": tv_tensors.KeyPoints(POINTS, dtype=torch.float32, **canvas),
    }


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return headrace.write([sample()], tmp_path_factory.mktemp("ops") / "one.hr")


def ours(dataset, transform, fields, count=1):
    options = {"fields": fields, "indices": [0] * count, "collate": "list", "as_dict": True}
    batch = next(iter(headrace.Loader(dataset, count, transform=transform, seed=1, **options)))
    return [{name: batch[name][i] for name in fields} for i in range(count)]


def theirs(ops, fields):
    given = {name: value for name, value in sample().items() if name in fields}
    result = v2.Compose(ops)(given)
    if isinstance(result["image"], Image.Image):
        result["image"] = F.pil_to_tensor(result["image"])
    return {name: value.as_subclass(torch.Tensor) for name, value in result.items()}


def assert_same_for_the_same_draws(dataset, ops, fields, count=25):
    for position, mine in enumerate(ours(dataset, ops, fields, count)):
        with torchvision_draws_from(stream_of(1, position)), masks_resized_by_pillow():
            torch.testing.assert_close(mine, theirs(ops, fields), rtol=0, atol=1e-4)


WITH_BOXES = ["image", "mask", "boxes", "labels"]
SHRINK = v2.Resize((15, 22))
CASES = {
    "colours": [v2.RandomPhotometricDistort((0.2, 2), (0, 3), (0, 3), (-0.5, 0.5), p=0.7)],
    "zoom out": [v2.RandomZoomOut(77, (1.2, 2.5), p=0.8)],
    "crop": [v2.RandomIoUCrop(0.2, 0.9, 0.8, 1.3, [0.1, 0.6, 1], trials=3)],
    "crop of moved boxes": [SHRINK, v2.RandomHorizontalFlip(), v2.RandomIoUCrop()],
    "two crops": [v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes(), v2.RandomIoUCrop()],
    "jitter": [v2.ScaleJitter((70, 20), (0.3, 2))],
    "shortest side": [v2.RandomShortestSize([11, 29, 47], max_size=60)],
    "shortest side with no limit": [v2.RandomShortestSize(17)],
    "sanitize early": [v2.SanitizeBoundingBoxes(2.5), SHRINK],
    "sanitize late": [SHRINK, v2.SanitizeBoundingBoxes(2.5)],
    "sanitize twice": [v2.SanitizeBoundingBoxes(4), SHRINK, v2.SanitizeBoundingBoxes(1, 80)],
    "a getter": [v2.SanitizeBoundingBoxes(4, labels_getter=lambda sample: [sample["labels"]])],
    "clamp": [v2.RandomZoomOut(), v2.ClampBoundingBoxes(), v2.ClampBoundingBoxes(None)],
    "convert": [v2.ConvertBoundingBoxFormat("CXCYWH"), v2.RandomIoUCrop(), v2.Pad(2)],
    "convert twice": [v2.ConvertBoundingBoxFormat(name) for name in ("CXCYWH", "XYWH")],
    "types": [
        v2.ToImage(),
        v2.ToDtype(
            {
                tv_tensors.Image: torch.float32,
                tv_tensors.Mask: torch.int64,
                tv_tensors.BoundingBoxes: torch.float64,
                "others": None,
            },
            scale=True,
        ),
    ],
    "other types": [v2.ToImage(), v2.ToDtype({tv_tensors.Mask: None, "others": torch.float32})],
}


@pytest.mark.parametrize("name", CASES)
def test_an_op_gives_torchvisions_sample_for_the_same_draws(dataset, name):
    assert_same_for_the_same_draws(dataset, CASES[name], WITH_BOXES)


def test_labels_that_the_file_ties_to_the_boxes_go_with_them_whatever_the_getter(dataset):
    (made,) = ours(dataset, [v2.SanitizeBoundingBoxes(4, labels_getter=None)], WITH_BOXES)
    assert made["labels"].tolist() == [0, 1, 3]


@pytest.mark.parametrize(
    "op",
    [
        v2.ClampKeyPoints(),
        v2.SanitizeKeyPoints(),
        v2.SanitizeKeyPoints(labels_getter="default"),
        v2.SanitizeKeyPoints(labels_getter=lambda sample: sample["labels"]),
    ],
)
def test_keypoints_are_clamped_and_dropped_as_in_torchvision(dataset, op):
    ops = [v2.RandomCrop((24, 32)), op, v2.Pad(8)]
    assert_same_for_the_same_draws(dataset, ops, ["image", "labels", "points"])


FILLS = [
    255,
    {tv_tensors.Mask: 200, "others": 10},
    {Image.Image: (1, 2, 3), "others": 99},
    {Image.Image: 7},
    defaultdict(lambda: 50, {tv_tensors.Mask: 60}),
]
WITH_A_FILL = {
    "Pad": lambda fill: v2.Pad(4, fill),
    "RandomCrop": lambda fill: v2.RandomCrop((38, 52), padding=4, fill=fill),
    "RandomCrop if needed": lambda fill: v2.RandomCrop(90, pad_if_needed=True, fill=fill),
    "RandomZoomOut": lambda fill: v2.RandomZoomOut(fill, (2, 3), p=1),
    "RandomRotation": lambda fill: v2.RandomRotation((45, 45), fill=fill),
    "RandomAffine": lambda fill: v2.RandomAffine((45, 45), fill=fill),
    "a whole shift": lambda fill: v2.RandomAffine(0, (0.9, 0.9), fill=fill),
    "RandomPerspective": lambda fill: v2.RandomPerspective(
        1, 1, v2.InterpolationMode.NEAREST, fill
    ),
}


def added_values(made):
    """The classes that the mask did not have, and the image's colours at those places."""
    is_added = ~np.isin(made["mask"].numpy(), MASK)
    colours = made["image"].numpy()[:, is_added].T
    return set(made["mask"].numpy()[is_added]), np.median(colours, axis=0).tolist()


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("name", WITH_A_FILL)
def test_a_translated_fill_means_for_a_mask_what_it_does_in_torchvision(dataset, name, fill):
    ops, fields = [WITH_A_FILL[name](fill)], ["image", "mask"]
    torch.manual_seed(0)
    assert added_values(ours(dataset, ops, fields)[0]) == added_values(theirs(ops, fields))


def test_each_translated_op_fills_with_its_own_value(dataset):
    by_type = {tv_tensors.Image: 3, torch.Tensor: 4, tv_tensors.Mask: 100}
    ops = [v2.Pad(1, 200), v2.ToImage(), v2.Pad(2, by_type), v2.CenterCrop(60)]
    assert_same_for_the_same_draws(dataset, ops, ["image", "mask"], count=1)


@pytest.mark.parametrize(
    ("op", "declaration", "corner"),
    [
        (T.Pad(1, 255), [], 0),
        (v1.Pad(1, 255), [], 0),
        (v2.Pad(1, (9, 8, 7)), [], 0),
        (v2.Pad(1, 255), [T.Mask()], 255),
        (v2.Pad(1, 255), [T.Mask(0)], 0),
        (v2.Pad(1, 255), [T.Mask(77)], 77),
        (T.PadIfSmaller(50, 9), [T.Mask(77)], 77),
    ],
)
def test_a_masks_own_fill_wins_and_our_ops_fill_only_the_image(dataset, op, declaration, corner):
    transform = pickle.loads(pickle.dumps({"image": [op], "mask": declaration}))
    assert ours(dataset, transform, ["image", "mask"])[0]["mask"][-1, -1] == corner


def crop_measures(made):
    height, width = made["mask"].shape
    return height // 4, width // 4, len(made["boxes"]), int(made["boxes"][0, 0] // 4)


def colour_measures(made):
    levels = made["image"].float()
    change = (levels - F.pil_to_tensor(IMAGE)).abs().mean()
    return int(change // 3), int(levels[0].mean() // 6), int(levels.std() // 3)


@pytest.mark.parametrize(
    ("ops", "fields", "measures"),
    [
        ([v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()], WITH_BOXES, crop_measures),
        ([v2.RandomZoomOut()], WITH_BOXES, crop_measures),
        ([v2.ScaleJitter((40, 50))], WITH_BOXES, crop_measures),
        ([v2.RandomShortestSize([12, 20, 40], 50)], WITH_BOXES, crop_measures),
        ([v2.RandomPhotometricDistort()], ["image"], colour_measures),
        ([v2.AugMix()], ["image"], colour_measures),
        ([v2.AugMix(8, 2, alpha=0.3, all_ops=False)], ["image"], colour_measures),
    ],
)
def test_the_draws_have_torchvisions_distribution(dataset, ops, fields, measures):
    count = 500
    torch.manual_seed(0)
    mine = [measures(made) for made in ours(dataset, ops, fields, count)]
    reference = [measures(theirs(ops, fields)) for _ in range(count)]
    for pair in zip(zip(*mine, strict=True), zip(*reference, strict=True), strict=True):
        assert chi_square_excess(*pair) < 4


def draw_normal(stream):
    return np.sqrt(-2 * np.log(1 - stream.uniform())) * np.cos(stream.uniform(0, 2 * np.pi))


def draw_gamma(stream, shape):
    """By Marsaglia and Tsang's method."""
    d = shape + 2 / 3
    while True:
        x = draw_normal(stream)
        v = (1 + x / np.sqrt(9 * d)) ** 3
        if v > 0 and np.log(1 - stream.uniform()) < x * x / 2 + d * (1 - v + np.log(v)):
            return d * v * (1 - stream.uniform()) ** (1 / shape)


@pytest.mark.parametrize("all_ops", [True, False])
def test_augmix_blends_the_same_chains_as_torchvision(dataset, all_ops):
    """torchvision runs the chains on tensors, whose ops round otherwise than Pillow's."""
    op = v2.AugMix(10, 2, all_ops=all_ops, interpolation=v2.InterpolationMode.NEAREST, fill=90)
    change_tensor = op._apply_image_or_video_transform

    def change_with_pillow(batch, *arguments, **options):
        return F.pil_to_tensor(change_tensor(F.to_pil_image(batch[0]), *arguments, **options))[None]

    for position, mine in enumerate(ours(dataset, [op], ["image"], 60)):
        stream = stream_of(1, position)

        def dirichlet(alphas, stream=stream):
            gammas = torch.tensor([[draw_gamma(stream, float(alpha)) for alpha in alphas[0]]])
            return (gammas / gammas.sum()).float()

        with (
            torchvision_draws_from(stream),
            # Our stream's lower half stands for a plus, and torchvision's for a minus.
            mock.patch.object(torch, "rand", lambda _, stream=stream: 1 - stream.uniform()),
            mock.patch.object(op, "_sample_dirichlet", dirichlet),
            mock.patch.object(op, "_apply_image_or_video_transform", change_with_pillow),
        ):
            torch.testing.assert_close(mine, theirs([op], ["image"]), rtol=0, atol=1)


def test_a_crop_that_no_box_can_satisfy_leaves_the_image(tmp_path):
    empty = tv_tensors.BoundingBoxes(torch.zeros(0, 4), format="XYXY", canvas_size=(HEIGHT, WIDTH))
    dataset = headrace.write([{"image": IMAGE, "boxes": empty}], tmp_path / "empty.hr")
    (made,) = ours(dataset, [T.RandomIoUCrop(sampler_options=[0.5])], ["image", "boxes"])
    assert torch.equal(made["image"], F.pil_to_tensor(IMAGE))


@pytest.mark.parametrize("size", [(360, 640), (640, 361), (480, 640), (75, 400), (28, 133)])
def test_a_resize_can_round_as_detrs_processor_does(size, tmp_path):
    from transformers.image_transforms import get_size_with_aspect_ratio

    dataset = headrace.write([{"image": np.zeros((*size, 3), np.uint8)}], tmp_path / "one.hr")
    (made,) = ours(dataset, [T.Resize(80, max_size=133, rounding="detr")], ["image"])
    assert made["image"].shape[1:] == get_size_with_aspect_ratio(size, 80, 133)


@pytest.mark.parametrize(
    ("transform", "fields", "message"),
    [
        ([v2.RandomIoUCrop()], ["image", "mask"], "none follow this image"),
        ([v2.AugMix()], ["image", "mask"], "no other field can follow it"),
        ([T.RandomApply([T.ConvertBoundingBoxFormat("XYWH")])], WITH_BOXES, "differ in format"),
        ({"boxes": [T.ClampBoundingBoxes()]}, WITH_BOXES, "put the op in the image's list"),
        ([v2.SanitizeBoundingBoxes(labels_getter=len)], WITH_BOXES, "name the field as `labels`"),
        ([T.ToTensor(), T.RandomZoomOut(9)], WITH_BOXES, "put it before ToTensor"),
        ([v2.Pad(1, {tv_tensors.Mask: -1})], WITH_BOXES, "mask.*-1"),
    ],
)
def test_what_cannot_work_is_refused_with_the_cure(dataset, transform, fields, message):
    with pytest.raises(ValueError, match=message):
        ours(dataset, transform, fields)
