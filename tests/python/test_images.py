"""Odd images, EXIF and masks at write time, against Pillow."""

import io
import json
import struct
import zlib

import headrace
import numpy as np
import pytest
from cli_support import column, convert, encoded, fails, noise, pillows, save, succeeds
from PIL import Image, ImageOps

pytestmark = pytest.mark.filterwarnings("ignore:Palette images with Transparency")
RGBA = Image.fromarray(noise(21, 30, 4))
RGB = RGBA.convert("RGB")


def with_orientation(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def ycck():
    """The same inks under Adobe's other transform."""
    jpeg = bytearray(encoded(RGB.convert("CMYK"), "JPEG"))
    jpeg[jpeg.index(b"Adobe") + 11] = 2
    return bytes(jpeg)


def interlaced_png():
    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    passes = [
        (0, 0, 8, 8),
        (0, 4, 8, 8),
        (4, 0, 8, 4),
        (0, 2, 4, 4),
        (2, 0, 4, 2),
        (0, 1, 2, 2),
        (1, 0, 2, 1),
    ]
    rows = b"".join(
        b"\0" + row.tobytes() for y, x, h, w in passes for row in np.asarray(RGB)[y::h, x::w]
    )
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *RGB.size, 8, 2, 0, 0, 1))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


FRAMES = {"save_all": True, "append_images": [ImageOps.invert(RGB)]}
ODD = {
    "ycck": ycck(),
    "interlaced": interlaced_png(),
    "png without its end": encoded(RGB)[:-12],
    "png with a transparent index": encoded(RGB.convert("P"), transparency=16),
    "png of 2 bits": encoded(RGB.quantize(4), bits=2),
    "animated png": encoded(RGB, **FRAMES),
    "animated webp": encoded(RGB, "WEBP", **FRAMES),
    "tiff of two pages": encoded(RGB, "TIFF", **FRAMES),
    "bigtiff": encoded(RGB, "TIFF", big_tiff=True),
    "bmp with alpha": encoded(RGBA, "BMP"),
    **{
        f"tiff {mode}": encoded(RGBA.convert(mode), "TIFF")
        for mode in ("RGBA", "LA", "CMYK", "F", "I")
    },
    **{
        f"tiff {c}": encoded(RGB, "TIFF", compression=c)
        for c in ("tiff_lzw", "packbits", "tiff_adobe_deflate", "jpeg")
    },
    "tiff fax": encoded(RGB.convert("1"), "TIFF", compression="group4"),
    **{
        f"tiff YCbCr {c}": encoded(RGB.convert("YCbCr"), "TIFF", compression=c)
        for c in ("tiff_lzw", "jpeg")
    },
    **{f"tiff turned {i}": encoded(RGB, "TIFF", exif=with_orientation(i)) for i in range(2, 9)},
    **{
        f"turned {kind}": encoded(RGB, kind, exif=with_orientation(6))
        for kind in ("JPEG", "PNG", "WEBP", "TIFF")
    },
    "gif": encoded(RGB, "GIF"),
    "grey gif": encoded(RGB.convert("L"), "GIF"),
    "gif with a transparent index": encoded(RGB.quantize(8), "GIF", transparency=3),
    "animated gif": encoded(RGB, "GIF", **FRAMES),
}


@pytest.mark.parametrize("name", ODD)
def test_an_odd_image_under_any_name_is_pillows(name, tmp_path):
    source = save(tmp_path / "in", {"a.JPEG": ODD[name]})
    dataset = convert(source, tmp_path / "a.hr")
    assert np.array_equal(dataset[0][0], pillows(ODD[name]))
    assert dataset.stored(0, "image") == ODD[name]


@pytest.mark.filterwarnings("ignore:images that lose")
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_16_bit_grey_is_scaled(kind, tmp_path):
    grey = np.arange(0, 65536, 4369, np.uint16).reshape(4, 4)
    assert np.array_equal(
        headrace.write([encoded(grey, kind)], tmp_path / "a.hr")[0][0][..., 1], grey >> 8
    )


def palette_mask(indices):
    mask = Image.fromarray(indices).convert("P")
    mask.putpalette(noise(768).tobytes())
    return mask


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "GIF"])
def test_a_mask_keeps_its_indices(kind, tmp_path):
    indices = noise(5, 7)
    files = [
        encoded(image, kind, optimize=False)
        for image in (palette_mask(indices), Image.fromarray(indices))
    ]
    if kind == "PNG":
        files += [
            encoded(indices > 99),
            encoded(indices.astype("u2")),
            encoded(palette_mask(indices % 4), bits=2),
        ]
    dataset = headrace.write(
        [(RGB, file) for file in files], tmp_path / "a.hr", names=["image", "mask"]
    )
    for (_, mask), file in zip(dataset, files, strict=True):
        assert np.array_equal(mask[..., 0], Image.open(io.BytesIO(file)))


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "GIF", "PPM"])
def test_a_mask_of_one_bit_is_0_and_1(kind, tmp_path):
    marked = noise(5, 11) > 99
    mask = Image.fromarray(marked)
    if kind == "GIF":  # Pillow would write 256 greys.
        mask = Image.fromarray(marked.astype("u1"))
        mask.putpalette([0, 0, 0, 255, 255, 255])
    sample = {"image": RGB, "mask": encoded(mask, kind)}
    dataset = headrace.write([sample], tmp_path / "a.hr", types={"mask": "mask"})
    assert np.array_equal(dataset[0][1][..., 0], marked)


