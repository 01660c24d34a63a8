"""Our ops against the real torchvision, v1 and v2, through the translation of its Compose."""

from collections import Counter

import headrace
import numpy as np
import pytest
import torch
from headrace import transforms as T
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")
both_versions = pytest.mark.parametrize("tv", [v1, v2], ids=["v1", "v2"])


@pytest.fixture(scope="module")
def small(small_images, tmp_path_factory):
    return headrace.write(small_images, tmp_path_factory.mktemp("small") / "small.hr")


def pil(image):
    return Image.fromarray(image.squeeze())


def ours(dataset, transform):
    return torch.cat([batch[0] for batch in headrace.Loader(dataset, 50, transform=transform)])


def theirs(images, transform):
    return torch.stack([transform(pil(image)) for image in images])


def statistics(images):
    channels = images.shape[3]
    return (0.4914, 0.4822, 0.4465)[:channels], (0.247, 0.243, 0.261)[:channels]


@both_versions
def test_normalized_values_are_within_a_millionth(tv, small, small_images):
    compose = tv.Compose([tv.ToTensor(), tv.Normalize(*statistics(small_images))])
    expected = theirs(small_images, compose)
    torch.testing.assert_close(ours(small, compose), expected, rtol=0, atol=1e-6)


def test_the_other_ways_to_float_are_within_a_millionth(small, small_images):
    normalize = v2.Normalize(*statistics(small_images))
    for compose in (
        v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), normalize]),
        v2.Compose([v2.PILToTensor(), v2.ToDtype(torch.float32), v2.ToPureTensor()]),
        v1.Compose([v1.PILToTensor(), torch.nn.Sequential(v1.ConvertImageDtype(torch.float))]),
    ):
        expected = theirs(small_images, compose)
        torch.testing.assert_close(ours(small, compose), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_float32_rounded(dtype, small, small_images):
    ops = [T.ToTensor(), T.Normalize(*statistics(small_images))]
    assert torch.equal(ours(small, [*ops, T.ToDtype(dtype)]), ours(small, ops).to(dtype))


EXACT = {
    "centre": lambda tv: [tv.CenterCrop((13, 16))],
    "centre, larger than the image": lambda tv: [tv.CenterCrop((35, 17))],
    "flips": lambda tv: [tv.RandomHorizontalFlip(1), tv.RandomVerticalFlip(1)],
    "no flips": lambda tv: [tv.RandomHorizontalFlip(0), tv.RandomVerticalFlip(0)],
    "pad": lambda tv: [tv.Pad((1, 2, 3, 4), fill=99)],
    "pad edge": lambda tv: [tv.Pad((3, 2), padding_mode="edge")],
    "pad reflect": lambda tv: [tv.Pad(5, padding_mode="reflect")],
    "pad symmetric": lambda tv: [tv.Pad((1, 2, 3, 4), padding_mode="symmetric")],
    "chain": lambda tv: [tv.Pad((4, 0, 1, 2)), tv.RandomHorizontalFlip(1), tv.CenterCrop(21)],
    "resize": lambda tv: [tv.Resize(45), tv.CenterCrop(40)],
    "resize with a limit": lambda tv: [tv.Resize(15, max_size=16)],
    "bicubic": lambda tv: [tv.Resize((11, 50), InterpolationMode.BICUBIC)],
    "nearest": lambda tv: [tv.Resize((37, 9), InterpolationMode.NEAREST)],
}


@both_versions
@pytest.mark.parametrize("name", EXACT)
def test_geometry_is_exact(name, tv, small, small_images):
    compose = tv.Compose([*EXACT[name](tv), tv.PILToTensor()])
    assert torch.equal(ours(small, compose), theirs(small_images, compose))


@both_versions
def test_geometry_may_follow_the_conversion(tv, small, small_images):
    normalize = tv.Normalize(*statistics(small_images))
    compose = tv.Compose([tv.ToTensor(), normalize, tv.RandomHorizontalFlip(1), tv.CenterCrop(9)])
    expected = theirs(small_images, compose)
    torch.testing.assert_close(ours(small, compose), expected, rtol=0, atol=1e-6)


def chi_square_excess(a, b):
    """By how many deviations two equal-sized samples of outcomes differ more than by chance."""
    a, b = Counter(a), Counter(b)
    outcomes = a | b
    statistic = sum((a[key] - b[key]) ** 2 / (a[key] + b[key]) for key in outcomes)
    return (statistic - len(outcomes) + 1) / (2 * len(outcomes)) ** 0.5


def draws(image, compose, count, folder):
    dataset = headrace.write([image] * count, folder / "same.hr")
    torch.manual_seed(0)
    return ours(dataset, compose).numpy(), theirs([image] * count, compose).numpy()


RANDOM = {
    "crop and flip": lambda tv: [tv.RandomCrop((6, 7), padding=1), tv.RandomHorizontalFlip()],
    "uneven padding": lambda tv: [tv.RandomCrop((6, 7), padding=(0, 1, 2, 3), fill=(9, 8, 7))],
    "reflect": lambda tv: [tv.RandomCrop(6, padding=(2, 1), padding_mode="reflect")],
    "pad if needed": lambda tv: [tv.RandomCrop((8, 5), pad_if_needed=True)],
    "biased flips": lambda tv: [tv.RandomHorizontalFlip(0.2), tv.RandomVerticalFlip(0.7)],
}


@both_versions
@pytest.mark.parametrize("name", RANDOM)
def test_random_ops_give_the_same_images_as_often(name, tv, pixels, tmp_path):
    compose = tv.Compose([*RANDOM[name](tv), tv.PILToTensor()])
    both = draws(pixels[0, :6, :7], compose, 1500, tmp_path)
    mine, reference = ([image.tobytes() for image in images] for images in both)
    assert set(mine) == set(reference)
    assert chi_square_excess(mine, reference) < 4


@both_versions
def test_random_resized_crop_draws_the_same_boxes(tv, tmp_path):
    # Each pixel holds its own place, so an enlarged crop's corners give its box.
    rows, columns = np.mgrid[:24, :32].astype(np.uint8)
    crop = tv.RandomResizedCrop(32, interpolation=InterpolationMode.NEAREST)
    image = np.dstack([rows, columns, rows])
    both = draws(image, tv.Compose([crop, tv.PILToTensor()]), 3000, tmp_path)
    measures = []
    for images in both:
        (top, left), (bottom, right) = images[:, :2, 0, 0].T, images[:, :2, -1, -1].T
        measures.append([top, left, bottom, right, bottom - top, right - left])
    for mine, reference in zip(*measures, strict=True):
        assert chi_square_excess(mine, reference) < 4


class OwnFlip(v1.RandomHorizontalFlip):
    pass


@pytest.mark.parametrize(
    ("op", "name"),
    [
        (v1.ElasticTransform(), "ElasticTransform"),
        (v2.JPEG(50), "JPEG"),
        (OwnFlip(), "OwnFlip"),
        (v1.Lambda(abs), "Lambda"),
        (abs, "abs"),
        (v2.Resize(8, InterpolationMode.HAMMING), "Resize"),
        (v2.Pad(1, fill=0.5), "Pad"),
        ([v2.ToImage(), v2.Resize(8, antialias=False)], "Resize"),
    ],
)
def test_an_op_with_no_translation_is_named_with_the_cure(op, name, numbered):
    with pytest.raises(ValueError, match=rf"{name} .*headrace.transforms.Lambda\({name}"):
        headrace.Loader(numbered, transform=[v1.CenterCrop(16), op])


@pytest.mark.parametrize("ending", [[], [v1.ToTensor(), v1.Normalize(0.5, 0.2)]])
def test_that_cure_gives_torchvisions_values(ending, small, small_images):
    steps = [v1.CenterCrop(16), T.Lambda(v1.RandomSolarize(128, p=1)), *ending]
    expected = theirs(small_images, v1.Compose(steps if ending else [*steps, v1.PILToTensor()]))
    torch.testing.assert_close(ours(small, v1.Compose(steps)), expected, rtol=0, atol=1e-6)


def test_a_lambda_after_to_tensor_gets_a_tensor(small, small_images):
    compose = v1.Compose(
        [v1.ToTensor(), T.Lambda(torch.neg), v1.Normalize(0.5, 0.2), T.Lambda(torch.flatten)]
    )
    torch.testing.assert_close(ours(small, compose), theirs(small_images, compose))
