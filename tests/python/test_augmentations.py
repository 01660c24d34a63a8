"""The warps, colour ops, policies and mixing against torchvision, timm and Pillow."""

import io
import pickle
import random
import re
import runpy
from pathlib import Path

import headrace
import numpy as np
import pytest
import torch
from conftest import REAL_DATA
from headrace import transforms as T
from PIL import Image
from test_parity import chi_square_excess
from torchvision import transforms as v1
from torchvision.transforms import AutoAugmentPolicy, v2
from torchvision.transforms import InterpolationMode as Mode

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def photographs():
    """Real ones where they are at hand, as files' bytes; and always one of smooth noise."""
    noise = np.random.default_rng(0).integers(0, 256, (9, 12, 3), dtype=np.uint8)
    Image.fromarray(noise).resize((151, 107), Image.BICUBIC).save(made := io.BytesIO(), "JPEG")
    real = sorted((REAL_DATA / "photos").glob("*/*"))[::130]
    return [made.getvalue(), *(path.read_bytes() for path in real)]


@pytest.fixture(scope="module", params=["RGB", "L"])
def photos(request, photographs, tmp_path_factory):
    images = [Image.open(io.BytesIO(data)).convert(request.param) for data in photographs]
    source = photographs if request.param == "RGB" else images
    return headrace.write(source, tmp_path_factory.mktemp("photos") / "photos.hr"), images


@pytest.fixture(scope="module")
def tiny(photographs, tmp_path_factory):
    image = Image.open(io.BytesIO(photographs[-1])).convert("RGB").resize((40, 33))
    return headrace.write([image], tmp_path_factory.mktemp("tiny") / "tiny.hr"), image


def planes(image):
    return image.numpy() if torch.is_tensor(image) else np.atleast_3d(image).transpose(2, 0, 1)


def our_draws(dataset, transform, count):
    loader = headrace.Loader(dataset, count, transform=transform, indices=[0] * count)
    return next(iter(loader))[0].numpy()


def their_draws(image, transform, count):
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    return np.stack([planes(transform(image)) for _ in range(count)])


def outcomes(images):
    return [image.tobytes() for image in images]


def fixed(tv):
    """Ops that leave nothing to chance, and by how many levels each may differ."""
    turn, shear = (23.4, 23.4), (7, 7, -11, -11)
    for name in ("brightness", "contrast", "saturation"):
        yield from ((tv.ColorJitter(**{name: (f, f)}), 0) for f in (0.37, 1.61))
    yield from ((tv.ColorJitter(hue=(h, h)), 0) for h in (-0.31, 0.07))
    yield from ((tv.Grayscale(channels), 0) for channels in (1, 3))
    yield from ((tv.RandomAdjustSharpness(factor, 1), 0) for factor in (0.2, 1.9))
    yield from ((op(p=1), 0) for op in (tv.RandomEqualize, tv.RandomAutocontrast))
    yield from ((op(p=1), 0) for op in (tv.RandomInvert, tv.RandomGrayscale))
    yield tv.RandomSolarize(100.5, 1), 0
    yield tv.RandomPosterize(3, 1), 0
    yield tv.GaussianBlur(23, 1.7), 1
    yield tv.GaussianBlur((3, 9), 0.6), 1
    for mode in (Mode.NEAREST, Mode.BILINEAR, Mode.BICUBIC):
        levels = int(mode != Mode.NEAREST)
        yield tv.RandomRotation(turn, mode, fill=77), levels
        yield tv.RandomRotation((-140, -140), mode, expand=True), levels
        yield tv.RandomRotation((90, 90), mode, expand=True), 0
        yield tv.RandomAffine(turn, None, (1.3, 1.3), shear, mode, center=(9, 30)), levels
        yield tv.RandomAffine(0, scale=(0.7, 0.7), interpolation=mode), levels
    tables = [tv.RandomPosterize(5, 1), tv.Pad(3, 9), tv.RandomSolarize(60, 1), tv.RandomInvert(1)]
    yield tv.Compose([*tables, tv.RandomHorizontalFlip(1), tv.RandomEqualize(1), tv.Resize(50)]), 0


