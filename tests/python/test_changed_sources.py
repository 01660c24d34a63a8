"""What is edited between epochs shows in the next loop, and a state of other data is refused."""

import json
import shutil
import time
from pathlib import Path

import headrace
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from annotation_support import lay_out_annotated_images
from cli_support import images, save
from headrace import transforms as T
from in_place_support import CROPS, epochs, photo, photo_folder, plain, quietly
from shard_support import tar

GOLDEN = Path(__file__).parents[1] / "golden" / "in-place-v1"


def loader_with_batches_ahead(source, **options):
    """After one epoch. The pause only makes it likely that the next has been read."""
    loader = headrace.Loader(source, 4, output="numpy", prefetch=12, **options)
    list(loader)
    time.sleep(0.2)
    return loader


@pytest.mark.parametrize("copies", [1, 2])
def test_a_loop_shows_the_files_as_they_are_when_it_begins(copies, tmp_path):
    source = [photo_folder(tmp_path / f"photos{i}") for i in range(copies)]
    options = {"transform": CROPS, "shuffle": True}
    loader = loader_with_batches_ahead(source, **options)
    (source[-1] / "cat/3.jpg").write_bytes(photo(99))
    fresh = epochs(source, 4, **options)[len(loader) :]
    assert [plain(batch) for _ in range(3) for batch in loader] == fresh


def test_a_file_that_has_gone_or_come_back_between_epochs_is_noticed(tmp_path):
    folder = photo_folder(tmp_path / "photos")
    loader = loader_with_batches_ahead(folder, transform=CROPS)
    (folder / "cat/0.jpg").rename(tmp_path / "aside.jpg")
    with pytest.raises((OSError, headrace.FormatError), match=r"cat/0\.jpg"):
        list(loader)
    time.sleep(0.2)
    (tmp_path / "aside.jpg").rename(folder / "cat/0.jpg")
    assert len(list(loader)) == 3


def test_batches_made_ahead_are_kept_if_nothing_has_changed(tmp_path):
    calls = []
    count = T.Lambda(lambda image: calls.append(1) or image)
    loader = loader_with_batches_ahead(photo_folder(tmp_path / "a"), transform=[*CROPS, count])
    for _ in range(9):
        list(loader)
    assert len(calls) <= 10 * 12 + 13 * 4


@pytest.mark.parametrize("name", ["rows.npy", "rows.parquet", "rows.tar"])
def test_a_table_that_has_changed_between_epochs_is_an_error_at_once(name, tmp_path):
    def write(value):
        if name == "rows.npy":
            return np.save(tmp_path / name, np.full((8, 2), value))
        if name == "rows.tar":
            files = {f"{i}.{suffix}": b"%d" % value for i in range(8) for suffix in ("cls", "id")}
            return (tmp_path / name).write_bytes(tar(files))
        return pq.write_table(pa.table({"a": [value] * 8}), tmp_path / name)

    write(1)
    loader = loader_with_batches_ahead(quietly(headrace.Dataset, tmp_path / name))
    write(2)
    with pytest.raises(OSError, match="again"):
        next(iter(loader))


def annotated_loader(paths):
    return headrace.Loader(quietly(headrace.Dataset, paths), collate="list", output="numpy")


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize(
    ("source", "file", "old", "new"),
    [
        ("coco", "annotations/instances_train2017.json", "30, 15", "31, 15"),
        ("VOCdevkit", "VOC2012/Annotations/train.xml", ">30<", ">31<"),
        ("table", "table.csv", "0.5", "0.6"),
    ],
)
def test_a_state_is_refused_once_an_annotation_has_changed(
    source, file, old, new, copies, tmp_path
):
    lay_out_annotated_images(tmp_path)
    save(tmp_path / "table", {**images("a.png"), "table.csv": "path,score\na.png,0.5\n"})
    copy = shutil.copytree(tmp_path / source, tmp_path / "copy")
    inner = file if source == "table" else ""
    state = annotated_loader([tmp_path / source / inner] * copies).state_dict()
    text = (copy / file).read_text()
    (copy / file).write_text(text + "\n")
    annotated_loader([copy / inner] * copies).load_state_dict(state)
    (copy / file).write_text(text.replace(old, new))
    with pytest.raises(ValueError, match="another dataset"):
        annotated_loader([copy / inner] * copies).load_state_dict(state)


def test_golden_states_of_annotated_images_still_load(tmp_path):
    """Half of them were saved before states covered annotations. Never write the file again."""
    lay_out_annotated_images(tmp_path)
    cases = list(map(json.loads, (GOLDEN / "annotated-states.jsonl").read_text().splitlines()))
    assert len({case["state"]["state"] for case in cases}) == 6
    for case in cases:
        loader = annotated_loader([tmp_path / path for path in case["paths"]])
        loader.load_state_dict(case["state"])
        assert loader.epoch == 3
