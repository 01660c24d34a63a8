"""Each format gives Pillow's pixels, or names the feature that it refuses."""

import headrace
import numpy as np
import pytest
from cli_support import encoded, pillows
from image_files import ANIMATIONS, AVIF, AVIF_PIXELS, BMPS, NOISE, PNMS, TIFFS, bmp, tiff, values

pytestmark = pytest.mark.filterwarnings("ignore:images ", "ignore:Palette images")
FILES = {
    f"{kind}, {name}": file
    for kind, files in {"TIFF": TIFFS, "BMP": BMPS, "PNM": PNMS, "animation": ANIMATIONS}.items()
    for name, file in files.items()
}


def write(files, folder, **options):
    return headrace.write(
        files, folder / "a.hr", names=["image"], types={"image": "image"}, overwrite=True, **options
    )


@pytest.mark.parametrize("name", FILES)
def test_the_pixels_are_pillows_whole_and_cropped(name, tmp_path):
    dataset, expected = write([FILES[name]], tmp_path), pillows(FILES[name])
    assert np.array_equal(dataset[0][0], expected)
    height, width, _ = expected.shape
    if height > 4:
        ops = [headrace.transforms.CenterCrop((height - 4, width - 2))]
        (batch,) = headrace.Loader(dataset, 1, transform=ops)
        assert np.array_equal(np.moveaxis(np.asarray(batch[0][0]), 0, 2), expected[2:-2, 1:-1])


@pytest.mark.parametrize(
    ("file", "feature"),
    [
        (tiff(values(3), 8), "CIELAB"),
        (tiff(values(3), 6, tags={274: [3], 530: [1, 1]}), "YCbCr samples and an orientation"),
        (tiff(values(1), 32803), "photometric interpretation 32803"),
        (bmp(4, b"\0\3\x12\x30", size=(3, 1), compression=2, table=NOISE[:64]), "odd length"),
        (bmp(8, NOISE, table=bytes(4) + b"\xff" * 4), "grey BMP palette"),
        (bmp(24, NOISE, compression=4), "compression 4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_feature(file, feature, tmp_path):
    with pytest.raises(headrace.FormatError, match=feature):
        write([file], tmp_path)


def skip_without_avif(folder):
    try:
        write([AVIF], folder)
    except headrace.FormatError as error:
        if "built without libavif" not in str(error):
            raise
        pytest.skip("this build has no libavif")


def test_an_avif_has_its_pixels_and_its_orientation(tmp_path):
    skip_without_avif(tmp_path)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.avif").write_bytes(AVIF)
    stored = headrace.write(tmp_path / "in", tmp_path / "b.hr")[0][0]
    assert np.abs(stored - AVIF_PIXELS).max() <= 4
    assert np.array_equal(write([AVIF], tmp_path, exif="apply")[0][0], np.rot90(stored, -1))


def test_damage_is_skipped_or_harmless_and_no_library_prints(tmp_path, capfd):
    random = np.random.default_rng(1)
    others = [AVIF, *(encoded(values(3), kind) for kind in ("PNG", "WEBP", "JPEG"))]
    damaged = []
    for file in [*FILES.values(), *others * 10]:
        changed = bytearray(file)
        changed[random.integers(len(file) // 2, len(file))] ^= 1 << random.integers(8)
        damaged += [bytes(changed), file[: random.integers(len(file))]]
    with pytest.warns(UserWarning, match="rejected"):
        dataset = write(damaged, tmp_path, on_error="skip")
    assert 0 < len(dataset) < len(damaged)
    assert headrace.verify(dataset.path) == []
    assert capfd.readouterr() == ("", "")