@pytest.mark.parametrize("index", range(len(list(fixed(v2)))))
def test_with_its_draws_fixed_each_op_gives_torchvisions_pixels(index, photos):
    dataset, images = photos
    for tv in (v2, v1):
        op, levels = list(fixed(tv))[index]
        for i, image in enumerate(images if tv is v2 else images[:1]):
            expected = planes(op(image))
            transform = [op, T.CenterCrop(expected.shape[1:])]
            (got,) = next(iter(headrace.Loader(dataset, transform=transform, indices=[i])))
            assert abs(got[0].numpy().astype(int) - expected).max() <= levels, op


def test_hue_is_pillows_for_a_sixteenth_of_all_colours(tmp_path):
    colours = np.random.default_rng(0).integers(0, 256, (1024, 1024, 3), dtype=np.uint8)
    op = v2.ColorJitter(hue=(0.2, 0.2))
    got = our_draws(headrace.write([colours], tmp_path / "colours.hr"), op, 1)
    assert np.array_equal(got[0], planes(op(Image.fromarray(colours))))


@pytest.mark.parametrize("mode", [Mode.NEAREST, Mode.BILINEAR, Mode.BICUBIC])
def test_perspective_gives_torchvisions_pixels_for_its_corners(mode, photographs, tmp_path):
    image = Image.open(io.BytesIO(photographs[-1])).convert("RGB").resize((120, 90))
    corners = [[0, 0], [119, 0], [119, 89], [0, 89]]
    dataset = headrace.write([{"image": image, "corners": corners}] * 8, tmp_path / "corners.hr")
    ops = {"image": v2.RandomPerspective(0.6, 1, mode, (1, 2, 3)), "corners": T.KeyPoints()}
    for got, moved in zip(*next(iter(headrace.Loader(dataset, 8, transform=ops))), strict=True):
        expected = v2.functional.perspective(
            image, corners, moved.round().tolist(), mode, (1, 2, 3)
        )
        assert abs(got.numpy().astype(int) - planes(expected)).max() <= (mode != Mode.NEAREST)


@pytest.mark.parametrize("magnitude", [0, 9, 15, 24, 30])
def test_rand_augment_gives_the_same_images_as_often(magnitude, tiny):
    op = v2.RandAugment(1, magnitude, fill=(9, 8, 7))
    mine, theirs = outcomes(our_draws(tiny[0], op, 400)), outcomes(their_draws(tiny[1], op, 400))
    assert set(mine) == set(theirs)
    assert chi_square_excess(mine, theirs) < 4


def test_trivial_augment_gives_each_of_torchvisions_images(tiny):
    op, theirs = v2.TrivialAugmentWide(), []
    for name, (magnitudes, signed) in op._AUGMENTATION_SPACE.items():
        amounts = magnitudes(31, 33, 40)
        for amount in [0.0] * 31 if amounts is None else amounts.tolist():
            for sign in (1, -1 if signed else 1):
                arguments = name, sign * amount, op.interpolation, op._fill
                theirs.append(planes(op._apply_image_or_video_transform(tiny[1], *arguments)))
    mine = outcomes(our_draws(tiny[0], op, 16 * len(theirs)))
    assert set(mine) == set(outcomes(theirs))
    assert chi_square_excess(mine, outcomes(theirs) * 16) < 4


@pytest.mark.parametrize("policy", AutoAugmentPolicy)
def test_auto_augment_gives_the_same_images_as_often(policy, tiny):
    op = v2.AutoAugment(policy)
    mine, theirs = outcomes(our_draws(tiny[0], op, 20000)), outcomes(their_draws(tiny[1], op, 1200))
    assert set(theirs) <= set(mine)
    assert chi_square_excess(mine[:1200], theirs) < 4


