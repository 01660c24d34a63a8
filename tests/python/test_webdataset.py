"""Shards against the webdataset package, and those that it would group wrongly."""

import gzip
import random

import numpy as np
import pytest
from cli_support import column, names_in
from test_layouts import PNG, Source, tar


def files_of(keys, **parts):
    return {f"{key}.{suffix}": data for key in keys for suffix, data in parts.items()}


KEYS = [f"k{i}" for i in range(4)]
USUAL = {"png": PNG, "cls": b"1"}

# The shards, and the field of each suffix.
SHARDS = {
    "one stem": (
        [files_of(KEYS, **{"left.png": PNG, "left.json": b"{}", "cls": b"2"})],
        {"left.png": "left", "left.json": "left.json", "cls": "label"},
    ),
    "one suffix": ([files_of(KEYS, txt=b"words")], {"txt": "txt"}),
    "views": ([files_of(KEYS, **{"0.png": PNG, "1.png": PNG})], {"0.png": "0", "1.png": "1"}),
    "odd folders": (
        [
            {"__meta__/a.json": b"{}", "README": b""}
            | files_of(["v1.0/a", ".x/b", "p/__q__/c"], **USUAL)
        ],
        {"png": "image", "cls": "label"},
    ),
    "empty shards": ([{}, files_of(KEYS, **USUAL), {}], {"png": "image", "cls": "label"}),
    "capitals and gzip": (
        [files_of(KEYS, **{"PNG": PNG, "txt.gz": gzip.compress(b"words")})],
        {"png": "image", "txt.gz": "txt"},
    ),
}


@pytest.mark.parametrize("case", SHARDS)
def test_the_samples_are_those_of_the_webdataset_package(case, tmp_path):
    shards, fields = SHARDS[case]
    source = Source(tmp_path)({f"{i}.tar": tar(files) for i, files in enumerate(shards)})
    ours = source.write()
    assert set(ours.fields) == set(fields.values()) and len(ours) >= 3
    webdataset = pytest.importorskip("webdataset")
    paths = sorted(map(str, source.folder.iterdir()))
    theirs = list(webdataset.WebDataset(paths, shardshuffle=False).decode())
    assert names_in(ours) == [sample["__key__"] for sample in theirs]
    for suffix, field in fields.items():
        expected = [sample[suffix] for sample in theirs]
        assert column(ours, field) == [str(each) if each == {} else each for each in expected]


@pytest.mark.parametrize(
    "keys",
    [
        [*map(str, range(9)), "take 2.0 (clean)", "take 2.1"],
        [f"p{i}_jpg.rf.a{i}f" for i in range(9)],
        [f"{name}.{i}" for name in ("cat", "dog") for i in range(5)],
    ],
)
def test_keys_with_dots_of_their_own_are_paired(keys, tmp_path):
    files = {
        f"{k}.{s}": d for i, k in enumerate(keys) for s, d in (("png", PNG), ("cls", b"%d" % i))
    }
    source = Source(tmp_path)({"s.tar": tar(files)}, "s.tar")
    assert source.labelled() == {key: i for i, key in enumerate(keys)}


@pytest.mark.parametrize("seed", range(4))
def test_an_unsorted_tar_is_paired_by_name(seed, tmp_path):
    files = [
        (f"d/{i:03}.{s}", d)
        for s in ("png", "cls")
        for i in range(99)
        for d in [PNG if s == "png" else b"%d" % i]
    ]
    if seed:
        random.Random(seed).shuffle(files)
    packed = tar(dict(files))
    source = Source(tmp_path)({"0.tgz": gzip.compress(packed)} if seed == 3 else {"0.tar": packed})
    assert source.labelled() == {f"d/{i:03}": i for i in range(99)}
    assert "paired by name" in source.said
    assert np.array_equal(column(source({"1.tar": packed}).write(), "label"), [*range(99)] * 2)


def test_a_later_unsorted_shard_names_the_order(tmp_path):
    files = files_of(KEYS, **USUAL)
    unsorted = dict(sorted(files.items(), key=lambda item: item[0][-3:]))
    source = Source(tmp_path)({"0.tar": tar(files), "1.tar": tar(unsorted)})
    assert "tar --sort=name" in source.refusal()
    assert len(source({"1.tar": tar(dict(sorted(files.items())))}).write()) == 8
