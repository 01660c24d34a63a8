"""Many files read as one."""

import os
import pickle
import re

import headrace
import numpy as np
import pytest

CUTS = [0, 1, 9, 10, 20, 21, 40, 55, 70, 71, 90, 103]


@pytest.fixture
def parts(pixels, tmp_path):
    """The numbered dataset in 11 files, whose names sort differently as text and as numbers."""
    (tmp_path / "parts").mkdir()
    files = [tmp_path / "parts" / f"part-{i}.hr" for i in range(len(CUTS) - 1)]
    for file, first, last in zip(files, CUTS, CUTS[1:], strict=False):
        headrace.write(zip(pixels[first:last], range(first, last), strict=True), file)
    return files


def epoch(dataset):
    batches = list(headrace.Loader(dataset, 16, shuffle=True, seed=3, output="numpy"))
    return [np.concatenate(column) for column in zip(*batches, strict=True)]


def test_a_list_a_folder_and_patterns_all_equal_the_one_file(parts, numbered):
    folder = parts[0].parent
    (folder / "part-11.hr.partial").write_bytes(b"still being written")
    (folder / "._part-0.hr").write_bytes(b"litter")
    whole = headrace.Dataset(numbered)
    for path in (parts, folder, folder / "*.hr", folder / "part-{0..10}.hr"):
        dataset = headrace.Dataset(path)
        assert dataset.files == parts
        assert [label for _, label in dataset] == list(range(103))
        assert dataset.fields["image"].mean == pytest.approx(whole.fields["image"].mean)
        assert dataset.fields["image"].std == pytest.approx(whole.fields["image"].std)
        for ours, expected in zip(epoch(path), epoch(numbered), strict=True):
            np.testing.assert_array_equal(ours, expected)


def test_adding_a_file_appends_and_leaves_an_open_dataset_as_it_was(parts, pixels):
    before = headrace.Dataset(parts[0].parent)
    headrace.write([(pixels[0], 103)], parts[0].with_name("part-11.hr"))
    assert [label for _, label in headrace.Dataset(parts[0].parent)] == list(range(104))
    assert len(pickle.loads(pickle.dumps(before))) == 103


def test_files_that_disagree_are_named(pixels, tmp_path):
    for name, image, classes in [
        ("a", pixels[0], "xy"),
        ("b", pixels[0], "yx"),
        ("c", pixels[0, :5], "xy"),
    ]:
        headrace.write([(image, 1)], tmp_path / f"{name}.hr", classes=list(classes))
    with pytest.raises(headrace.FormatError, match=r"b\.hr .*a\.hr.*--classes-from"):
        headrace.Dataset(tmp_path / "{a,b}.hr")
    with pytest.raises(headrace.FormatError, match=re.escape("[5, 24, 3]")):
        headrace.Dataset(tmp_path / "{a,c}.hr")
    for missing in ("{a,d}.hr", "z*.hr"):
        with pytest.raises(FileNotFoundError):
            headrace.Dataset(tmp_path / missing)
    with pytest.raises(ValueError, match="empty"):
        headrace.Dataset([])


def test_there_may_be_more_files_than_descriptors(parts, tmp_path, run_python):
    for i in range(3000):
        os.link(parts[1], tmp_path / f"{i}.hr")
    code = """
        import resource, sys, headrace
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        loader = headrace.Loader(sys.argv[1], 500, shuffle=True, output="numpy")
        print(sum(int(labels.sum()) for _, labels in loader))
    """
    assert run_python(code, tmp_path) == str(3000 * sum(range(1, 9)))