@pytest.mark.parametrize("increasing", [False, True])
def test_timms_rand_augment_gives_timms_images_as_often(increasing, tiny):
    from timm.data import rand_augment_transform

    op = rand_augment_transform("rand-m7-n1-p0.8" + "-inc1" * increasing, {"interpolation": 3})
    ours = T.TimmRandAugment(1, 7, increasing=increasing, p=0.8)
    theirs = their_draws(tiny[1], op, 600)
    kinds = np.stack(list(dict(zip(outcomes(theirs), theirs, strict=True)).values())).astype("i2")

    def kind_of(image):
        distances = abs(kinds - image).max((1, 2, 3))
        assert distances.min() <= 1
        return distances.argmin()

    assert chi_square_excess(map(kind_of, our_draws(tiny[0], ours, 600)), map(kind_of, theirs)) < 4


def assert_same_distribution(mine, theirs):
    """By Kolmogorov and Smirnov's test on each column, at a level of one in 10,000."""
    for a, b in zip(np.sort(mine, 0).T, np.sort(theirs, 0).T, strict=True):
        both = np.concatenate([a, b])
        gap = np.searchsorted(a, both, "right") / len(a) - np.searchsorted(b, both, "right") / len(
            b
        )
        assert abs(gap).max() < 2.23 * (1 / len(a) + 1 / len(b)) ** 0.5


def measures(images):
    """Numbers that each draw moves: of colour, of detail, and of where the black parts are."""
    values = images.astype(float)
    black = (values == 0).all(1)
    parts = [black, black[:, :16], black[:, :, :20], black[:, :16, :20], black[:, 0], black[..., 0]]
    colours = [*values.mean((2, 3)).T, values.std((1, 2, 3)), values.std(1).mean((1, 2))]
    detail = abs(np.diff(values)).mean((1, 2, 3))
    return np.stack([*colours, detail, *(p.reshape(len(p), -1).mean(1) for p in parts)], 1).round(2)


def floats(tv):
    return [tv.PILToTensor(), tv.ConvertImageDtype(torch.float32)]


CHANCY = {
    "brightness": lambda tv: [tv.ColorJitter(0.4)],
    "hue": lambda tv: [tv.ColorJitter(hue=0.2)],
    "jitter": lambda tv: [tv.ColorJitter(0.8, 0.8, 0.8, 0.2)],
    "blur": lambda tv: [tv.GaussianBlur(7)],
    "rotation": lambda tv: [tv.RandomRotation(40)],
    "affine": lambda tv: [tv.RandomAffine(15, (0.1, 0.3), (0.6, 1.1), 20)],
    "perspective": lambda tv: [tv.RandomPerspective(0.6, 0.7)],
    "coins": lambda tv: [tv.RandomGrayscale(), tv.RandomSolarize(99, 0.3), tv.RandomPosterize(2)],
    "more coins": lambda tv: [tv.RandomEqualize(0.2), tv.RandomAutocontrast(), tv.RandomInvert()],
    "sharpness": lambda tv: [tv.RandomAdjustSharpness(3)],
    "rand augment": lambda tv: [tv.RandAugment()],
    "erasing": lambda tv: [*floats(tv), tv.RandomErasing(0.8)],
    "erasing pixels": lambda tv: [tv.PILToTensor(), tv.RandomErasing(1, (0.3, 0.9))],
    "noise": lambda tv: [*floats(tv), tv.RandomErasing(1, value="random")],
    "apply": lambda tv: [tv.RandomApply([tv.RandomInvert(1), tv.RandomRotation((9, 9))], 0.3)],
    "choice": lambda tv: [
        tv.RandomChoice([tv.RandomInvert(1), tv.Compose([tv.Grayscale(3)]), tv.Pad(0)], [1, 5, 2])
    ],
}


