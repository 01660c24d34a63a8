"""Ops that are called on one image, and how they print."""

import pickle

import headrace
import numpy as np
import pytest
import torch
from headrace import transforms as T
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms.functional import pil_to_tensor

PIXELS = np.random.default_rng(0).integers(0, 256, (21, 30, 3), np.uint8)
IMAGE = Image.fromarray(PIXELS)

CALLS = [
    ("Resize", (12,)),
    ("CenterCrop", (25,)),
    ("Pad", (2, 9)),
    ("RandomHorizontalFlip", (1,)),
    ("RandomRotation", ((30, 30),)),
    ("RandomEqualize", (1,)),
    ("Grayscale", (3,)),
]


@pytest.mark.parametrize(("name", "arguments"), CALLS)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_an_op_gives_torchvisions_pixels_in_the_form_that_it_got(name, arguments, mode):
    op, image = getattr(T, name)(*arguments), IMAGE.convert(mode)
    expected = getattr(v1, name)(*arguments)(image)
    assert op(image) == expected
    np.testing.assert_array_equal(op(np.asarray(image)), np.asarray(expected), strict=True)
    torch.testing.assert_close(op(pil_to_tensor(image)), pil_to_tensor(expected))


def test_ops_work_one_by_one_and_together_and_beside_other_callables():
    def steps(library):
        return [
            library.Resize(12),
            library.ToTensor(),
            library.CenterCrop(8),
            library.Normalize(0.4, 0.2),
        ]

    expected = v1.Compose(steps(v1))(IMAGE)
    mixed = [
        T.Resize(12),
        T.Lambda(np.array),
        v1.ToTensor(),
        [T.CenterCrop(8)],
        T.Normalize(0.4, 0.2),
    ]
    for pipeline in (T.Compose(steps(T)), v1.Compose(steps(T)), T.Compose(mixed)):
        torch.testing.assert_close(pipeline(IMAGE), expected)
        torch.testing.assert_close(pickle.loads(pickle.dumps(pipeline))(PIXELS), expected)


def test_an_array_of_floats_keeps_its_layout():
    flip = T.RandomHorizontalFlip(1)
    for shape, axis in (((5, 6), 1), ((5, 6, 3), 1), ((7, 5, 6), 2)):
        values = np.random.default_rng(0).random(shape, np.float32)
        np.testing.assert_array_equal(flip(values), np.flip(values, axis), strict=True)


def test_torchs_seed_fixes_the_draws():
    pipeline = T.Compose(
        [
            T.RandomChoice([T.RandomCrop(9), [T.RandomCrop(8)], T.RandomCrop(7)], p=[1, 1, 0]),
            T.RandomApply([T.Grayscale()], p=0.3),
        ]
    )

    def results(seed):
        torch.manual_seed(seed)
        return [pipeline(IMAGE) for _ in range(60)]

    images = results(0)
    assert images == results(0) != results(1)
    assert {image.width for image in images} == {8, 9}
    assert 8 < sum(image.mode == "L" for image in images) < 30
    assert len({image.tobytes() for image in images}) > 40


def test_views_give_a_list():
    views = T.Compose([T.Views([T.Resize((4, 5)), T.CenterCrop(6)]), T.ToTensor()])(IMAGE)
    assert [view.shape for view in views] == [(3, 4, 5), (3, 6, 6)]


def test_a_dataset_and_a_loader_take_the_same_ops(tmp_path):
    headrace.write([(IMAGE, 0)], tmp_path / "a.hr")
    dataset = headrace.Dataset(tmp_path / "a.hr", T.Compose([T.Resize(9), T.ToTensor()]))
    assert torch.equal(dataset[0][0], next(iter(headrace.Loader(dataset)))[0][0])


def test_an_op_in_a_lambda_leaves_no_annotation_behind(tmp_path):
    dataset = headrace.write([{"image": IMAGE, "mask": PIXELS[..., 0]}], tmp_path / "a.hr")
    flip = T.RandomHorizontalFlip()
    for inner in (flip, T.Compose([flip]), v1.Compose([flip])):
        with pytest.raises(ValueError, match="with no Lambda"):
            headrace.Loader(dataset, transform=[T.Lambda(inner)])


@pytest.mark.parametrize(
    ("op", "image", "message"),
    [
        (T.Resize(8), "cat.jpg", "must be a PIL image"),
        (T.Resize(8), torch.zeros(2, 3, 8, 8), "two or three axes"),
        (T.Resize(8), IMAGE.convert("P"), "convert it to RGB"),
        (T.Resize(8), PIXELS[:0], "empty"),
        (T.RandomCrop(40), IMAGE, "as small as 21x30"),
        (T.ColorJitter(0.4), torch.zeros(3, 8, 8), "8-bit"),
        (T.CutMix(), IMAGE, "label"),
        (T.ResizeToBucket([(8, 8), (4, 16)]), IMAGE, "give it to a Loader"),
        (T.Compose([T.BatchLambda(dict)]), IMAGE, "a step for one image"),
    ],
)
def test_what_cannot_work_on_one_image_is_refused(op, image, message):
    with pytest.raises((TypeError, ValueError), match=message):
        op(image)


def test_a_pipeline_prints_as_it_is_written():
    jitter = T.RandomApply([T.ColorJitter(0.4)], p=0.8)
    assert repr(jitter) == "RandomApply([ColorJitter(brightness=0.4)], p=0.8)"
    pipeline = T.Compose([T.RandomCrop(32, padding=4), jitter, T.Lambda(np.array), T.ToTensor()])
    assert repr(pipeline).splitlines() == [
        "Compose([",
        "    RandomCrop(size=32, padding=4),",
        f"    {jitter},",
        "    Lambda(array),",
        "    ToTensor(),",
        "])",
    ]
