"""Seeded batches never change. golden/digests-v1.jsonl has a digest of two epochs for each of many
pipelines and orders, as the first release made them. Never write that file again.
"""

import json
import zlib
from pathlib import Path

import headrace
import numpy as np
import pytest
from headrace import transforms as T

DIGESTS = Path(__file__).parents[1] / "golden" / "digests-v1.jsonl"
CLASSES = ["a", "b", "c"]


def pattern(i, height, width, channels=3):
    y, x, c = np.ogrid[:height, :width, :channels]
    return ((y * y * (c + 1) // 7 + x * (3 + 2 * c) + x * y // 9 + 29 * i) % 256).astype(np.uint8)


def annotated(i):
    height, width = 40 + 3 * i, 64 - 2 * i
    rows = range(1 + i % 3)
    return {
        "image": pattern(i, height, width),
        "mask": pattern(i + 1, height, width)[..., 0] // 64,
        "boxes": np.array([[2 + 9 * k, 3 + i, 12 + 9 * k, 20 + i] for k in rows], np.float32),
        "keypoints": np.array([[[5 + 11 * k, 4 + 2 * i, 2]] for k in rows], np.float32),
        "labels": np.array(list(rows)),
    }


def tabular(i):
    return {
        "text": "word " * (i % 7),
        "tokens": np.arange(1 + i * 5 % 13, dtype=np.int16),
        "vector": np.arange(4, dtype=np.float32) / 3 + i,
        "label": i % 3,
    }


def write_datasets(folder):
    def write(name, samples, **options):
        return headrace.write(samples, folder / f"{name}.hr", **options).path

    small = [(pattern(i, 32, 36), i % 3) for i in range(11)]
    grey = [(pattern(i, 28, 28, 1), i % 3) for i in range(11)]
    mixed = [(pattern(i, 48 + 9 * i, 140 - 7 * i), i % 3) for i in range(7)]
    large = [(pattern(i, 6, 8), i * i % 3, bytes(300_000 + 999 * (i % 9))) for i in range(75)]
    roles = {"mask": "mask", "boxes": "boxes", "keypoints": "keypoints"}
    return {
        "dense": write("dense", small, classes=CLASSES),
        "grey": write("grey", grey, classes=CLASSES),
        "jpeg": write("jpeg", mixed, classes=CLASSES, encoding="jpeg"),
        "unindexed": write("unindexed", mixed, classes=CLASSES, encoding="jpeg", seek_index=False),
        "png": write("png", mixed, classes=CLASSES, encoding="png"),
        "lz4": write("lz4", mixed, classes=CLASSES, encoding="lz4"),
        "annotated": write("annotated", [annotated(i) for i in range(7)], types=roles),
        "tabular": write("tabular", [tabular(i) for i in range(23)], classes=CLASSES),
        "groups": [
            write("first", large[:55], classes=CLASSES, names=["image", "label", "filler"]),
            write("second", large[55:], classes=CLASSES, names=["image", "label", "filler"]),
        ],
    }


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    return write_datasets(tmp_path_factory.mktemp("digests"))


def add_to_digest(value, digest, rounds):
    if isinstance(value, np.ndarray):
        if rounds and value.dtype.kind == "f":
            value = np.rint(value.astype(np.float64) * 64).astype(np.int32)
        return zlib.crc32(f"{value.dtype}{value.shape}".encode() + value.tobytes(), digest)
    if isinstance(value, str):
        return zlib.crc32(value.encode() + b"\n", digest)
    for item in value:
        digest = add_to_digest(item, digest, rounds)
    return digest


def digest_of(case, datasets, threads):
    loader = headrace.Loader(
        datasets[case["dataset"]],
        transform=eval(case["ops"], {**vars(T), "np": np}),
        threads=threads,
        with_index=True,
        output="numpy",
        **case["options"],
    )
    # The last bit of a blend or of noise comes from the system's mathematics library.
    rounds = "Mix" in case["ops"] or "'random'" in case["ops"]
    return add_to_digest([*loader, *loader], 0, rounds)


# In these two, the first release let CutMix paste from a sample that has `padding_label`, so a real
# sample's label did not add up to 1.
CORRECTED = {3003987885: 3631785762, 2696246739: 586818836}


@pytest.mark.parametrize("share", range(4))
def test_batches_are_those_of_the_first_release(datasets, share):
    cases = [json.loads(line) for line in DIGESTS.read_text().splitlines()][share::4]
    assert len(cases) > 100
    for case in cases:
        case["digest"] = CORRECTED.get(case["digest"], case["digest"])
    changed = [case for case in cases if digest_of(case, datasets, 1 + share) != case["digest"]]
    assert changed == []