@pytest.mark.parametrize("name", CHANCY)
def test_draws_have_torchvisions_distribution(name, tiny):
    compose = v2.Compose(CHANCY[name](v2))
    mine = our_draws(tiny[0], compose, 3000)
    assert_same_distribution(measures(mine), measures(their_draws(tiny[1], compose, 700)))
    assert np.array_equal(our_draws(tiny[0], CHANCY[name](v1), 20), mine[:20])


def test_random_resize_draws_each_size_alike(tiny):
    sizes = our_draws(tiny[0], [v2.RandomResize(10, 14), T.Lambda(lambda i: i.size)], 400)
    theirs = [v2.RandomResize(10, 14)(tiny[1]).size for _ in range(400)]
    assert set(map(tuple, sizes)) == set(theirs)
    assert chi_square_excess(map(tuple, sizes), theirs) < 5


@pytest.mark.parametrize("ending", [[], [T.ChannelsLast(), T.ToDtype("float16")]])
def test_cutout_zeroes_a_square_around_any_pixel_and_nothing_else(ending, tiny):
    start = [T.CenterCrop((6, 7)), T.ToTensor(), T.Normalize(2, 0.3)]
    whole, cut = (our_draws(tiny[0], [*start, *op, *ending], 900) for op in ([], [T.Cutout(4)]))
    expected = set()
    for y, x in np.ndindex(6, 7):
        image = whole[0].copy()
        rows, columns = slice(max(y - 2, 0), y + 2), slice(max(x - 2, 0), x + 2)
        (image.transpose(2, 0, 1) if ending else image)[:, rows, columns] = 0
        expected.add(image.tobytes())
    assert set(outcomes(cut)) == expected


def batches(numbered, ops, size=10, **options):
    return list(headrace.Loader(numbered, size, transform=[T.ToTensor(), *ops], **options))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_mix_up_is_torchvisions_for_its_draw(dtype, numbered):
    op = v2.MixUp(num_classes=103)
    plain, mixed = (batches(numbered, [T.ToDtype(dtype), *ops]) for ops in ([], [op]))
    for (images, labels), (got, shares) in zip(plain, mixed, strict=True):
        draw = {"lam": shares[0, labels[0]].item(), "labels": labels, "batch_size": len(labels)}
        torch.testing.assert_close(got, op.transform(images.float(), draw).to(dtype))
        torch.testing.assert_close(shares, op.transform(labels, draw))


def test_cut_mix_is_torchvisions_for_its_draw(numbered):
    op = v2.CutMix(num_classes=103)
    layouts = (batches(numbered, ops) for ops in ([], [op], [T.ChannelsLast(), op]))
    for (images, labels), (got, shares), (last, _) in zip(*layouts, strict=True):
        ys, xs = (got[0] != images[0]).any(0).nonzero().T
        box = (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1) if len(xs) else (0, 0, 0, 0)
        own = 1 - float((box[2] - box[0]) * (box[3] - box[1])) / 480
        draw = {"box": box, "lam_adjusted": own, "labels": labels, "batch_size": len(labels)}
        assert torch.equal(got, op.transform(images, draw))
        assert torch.equal(last.permute(0, 3, 1, 2), got)
        torch.testing.assert_close(shares, op.transform(labels, draw))


@pytest.mark.parametrize("op", [v2.MixUp, v2.CutMix])
@pytest.mark.parametrize("alpha", [0.2, 1.0, 5.0])
def test_mixing_draws_torchvisions_shares(op, alpha, numbered):
    op = op(alpha=alpha, num_classes=103)
    mine = [shares[0, 0].item() for _, shares in batches(numbered, [op], 2, indices=[0, 1] * 1500)]
    torch.manual_seed(0)
    theirs = [list(op.make_params([torch.empty(3, 20, 24)]).values())[-1] for _ in range(1000)]
    assert_same_distribution(*(np.round(shares, 4)[:, None] for shares in (mine, theirs)))


