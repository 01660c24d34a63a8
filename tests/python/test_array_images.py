"""Crops, flips, resizes and Normalize on arrays of any type, against torchvision and Pillow."""

import headrace
import numpy as np
import pytest
import torch
from headrace import transforms as T
from PIL import Image
from torchvision.transforms import v2

RANDOM = np.random.default_rng(0)


def scans(dtype, *shapes):
    return [RANDOM.integers(0, 30000, shape).astype(dtype) for shape in shapes]


def write(arrays, folder):
    return headrace.write([{"scan": array} for array in arrays], folder / "a.hr")


def load(dataset, transform):
    (batch,) = headrace.Loader(dataset, len(dataset), transform=transform)
    return batch


@pytest.mark.parametrize("dtype", ["u2", "i2", "f4"])
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_a_pipeline_gives_torchvisions_values(dtype, mode, tmp_path):
    arrays = scans(dtype, (5, 40, 33), (5, 21, 50))
    compose = v2.Compose(
        [
            v2.ToDtype(torch.float32, scale=True),
            v2.Pad([1, 2, 3, 4], padding_mode=mode),
            v2.RandomHorizontalFlip(1),
            v2.Resize(30),
            v2.CenterCrop((34, 20)),
            v2.RandomApply([v2.RandomVerticalFlip(1)], 1),
            v2.Normalize([0.1, 0.2, 0.3, 0.4, 0.5], [1, 2, 3, 4, 5]),
        ]
    )
    expected = torch.stack([compose(torch.from_numpy(array)) for array in arrays])
    ours = load(write(arrays, tmp_path), compose)[0]
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-5 * float(expected.max()))


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_a_resize_is_pillows_in_floating_point(dtype, name, tmp_path):
    """Black beside white makes the bicubic filter pass both ends of uint16."""
    arrays = [(a % 2 * 65535).astype(dtype) for a in scans("i4", (40, 33), (9, 70), (17, 1))]
    ours = load(write(arrays, tmp_path), [T.Resize((17, 29), interpolation=name)])[0].numpy()
    assert ours.dtype == dtype
    for resized, array in zip(ours, arrays, strict=True):
        expected = Image.fromarray(array.astype("f4")).resize(
            (29, 17), Image.Resampling[name.upper()]
        )
        expected = np.clip(expected, 0, 65535) if dtype == "u2" else np.asarray(expected)
        assert np.abs(resized - expected).max() <= (0.51 if dtype == "u2" else 0.02)


def test_a_mask_follows_an_arrays_random_crops(tmp_path):
    samples = [{"scan": a, "mask": a[1].astype("i4")} for a in scans("u2", *[(2, 30, 40)] * 8)]
    dataset = headrace.write(samples, tmp_path / "a.hr", types={"mask": "mask"})
    ops = [T.RandomResizedCrop(16, interpolation="nearest"), T.RandomCrop(12, padding=3)]
    scan, mask = load(dataset, [*ops, T.RandomHorizontalFlip()])
    assert scan.shape == (8, 2, 12, 12) and mask.max() > 255
    assert np.array_equal(scan.numpy()[:, 1], mask.numpy())


@pytest.mark.parametrize(
    ("shape", "op", "said"),
    [
        ((30, 40, 4), T.CenterCrop(2), "move the bands to the front"),
        ((4, 30, 40), T.GaussianBlur(3), "An array takes only"),
        ((4, 30, 40), T.Normalize([0, 0, 0], [1, 1, 1]), "the images have 4"),
        ((4, 30, 40), T.RandomCrop(35), "as small as 30x40"),
    ],
)
def test_what_cannot_work_is_refused_before_loading(shape, op, said, tmp_path):
    with pytest.raises(ValueError, match=said):
        headrace.Loader(write(scans("f4", shape), tmp_path), 1, transform=[op])
