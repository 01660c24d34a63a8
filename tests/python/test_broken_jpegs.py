"""A JPEG that Pillow refuses is a bad sample."""

import io
from pathlib import Path

import headrace
import numpy as np
import pytest
from cli_support import encoded, noise, pillows
from PIL import Image

GOLDEN = Path(__file__).parents[1] / "golden"


def pillow_reads(jpeg):
    try:
        Image.open(io.BytesIO(jpeg)).load()
    except (OSError, SyntaxError, Image.DecompressionBombError):
        return False
    return True


def damaged_jpegs(count, random):
    image = Image.fromarray(noise(40, 56, 3))
    kinds = [{}, {"progressive": True}, {"restart_marker_blocks": 2}]
    sound = [encoded(image, "JPEG", **kind) for kind in kinds]
    for i in range(count):
        jpeg = sound[i % len(sound)]
        at = random.choice([2, len(jpeg) - 2, *random.integers(2, len(jpeg), 6)])
        marker = bytes([0xFF, random.integers(256)])
        changes = [marker, marker + b"\0\4ab", random.bytes(1)]
        yield jpeg[:at] + changes[random.integers(3)] + jpeg[at + random.integers(3) :]


@pytest.mark.filterwarnings("ignore:rejected")
def test_what_is_stored_is_what_pillow_reads(tmp_path):
    jpegs = list(damaged_jpegs(600, np.random.default_rng(0)))
    dataset = headrace.write(
        [{"image": jpeg, "number": i} for i, jpeg in enumerate(jpegs)],
        tmp_path / "a.hr",
        types={"image": "image"},
        on_error="skip",
    )
    assert 100 < len(dataset) < 500
    assert [int(n) for _, n in dataset] == [i for i, j in enumerate(jpegs) if pillow_reads(j)]


def test_one_that_is_stored_already_loads_and_fails_verify():
    """An earlier release wrote this file. Its second JPEG has an unknown marker halfway."""
    dataset = headrace.Dataset(GOLDEN / "broken-jpeg-v1.hr")
    whole = pillows(dataset.stored(0, "image"))
    assert np.array_equal(dataset[1][0][:8], whole[:8])
    (fault,) = headrace.verify(dataset.path)
    assert "sample 1" in fault and "marker" in fault