def test_a_mask_of_colours_is_refused(tmp_path):
    with pytest.raises(headrace.FormatError, match="colours"):
        headrace.write([(RGB, encoded(RGB))], tmp_path / "a.hr", names=["image", "mask"])


@pytest.mark.parametrize("max_side", [0, 20])
def test_masks_boxes_and_keypoints_follow_every_orientation(max_side, tmp_path):
    """The box is where the mask is 200, and the keypoint is its centre."""
    indices = noise(24, 40) % 9
    indices[4:10, 6:22] = 200
    rows, samples, files = [], [], {"m.png": encoded(palette_mask(indices))}
    for i in range(8):
        files[f"{i}.png"] = encoded(noise(24, 40, 3), exif=with_orientation(i + 1))
        rest = {"boxes": [[6, 4, 22, 10]], "keypoints": [[14.0, 7, 2]]}
        rows.append(json.dumps({"image": f"{i}.png", "mask": "m.png", **rest}))
        samples.append({"image": files[f"{i}.png"], "mask": indices.astype("i2"), **rest})
    manifest = save(tmp_path, {**files, "list": "\n".join(rows)}) / "list"
    assert "EXIF orientation: 7, ignored" in succeeds("write", manifest, tmp_path / "a.hr")
    for dataset in (
        convert(manifest, tmp_path / "a.hr", "--exif", "apply", "--max-side", max_side),
        headrace.write(samples, tmp_path / "b.hr", exif="apply", max_side=max_side),
    ):
        for i, (image, mask, boxes, keypoints) in enumerate(dataset):
            upright = ImageOps.exif_transpose(Image.open(tmp_path / f"{i}.png"))
            size = [side // 2 for side in upright.size] if max_side else upright.size
            assert np.array_equal(image, upright.resize(size))
            turned = encoded(indices, exif=with_orientation(i + 1))
            turned = ImageOps.exif_transpose(Image.open(io.BytesIO(turned)))
            assert np.array_equal(mask.squeeze(), turned.resize(size, Image.Resampling.NEAREST))
            ys, xs = np.nonzero(mask.squeeze() == 200)
            assert boxes.tolist() == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]
            assert keypoints.tolist() == [[xs.mean() + 0.5, ys.mean() + 0.5, 2]]


@pytest.mark.parametrize("kind", ["JPEG", "WEBP"])
def test_exif_is_found_in_each_format(kind, tmp_path):
    file = encoded(RGB, kind, exif=with_orientation(8))
    dataset = headrace.write([file], tmp_path / "a.hr", exif="apply", encoding="raw")
    assert np.array_equal(dataset[0][0], ImageOps.exif_transpose(Image.open(io.BytesIO(file))))


def test_boxes_of_an_unknown_form_are_not_left_behind_in_silence(tmp_path):
    with pytest.warns(UserWarning, match="'bbox' was read as x1, y1, x2, y2"):
        headrace.write([{"image": RGB, "bbox": [[1, 1, 2, 2]]}], tmp_path / "a.hr", max_side=9)


def test_a_bad_image_stops_the_write_or_is_listed(tmp_path):
    good = encoded(RGB, "JPEG")
    source = save(
        tmp_path / "in", {"a/1.jpg": good, "a/2.jpg": good[:-200], "b/3.jpg": "", "b/4.jpg": good}
    )
    line = fails("write", source, tmp_path / "a.hr")
    assert "(a/2.jpg)" in line and "cut short" in line and "--on-error skip" in line
    assert list(tmp_path.iterdir()) == [source]
    assert "rejected: 2" in succeeds("write", source, tmp_path / "a.hr", "--on-error", "skip")
    _, cut, empty = (tmp_path / "a.hr.rejects.csv").read_text().splitlines()
    assert "a/2.jpg" in cut and "cut short" in cut and "b/3.jpg" in empty and "empty" in empty
    skipped = (tmp_path / "a.hr").read_bytes()
    for name in ("a/2.jpg", "b/3.jpg"):
        (source / name).unlink()
    assert convert(source, tmp_path / "a.hr").path.read_bytes() == skipped
    assert not (tmp_path / "a.hr.rejects.csv").exists()
    save(tmp_path / "junk", {"a.jpg": "?"})
    assert "every sample" in fails(
        "write", tmp_path / "junk", tmp_path / "b.hr", "--on-error", "skip"
    )


def test_pythons_bad_samples_stay_listed_when_a_field_widens(tmp_path):
    class Source:
        def __len__(self):
            return 1100

        def __getitem__(self, i):
            if i == 0:
                raise OSError("unreadable")
            return {5: b"junk"}.get(i, ODD["interlaced"]), {7: None, 1090: 0.5}.get(i, i)

    with pytest.warns(UserWarning, match="rejected: 3"):
        dataset = headrace.write(Source(), tmp_path / "a.hr", on_error="skip")
    assert column(dataset, "label")[:7] == [1, 2, 3, 4, 6, 8, 9]
    lines = (tmp_path / "a.hr.rejects.csv").read_text().splitlines()
    assert [line.split(",")[0] for line in lines] == ["position", "0", "5", "7"]


def test_a_mask_with_a_channel_is_never_blended(tmp_path):
    sample = {"image": RGB, "mask": noise(21, 30, 1) % 2 * 9, "masked": RGB.convert("L")}
    dataset = headrace.write([sample], tmp_path / "a.hr", max_side=10, encoding="jpeg")
    assert set(dataset[0][1].ravel()) == {0, 9}
    assert [field.role for field in dataset.fields.values()] == ["none", "mask", "none"]
