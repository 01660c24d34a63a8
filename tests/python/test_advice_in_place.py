"""Advice about a source in place names what its caller can pass, and following it works."""

import re

import headrace
import pytest
from cli_support import fails, images, save, succeeds
from in_place_support import epochs, photo, quietly


def followed(advice, path):
    (keyword,) = re.findall(r"Dataset\(\.\.\., (.*?)\)", str(advice))
    assert "--" not in str(advice)
    return quietly(eval, f"headrace.Dataset({str(path)!r}, {keyword})", {"headrace": headrace})


def test_an_error_at_the_opening_names_a_keyword_in_python_and_a_flag_in_the_command(tmp_path):
    folder = save(tmp_path / "a", images("input/1.png", "target/2.png"))
    with pytest.raises(ValueError) as refusal:
        headrace.Loader(folder)
    assert followed(refusal.value, folder).classes == ["input", "target"]
    assert "--labels folder" in fails("info", folder)


def test_a_note_names_a_keyword(tmp_path):
    folder = save(tmp_path / "a", images("cat/1.png", "images/2.png"))
    with pytest.warns(UserWarning) as notes:
        headrace.Dataset(folder)
    assert list(followed(notes[0].message, folder).fields) == ["image"]


def test_the_error_of_a_sample_names_a_keyword(tmp_path):
    files = {**images("a.png"), "t.csv": "path,my score\na.png,1.5\na.png,\n"}
    table = save(tmp_path / "a", files) / "t.csv"
    with pytest.raises(headrace.FormatError) as fault:
        quietly(epochs, table)
    assert list(followed(fault.value, table).fields) == ["path"]
    assert "--type my score=skip" in succeeds("index", table)


def test_a_flag_without_a_value_and_a_path_like_a_flag(tmp_path):
    folder = save(tmp_path / "a--split", images("cat/1.png", "dog/2.png"))
    with pytest.raises(ValueError, match=r"a--split has no split 'val'. Leave Dataset's split out"):
        headrace.Dataset(folder, split="val")


def test_extract_and_bench_take_the_options_of_a_source(tmp_path):
    """The bench checks each loader's batches, so its rival must have opened the same split."""
    names = [f"{split}/a/{i}.jpg" for split in ("train", "val") for i in range(3)]
    folder = save(tmp_path / "a", {name: photo(i) for i, name in enumerate(names)})
    succeeds("extract", folder, tmp_path / "out", "--split", "val")
    assert (tmp_path / "out/a/0.jpg").read_bytes() == photo(3)
    rival = "python -m headrace._bench_worker headrace"
    quick = ["--workload", "validation", "--passes", 1, "--seconds", 0.01, "--batch-size", 3]
    said = succeeds("bench", folder, "--split", "val", "--no-baselines", "--rival", rival, *quick)
    assert re.search(r"Headrace through Python +\d", said)
