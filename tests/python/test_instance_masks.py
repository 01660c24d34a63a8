"""Instance masks in the file. The C++ tests have their damaged bytes, and their edits."""

import json
from pathlib import Path

import headrace
import numpy as np
import pytest
from cli_support import noise
from headrace import transforms as T

GOLDEN = Path(__file__).parents[1] / "golden" / "instance-masks-v1.hr"


def golden_masks():
    y, x = np.ogrid[:20, :150]
    return np.array([(x * x + 3 * y) % 50 < 20, (y > 2) & (y < 9) & (x >= 0), x + y < 0], np.uint8)


def test_the_first_version_still_loads():
    dataset = headrace.Dataset(GOLDEN)
    assert (dataset.fields["masks"].role, dataset.classes) == ("instance_masks", ["N/A", "a"])
    assert headrace.verify(dataset) == []
    assert np.array_equal(dataset[0][3], golden_masks())
    assert (dataset[1][3].shape, dataset[1][3].dtype) == ((0, 20, 150), np.uint8)


@pytest.mark.parametrize("ops", [[], [T.RandomHorizontalFlip(1)]])
def test_a_loader_gives_them_as_pixels(ops):
    options = {"collate": "list", "as_dict": True, "output": "numpy"}
    (batch,) = headrace.Loader(GOLDEN, 2, transform=ops, **options)
    assert np.array_equal(batch["masks"][0], golden_masks()[..., :: -1 if ops else 1])
    assert batch["masks"][1].shape == (0, 20, 150)


def write_masks(masks, path, **options):
    image = np.zeros((*masks.shape[1:], 3), np.uint8)
    samples = [
        {"image": image, "masks": own, "boxes": [[0, 0, 1, 1]] * len(own)}
        for own in (masks, masks[:1])
    ]
    return headrace.write(samples, path, encoding="png", **options)


def test_an_array_is_stored_as_runs_and_shrinks_as_plain_masks_do(tmp_path):
    masks = np.zeros((30, 200, 300), np.uint8)
    for i, mask in enumerate(masks):
        mask[i : 5 * i, 2 * i : 9 * i] = 1
    dataset = write_masks(masks, tmp_path / "a.hr")
    assert np.array_equal(dataset[0][1], masks)
    assert (tmp_path / "a.hr").stat().st_size < masks.size / 100

    plain = [{"image": noise(200, 300, 3), "mask": mask} for mask in masks]
    plain = headrace.write(plain, tmp_path / "plain.hr", max_side=77)
    small = write_masks(masks, tmp_path / "small.hr", max_side=77)
    assert np.array_equal(small[0][1], [mask.squeeze() for _, mask in plain])


def test_extract_gives_them_back_for_a_new_file(tmp_path):
    headrace.extract(GOLDEN, tmp_path / "out")
    row = json.loads((tmp_path / "out/manifest.jsonl").read_text().splitlines()[0])
    assert np.array_equal(np.load(tmp_path / "out" / row["masks"]), golden_masks())
    assert row["labels"] == [1, 1, 1]
    again = headrace.write(
        tmp_path / "out",
        tmp_path / "a.hr",
        classes_from=tmp_path / "out/classes.txt",
    )
    golden = headrace.Dataset(GOLDEN)
    assert again.classes == golden.classes
    for new, old in zip(again, golden, strict=True):
        assert all(map(np.array_equal, new, old))


def test_damage_is_named_by_verify_and_refused_by_readers(tmp_path):
    data = bytearray(GOLDEN.read_bytes())
    data[data.index(bytes([1, 3, 20, 150, 1])) + 1] = 100
    (tmp_path / "a.hr").write_bytes(data)
    (fault,) = headrace.verify(tmp_path / "a.hr")
    assert "sample 0 (0.png), field 'masks'" in fault
    with pytest.raises(headrace.FormatError):
        headrace.Dataset(tmp_path / "a.hr")[0]
