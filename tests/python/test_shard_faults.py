"""Archives and tables that are damaged, replaced or easily misread, on a disk and behind a URL."""

import gzip
import io
import os
import tarfile
import warnings
import zipfile
from unittest import mock

import headrace
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from bucket import isolated_environment
from cli_support import column, convert, fails, run, save
from in_place_support import assert_is_its_converted_file, photo, quietly
from shard_support import in_classes, labelled, of_one_class, shuffled, tar, zipped
from test_stores import serving


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture(autouse=True)
def url(data, tmp_path):
    """Serves `data`. Every file has the same date, and none an ETag."""

    def answer(request):
        file = data / request.route[1:]
        if file.is_dir():
            return b"<html>An index</html>"
        if not file.exists():
            return 404, {}, ""
        status, headers, body = request.range_of(file.read_bytes())
        return status, headers | {"Last-Modified": "Sun, 09 Sep 2001 01:46:40 GMT"}, body

    with (
        serving() as server,
        mock.patch.dict(os.environ, isolated_environment(server.url, tmp_path), clear=True),
    ):
        server.answer = answer
        yield server.url


def labels(source, **options):
    return column(quietly(headrace.Dataset, source, **options), "label")


def notes_of(source, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        headrace.Dataset(source, **options)
    return [str(warning.message) for warning in caught]


def of_classes(names):
    return {f"{name}/0.jpg": photo(ord(name)) for name in names}


def test_a_split_whose_classes_cannot_be_compared_says_so(data, url):
    train, val = tar(of_classes("abc")), tar(of_classes("bc"))
    save(data, {"train.tar": train, "val.tar": val, "val/a.tar": val, "val/train.tar": train})
    save(data, {f"p/{split}-{i}.tar": val for split in ("train", "val") for i in (0, 1)})
    remote = [f"{url}/{name}" for name in ("val.tar", "val/a.tar", "p/val-{0,1}.tar")]
    for source in (*remote, data / "p/val-{0,1}.tar"):
        (note,) = notes_of(source)
        assert "not compared" in note
        assert "classes_from" in note
    assert notes_of(f"{url}/train.tar") == notes_of(f"{url}/val/train.tar") == []
    assert notes_of(f"{url}/val.tar", classes_from=f"{url}/train.tar") == []
    assert labels(f"{url}/val.tar", classes_from=f"{url}/train.tar") == [1, 2]
    assert labels(f"{url}/{{train,val}}.tar", split="val") == [1, 2]


WHOLE = tar(labelled(0, 40))


def offset_of(member):
    with tarfile.open(fileobj=io.BytesIO(WHOLE)) as archive:
        return archive.getmembers()[member].offset


@pytest.mark.parametrize("hole", [512, 4096, 200_000 // 512 * 512, None])
def test_members_after_an_end_mark_are_an_error(hole, data, url, tmp_path):
    at = offset_of(10)
    broken = WHOLE[:at] + bytes(hole) + WHOLE[at + 512 :] if hole else WHOLE + WHOLE
    save(data, {"0.tar": broken, "0.tgz": gzip.compress(broken)})
    for source in (data / "0.tar", f"{url}/0.tar"):
        with pytest.raises(headrace.FormatError, match=r"0\.tar: zeros end.*--ignore-zeros"):
            headrace.Dataset(source)
    for source in (data / "0.tar", data / "0.tgz", f"{url}/0.tar"):
        assert "more members follow" in fails("write", source, tmp_path / "a.hr", "--force")


def test_a_tar_that_is_half_zeros_is_refused_in_place_and_written_with_a_warning(data, url):
    save(data, {"0.tar": WHOLE[: offset_of(10)].ljust(102_400, b"\0")})
    for source in (data / "0.tar", f"{url}/0.tar"):
        with pytest.raises(headrace.FormatError, match=r"after 004\.cls.*copy it again"):
            headrace.Dataset(source)
        done = run("write", source, data / "a.hr", "--force")
        assert done.returncode == 0
        assert done.stderr.count("members may be missing") == 1


@pytest.mark.parametrize("record_bytes", [512, 10_240, 1 << 20])
def test_the_padding_of_a_record_is_no_fault(record_bytes, data):
    members = WHOLE[: offset_of(10)] + bytes(1024)
    save(data, {"0.tar": members + bytes(-len(members) % record_bytes)})
    assert labels(data / "0.tar") == list(range(5))


def test_a_new_footer_tells_a_parquet_file_from_one_of_its_size_and_date(data, url):
    data.mkdir()
    sizes = set()
    for label in (1, 2):
        table = pa.table({"label": [label] * 20})
        pq.write_table(table, data / "a.parquet", row_group_size=5, compression="none")
        sizes.add((data / "a.parquet").stat().st_size)
        assert labels(f"{url}/a.parquet") == [label] * 20
    assert len(sizes) == 1


def test_a_pattern_names_its_empty_or_missing_shard(data):
    save(data, {"s-0.tar": tar(labelled(0, 3)), "s-1.tar": b""})
    (note,) = notes_of(data / "s-{0..1}.tar")
    assert "no bytes" in note
    assert note.endswith("s-1.tar")
    with pytest.raises(FileNotFoundError, match=r"s-2\.tar"):
        headrace.Dataset(data / "s-{0,2}.tar")


ZIPS = {
    "one shard": lambda: {"a.zip": labelled(0, 6)},
    "one unsorted shard": lambda: {"a.zip": shuffled(labelled(0, 6))},
    "shards": lambda: {f"s-{i}.zip": labelled(4 * i, 4) for i in (0, 1)},
    "pieces of class folders": lambda: {"0.zip": in_classes(0, 2), "1.zip": in_classes(2, 6)},
    "one for each class": lambda: {"cat.zip": of_one_class(0, 3), "owl.zip": of_one_class(3, 3)},
}


@pytest.mark.parametrize("layout", ZIPS)
def test_zips_give_what_the_same_tars_do(layout, data, url, tmp_path):
    archives = ZIPS[layout]()
    for name, files in archives.items():
        save(data, {name: zipped(files), name.replace(".zip", ".tar"): tar(files)})
        save(data / "deflated", {name: zipped(files, zipfile.ZIP_DEFLATED)})
    expected = quietly(headrace.Dataset, data / "*.tar")
    names = ",".join(archives)
    for dataset in (
        assert_is_its_converted_file(
            data / "*.zip", tmp_path / "a.hr", {"transform": [headrace.transforms.Resize((8, 8))]}
        ),
        quietly(headrace.Dataset, f"{url}/{{{names}}}" if "," in names else f"{url}/{names}"),
        convert(data / "deflated" / "*.zip", tmp_path / "b.hr"),
    ):
        assert dataset.classes == expected.classes
        assert column(dataset, "label") == column(expected, "label")


def test_a_list_of_zips_with_other_classes_names_a_cure_that_works(data):
    save(data, {"0.zip": zipped(of_classes("ab")), "1.zip": zipped(of_classes("bc"))})
    save(data, {"classes.txt": b"a\nb\nc\n"})
    zips = [data / "0.zip", data / "1.zip"]
    with pytest.raises(headrace.FormatError, match="classes_from with a file that lists all"):
        headrace.Dataset(zips)
    assert labels(zips, classes_from=data / "classes.txt") == [0, 1, 1, 2]


@pytest.mark.parametrize("path", ["s/*.tar", "s/", "absent/", "s/*.hr", "s/*.parquet"])
def test_plain_http_says_that_it_cannot_list(path, data, url):
    save(data, {"s/0.tar": WHOLE})
    with pytest.raises(FileNotFoundError, match=r"cannot list.*braces"):
        headrace.Dataset(f"{url}/{path}")
