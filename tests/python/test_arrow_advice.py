"""Following what a message on Parquet or Arrow files advises gives the right samples."""

import os
import re
import shutil
import zipfile
from unittest import mock

import datasets
import headrace
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from arrow_support import files, needs_libarrow, numbers, photos, save_parquet, table
from bucket import isolated_environment
from cli_support import convert, encoded, fails, noise, save, succeeds
from datasets import Array3D, List, Value
from in_place_support import plain, quietly
from PIL import Image
from test_stores import serving

pytestmark = needs_libarrow

PHOTO = Image.fromarray(noise(6, 8, 3))
BOXES = List(List(Value("float32")))


def rows_of(source, **options):
    return list(quietly(headrace.Dataset, source, **options))


def numbers_of(source, **options):
    return np.ravel(rows_of(source, **options)).tolist()


def beside_photos(count, **columns):
    return table(image=(datasets.Image(), files(*[encoded(PHOTO)] * count)), **columns)


def quoted_pattern(error):
    return re.search(r"as in '(.*)'", str(error.value))[1]


def test_the_pattern_for_one_of_two_series_takes_that_series(tmp_path):
    save_parquet(numbers(0), tmp_path / "train-00000-of-00001.parquet")
    for i in range(2):
        save_parquet(numbers(10 + 3 * i), tmp_path / f"train-0000{i}-of-00002.parquet")
    with pytest.raises(ValueError, match="two series") as error:
        headrace.Dataset(tmp_path)
    assert numbers_of(quoted_pattern(error)) == [0, 1, 2]


def test_the_pattern_for_folders_of_one_dataset_takes_them_all(tmp_path):
    for i, name in enumerate(("2023/01/a.parquet", "2024/01/a.parquet")):
        save_parquet(numbers(3 * i), tmp_path / name)
    with pytest.raises(ValueError, match="several folders") as error:
        headrace.Dataset(tmp_path)
    assert numbers_of(quoted_pattern(error)) == list(range(6))
    assert numbers_of(tmp_path / "2024/01") == [3, 4, 5]


def test_a_config_of_a_card_is_chosen_by_its_folder_or_its_pattern(tmp_path):
    configs = "".join(f"- {{config_name: {n}, data_files: '{n}/*.parquet'}}\n" for n in "ab")
    save(tmp_path, {"README.md": f"---\nconfigs:\n{configs}---\n"})
    for i, name in enumerate("ab"):
        save_parquet(numbers(3 * i), tmp_path / name / "0.parquet")
    with pytest.raises(ValueError, match=r"b \(b/\*\.parquet\).*folder of one, or a pattern"):
        headrace.Dataset(tmp_path)
    assert numbers_of(tmp_path / "b") == numbers_of(tmp_path / "b/*.parquet") == [3, 4, 5]


def test_a_table_with_no_splits_is_taken_whole_without_one(tmp_path):
    save_parquet(numbers(0), tmp_path / "set/a.parquet")
    out = tmp_path / "a.hr"
    assert "Leave --split out" in fails("write", tmp_path / "set", out, "--split", "test")
    assert len(convert(tmp_path / "set", out)) == 3


def test_a_table_saved_without_partitions_has_their_column(tmp_path):
    pq.write_to_dataset(pa.table({"x": [5], "label": [1]}), tmp_path / "a", ["label"])
    with pytest.warns(UserWarning, match="save the table without partitions"):
        headrace.Dataset(tmp_path / "a")
    pq.write_table(pq.read_table(tmp_path / "a"), tmp_path / "b.parquet")
    assert rows_of(tmp_path / "b.parquet") == [(5, 1)]


def test_a_dataset_whose_state_is_damaged_opens_once_it_is_saved_again(tmp_path):
    numbers(0).save_to_disk(tmp_path)
    (tmp_path / "state.json").write_text("{}")
    with pytest.raises(headrace.FormatError, match="Save it again"):
        headrace.Dataset(tmp_path)
    numbers(0).save_to_disk(tmp_path)
    assert numbers_of(tmp_path) == [0, 1, 2]


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (lambda data: data[:-9], "copy it again"),
        (lambda data: data.replace(b'{"info"', b'["info"'), "copy it again"),
        (lambda data: b"PARE" + data[4:-4] + b"PARE", "without encryption"),
    ],
)
def test_a_sound_copy_opens_in_place_of_a_file_that_cannot_be_read(spoil, advice, tmp_path):
    sound, source = tmp_path / "sound", tmp_path / "a.parquet"
    rows = numbers(0).data.table
    with pq.ParquetWriter(sound, rows.schema, store_schema=False) as writer:
        writer.write_table(rows)
        writer.add_key_value_metadata(rows.schema.metadata)
    source.write_bytes(spoil(sound.read_bytes()))
    with pytest.raises(headrace.FormatError, match=advice):
        headrace.Dataset(source)
    shutil.copy(sound, source)
    assert numbers_of(source) == [0, 1, 2]


def test_a_file_that_has_changed_gives_its_new_rows_once_it_is_opened_again(tmp_path):
    source = save_parquet(numbers(0), tmp_path / "a.parquet")
    dataset = headrace.Dataset(source)
    save_parquet(numbers(7, 4), source)
    with pytest.raises(OSError, match="Open the dataset again"):
        dataset[0]
    assert numbers_of(source) == [7, 8, 9, 10]


def test_the_files_that_agree_open_without_the_other(tmp_path):
    for name, rows in (("a", numbers(0)), ("b", numbers(3)), ("c", photos(1))):
        save_parquet(rows, tmp_path / f"{name}.parquet")
    with pytest.raises(headrace.FormatError, match=r"c\.parquet.*Give only files that have"):
        headrace.Dataset(tmp_path)
    assert numbers_of(tmp_path / "{a,b}.parquet") == list(range(6))


