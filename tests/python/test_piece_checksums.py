"""The section `pieces`, which finds a flipped bit in a dense value."""

import ctypes
import ctypes.util
import struct

import headrace
import numpy as np
import pytest

COUNT = 300
STRIDES = [1200, None, 100, 8, None]  # None stands for a column of cells. The names come last.


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Three groups."""
    rng = np.random.default_rng(0)
    samples = (
        {
            "image": rng.integers(0, 256, (20, 20, 3), np.uint8),
            "bulk": bytes(30_000),
            "points": rng.random(25, np.float32),
            "label": 1_000_000 + i,
        }
        for i in range(COUNT)
    )
    return headrace.write(samples, tmp_path_factory.mktemp("pieces") / "a.hr").path


def sections_of(data):
    (count,) = struct.unpack_from("<Q", data, len(data) - 32)
    entries = struct.iter_unpack("<16s4Q", data[-64 - 48 * count : -64])
    return {name.rstrip(b"\0").decode(): (flags, at, size) for name, flags, at, size, _ in entries}


def test_the_section_is_as_the_format_page_says(path):
    library = ctypes.util.find_library("xxhash")
    if library is None:
        pytest.skip("needs libxxhash")
    xxh3 = ctypes.CDLL(library).XXH3_64bits_withSeed
    xxh3.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
    xxh3.restype = ctypes.c_uint64

    data = path.read_bytes()
    sections = sections_of(data)
    _, at, size = sections["groups"]
    groups = list(struct.iter_unpack("<6Q", data[at : at + size]))
    assert len(groups) == 3
    piece_rows = [1, None, 16, 128, None]
    weights = [1024 // rows if rows else 0 for rows in piece_rows]
    columns = len(STRIDES)
    expected = [0] * (COUNT * sum(weights) // 1024 + len(groups) * columns)
    for number, (first, rows, offset, *_) in enumerate(groups):
        for c, stride in enumerate(STRIDES):
            if stride is None:
                continue
            before = sum(each or 24 for each in STRIDES[:c])
            start = offset + (rows * before + 63) // 64 * 64 + 64 * c
            values = data[start : start + rows * stride]
            slot = (first * sum(weights) + rows * sum(weights[:c])) // 1024 + number * columns + c
            for row in range(0, rows, piece_rows[c]):
                piece = values[row * stride : (row + piece_rows[c]) * stride]
                expected[slot] = xxh3(piece, len(piece), slot)
                slot += 1

    flags, at, size = sections["pieces"]
    assert flags == 0
    assert np.frombuffer(data[at : at + size], "<u8").tolist() == expected


def test_a_flipped_label_is_named_by_every_reader(path, tmp_path):
    data = bytearray(path.read_bytes())
    data[data.index(struct.pack("<q", 1_000_130))] ^= 1
    bad = tmp_path / "bad.hr"
    bad.write_bytes(data)
    message = "field 'label' of samples 128 to 133 fails the checksum"
    for read in (
        lambda: headrace.Dataset(bad)[130],
        lambda: headrace.count_labels(bad),
        lambda: list(headrace.Loader(bad, 50, output="numpy")),
    ):
        with pytest.raises(headrace.FormatError, match=message):
            read()
    [fault] = headrace.verify(bad)
    assert message in fault
    assert headrace.Dataset(bad)[134][3] == 1_000_134


def test_verify_covers_the_section(path, tmp_path):
    data = bytearray(path.read_bytes())
    _, at, size = sections_of(data)["pieces"]
    data[at + size - 1] ^= 1  # A spare slot, which no reader looks at.
    (tmp_path / "bad.hr").write_bytes(data)
    [fault] = headrace.verify(tmp_path / "bad.hr")
    assert "the section 'pieces'" in fault