def test_labels_are_smoothed_shares_in_every_batch_and_padding_has_none(numbered):
    ops = [T.RandomApply([T.MixUp(num_classes=103)]), T.OneHot(smoothing=0.1)]
    all_shares = [shares for _, shares in batches(numbered, ops)]
    assert {int((shares[0] > 0.001).sum()) for shares in all_shares} == {1, 2}
    for shares in all_shares:
        torch.testing.assert_close(shares.sum(1), torch.ones(len(shares)))
        torch.testing.assert_close(shares.min(), torch.tensor(0.1 / 103))
    padded = batches(numbered, [T.OneHot(103, 0.1)], rank=1, world_size=2, padding_label=-100)
    assert padded[-1][1].sum(1).round().tolist() == [1, 0]
    with pytest.raises(ValueError, match="sample 50 has the label 50, which is not one of 50"):
        batches(numbered, [T.OneHot(50)])


def test_views_are_independent_and_sharing_the_decode_changes_no_pixel(photographs, tmp_path):
    encoded = headrace.write(photographs * 5, tmp_path / "encoded.hr")
    decoded = headrace.write([image for (image,) in encoded], tmp_path / "decoded.hr")
    large = [T.RandomResizedCrop(32), T.RandomHorizontalFlip(), T.ColorJitter(0.4)]
    for views in ([large, large], [T.RandomResizedCrop(8, (0.01, 0.02))] * 2 + [T.CenterCrop(9)]):
        ops = [T.Views(views), T.ToTensor()]
        ((a,),), ((b,),) = (headrace.Loader(data, 99, transform=ops) for data in (encoded, decoded))
        assert len(a) == len(views) and a[0].dtype == torch.float32
        assert all(map(torch.equal, a, b)) and not torch.equal(a[0], a[1])
    ops = [*large, T.Views([[], T.RandomInvert(1)])]
    (((plain, inverted),),) = headrace.Loader(encoded, 99, transform=ops)
    assert torch.equal(plain, 255 - inverted)


@pytest.mark.parametrize("seek_index", [True, False])
def test_views_that_read_pixels_before_they_crop_are_the_same_from_jpeg_and_png(
    seek_index, pixels, tmp_path
):
    sizes = [(140, 48), (48, 140), (17, 23), (9, 70), (200, 131)]
    images = [np.asarray(Image.fromarray(pixels[i]).resize(size)) for i, size in enumerate(sizes)]
    jpegs = headrace.write(images, tmp_path / "jpeg.hr", encoding="jpeg", seek_index=seek_index)
    pngs = headrace.write([image for (image,) in jpegs], tmp_path / "png.hr", encoding="png")
    crop = T.RandomCrop(20, 2, True)
    resized = [T.Pad((1, 3)), T.Resize((18, 22))]
    enlarge = T.Lambda(lambda image: image.resize((image.width + 9, image.height + 5)))
    for views in (
        [[T.RandomAutocontrast(), crop], resized, [T.CenterCrop(20)]],
        [[enlarge, crop], resized, [T.CenterCrop(20), enlarge, crop]],
        [[crop, T.RandomEqualize(1), *resized], [crop, T.GaussianBlur(5)], [crop, enlarge, crop]],
    ):
        ((actual,),), ((expected,),) = (
            headrace.Loader(data, len(sizes), transform=[T.Views(views)]) for data in (jpegs, pngs)
        )
        assert len(actual) == len(views)
        assert all(map(torch.equal, actual, expected))