def test_two_columns_of_one_name_are_left_out_or_renamed(tmp_path):
    source, out = tmp_path / "a.arrow", tmp_path / "a.hr"

    def write_columns(*names):
        rows = pa.table([[1], [2], [3]], names=list(names))
        with pa.ipc.new_stream(source, rows.schema) as stream:
            stream.write_table(rows)

    write_columns("x", "x", "z")
    assert "--type x=skip" in fails("write", source, out)
    assert np.ravel(list(convert(source, out, "--type", "x=skip"))).tolist() == [3]
    write_columns("x", "y", "z")
    assert rows_of(source) == [(1, 2, 3)]


def test_a_remote_table_of_paths_loads_once_it_is_saved_with_its_files(tmp_path):
    PHOTO.save(tmp_path / "a.png")
    rows = table(image=(datasets.Image(), [str(tmp_path / "a.png")]))
    pq.write_table(rows.data.table, tmp_path / "a.parquet")
    rows.save_to_disk(tmp_path / "saved")
    with (
        serving() as server,
        mock.patch.dict(os.environ, isolated_environment(server.url, tmp_path), clear=True),
    ):
        files_served = {file.name: file for file in tmp_path.rglob("*")}
        server.answer = lambda request: files_served[request.route.lstrip("/")].read_bytes()
        with pytest.raises(headrace.FormatError, match="as save_to_disk"):
            rows_of(f"{server.url}/a.parquet")
        saved = rows_of(f"{server.url}/data-00000-of-00001.arrow")
    assert np.array_equal(np.squeeze(saved), PHOTO)


@pytest.mark.parametrize("mode", [None, "1"])
def test_a_url_or_a_rare_mode_comes_through_the_datasets_package(mode, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.png", encoded(PHOTO))
    url = f"zip://a.png::{tmp_path}/a.zip"
    cells = files(encoded(PHOTO)) if mode else [{"bytes": None, "path": url}]
    (tmp_path / "set").mkdir()
    rows = table(image=(datasets.Image(mode=mode), cells))
    pq.write_table(rows.data.table, tmp_path / "set/train.parquet")
    with pytest.raises(ValueError, match=r"pass datasets\.load_dataset"):
        rows_of(tmp_path / "set")
    loaded = datasets.load_dataset(str(tmp_path / "set"), cache_dir=tmp_path / "cache")
    written = np.squeeze(quietly(headrace.write, loaded, tmp_path / "a.hr")[0])
    assert np.array_equal(written > 0, PHOTO.convert(mode)) if mode else (written == PHOTO).all()


def test_bytes_that_were_taken_for_an_image_can_be_kept(tmp_path):
    source = tmp_path / "a.parquet"
    pq.write_table(pa.table({"x": [encoded(PHOTO)], "n": [1]}), source)
    with pytest.warns(UserWarning, match="the type 'bytes' keeps it"):
        headrace.Dataset(source)
    assert headrace.Dataset(source, types={"x": "bytes"})[0] == (encoded(PHOTO), 1)


def test_values_that_are_no_image_are_stored_as_an_array(tmp_path):
    values = noise(1, 4, 4, 5)
    source = save_parquet(table(x=(Array3D((4, 4, 5), "uint8"), values)), tmp_path / "a.parquet")
    assert "The type 'array'" in fails("write", source, tmp_path / "a.hr", "--type", "x=image")
    assert np.array_equal(np.squeeze(rows_of(source, types={"x": "array"})), values[0])


def test_each_format_that_is_offered_for_boxes_is_followed(tmp_path):
    rows = beside_photos(1, bbox=(BOXES, [[[4, 2, 2, 4]]]))
    source = save_parquet(rows, tmp_path / "a.parquet")
    with pytest.warns(UserWarning, match="'xywh' if it is.*'boxes' if it is.*or 'array'"):
        headrace.Dataset(source)
    for given, role, box in (
        ("xywh", "boxes", [4, 2, 6, 6]),
        ("boxes", "boxes", [4, 2, 2, 4]),
        ("array", "none", [4, 2, 2, 4]),
    ):
        dataset = quietly(headrace.Dataset, source, types={"bbox": given})
        assert (dataset.fields["bbox"].role, dataset[0][1].tolist()) == (role, [box])


def test_a_late_box_that_is_no_corners_is_read_once_it_has_a_type(tmp_path):
    boxes = [[[0, 0, 1, 1]]] * 140
    boxes[2] = [[4, 2, 2, 4]]
    source = save_parquet(beside_photos(140, bbox=(BOXES, boxes)), tmp_path / "a.parquet", group=1)
    with pytest.raises(headrace.FormatError, match="Give it a type"):
        quietly(headrace.Dataset, source)[2]
    typed = quietly(headrace.Dataset, source, types={"bbox": "xywh"})
    assert typed[2][1].tolist() == [[4, 2, 6, 6]]


def test_values_that_are_not_one_for_each_box_are_stored_as_an_array(tmp_path):
    rows = beside_photos(1, boxes=(BOXES, [[[0, 0, 2, 2]]]), x=(List(Value("int64")), [[1, 2]]))
    source, out = save_parquet(rows, tmp_path / "a.parquet"), tmp_path / "a.hr"
    assert "give it the type 'array'" in fails("write", source, out, "--type", "x=per_object")
    succeeds("write", source, out, "--type", "x=array")
    assert plain(headrace.Dataset(out)[0][2]) == plain(np.array([1, 2]))