def test_a_whole_recipe_is_the_same_at_any_thread_count_and_across_a_resume(numbered):
    ops = [
        T.RandomResizedCrop(16),
        T.TimmRandAugment(magnitude_std=0.5),
        T.Lambda(lambda image, rng: image.rotate(rng.uniform(0, 90))),
        T.ToTensor(),
        T.RandomErasing(value="random"),
        T.RandomChoice([T.MixUp(0.8, 103), T.CutMix(1, 103)]),
        T.BatchLambda(lambda batch, rng: {**batch, "drawn": rng.random(len(batch["label"]))}),
    ]
    first, second, resumed = (
        headrace.Loader(numbered, 10, True, transform=ops, threads=n) for n in (1, 4, 3)
    )
    expected, loop = list(first), iter(second)
    got = [next(loop) for _ in range(4)]
    resumed.load_state_dict(second.state_dict())
    torch.testing.assert_close([*got, *resumed], expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ([T.ToTensor(), T.ColorJitter(0.4)], "ColorJitter(brightness=0.4): it works on 8-bit"),
        ([T.ToTensor(), T.RandAugment()], "put it before ToTensor"),
        ([T.ToTensor(), T.Cutout(4), T.RandomHorizontalFlip()], "put it before the erasing"),
        ([T.CutMix(1, 103), T.ToTensor()], "put it before the ops on the batch"),
        ([T.MixUp(1, 103)], "put ToTensor before it"),
        ([T.CutMix()], "names no classes; give 'num_classes'"),
        ([T.RandomErasing(value="random")], "put it after ToTensor"),
        ([T.Grayscale(), T.ToTensor(), T.Normalize((0, 0, 0), 1)], "3 channels"),
        ([T.Grayscale(), T.RandomRotation(9, fill=(1, 2, 3))], "'fill' is a colour"),
        ([T.RandomApply([T.Grayscale()])], "RandomApply: the samples would differ"),
        ([T.RandomApply([T.CenterCrop(8)])], "would differ in size"),
        ([T.RandomRotation(9, expand=True)], "would differ in size"),
        ([T.RandomChoice([T.RandomInvert(), T.CutMix(1, 103)])], "different stages"),
        ([T.RandomApply([T.Views([[], []])])], "not inside another op"),
        ([T.ToTensor(), T.Lambda(abs), T.Normalize(0, 1)], "put it before the Lambda"),
        ({"label": [T.BoundingBoxes()]}, "[..., 4]"),
        ([T.SanitizeBoundingBoxes()], "starts with BoundingBoxes"),
    ],
)
def test_a_pipeline_that_cannot_work_is_refused_with_the_cure(ops, message, numbered):
    with pytest.raises(ValueError, match=re.escape(message)):
        headrace.Loader(numbered, 2, transform=ops)


def test_ops_can_be_pickled(tiny):
    ops = [T.RandomApply([T.RandomAffine(9, shear=4), T.Lambda(np.flipud)]), T.ColorJitter(0.3)]
    again = pickle.loads(pickle.dumps(ops))
    assert np.array_equal(our_draws(tiny[0], again, 9), our_draws(tiny[0], ops, 9))


def test_the_files_that_come_from_the_table_of_ops_are_current():
    for path, make in runpy.run_path(str(ROOT / "scripts" / "generate_ops.py"))["FILES"].items():
        written, wanted = ("".join(text.split()) for text in ((ROOT / path).read_text(), make()))
        assert written == wanted, "run scripts/generate_ops.py"


@pytest.mark.parametrize("on_device", [False, True])
def test_each_type_in_a_chain_of_conversions_leaves_its_rounding(on_device, pixels, tmp_path):
    values = np.array([0.5, -2.75, 300.25], np.float32)
    dataset = headrace.write([{"image": pixels[0], "values": values}], tmp_path / "a.hr")
    transform = {
        "image": [T.ToTensor(), T.ToDtype("bfloat16"), T.ToDtype("float32")],
        "values": [T.ToDtype("int64"), T.ToDtype("float32")],
    }
    loader = headrace.Loader(dataset, transform=transform, normalize_on_device=on_device)
    ((image, numbers),) = loader
    assert numbers.tolist() == [[0, -2, 300]] and numbers.dtype == torch.float32
    expected = (torch.from_numpy(pixels[0]).permute(2, 0, 1) / 255).bfloat16().float()
    assert torch.equal(image[0], expected)
