"""Images beside masks, CUB's lists, tables of pixels, and dry runs of large sources."""

import io
import json
import shutil
import tarfile

import numpy as np
import pytest
from cli_support import column, convert, encoded, fails, noise, save, succeeds
from PIL import Image


def picture(number):
    return encoded(np.full((4, 6, 3), number, np.uint8))


def mask(number):
    return encoded(np.full((4, 6), number, np.uint8))


def numbers_in(dataset):
    return [tuple(int(np.ravel(value)[0]) for value in sample) for sample in dataset]


@pytest.mark.parametrize(
    ("image_path", "mask_path"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("Images/a_{}.png", "Labels/a_{}_mask.png"),
        ("img/img_{}.png", "gt/mask_{}.png"),
        ("images/{}_sat.png", "annotations/trimaps/{}-gt.png"),
        ("images/city{}/0.png", "masks/city{}/0.png"),
        ("train/images/{}.png", "train/masks/{}.png"),
        ("images/training/{}.png", "annotations/training/{}.png"),
    ],
)
def test_images_are_paired_with_the_masks_of_their_names(image_path, mask_path, tmp_path):
    files = {image_path.format(n): picture(n) for n in (1, 10, 2, 3)}
    files |= {mask_path.format(n): mask(n) for n in (1, 10, 2, 4)}
    source = save(tmp_path / "set", files)
    said = succeeds("write", source, tmp_path / "said.hr")
    assert "paired by name" in said
    assert f"no mask: {image_path.format(3)}" in said and f"no image: {mask_path.format(4)}" in said
    for form in (source, shutil.make_archive(source, "gztar", tmp_path, "set")):
        dataset = convert(form, tmp_path / "out.hr")
        assert dataset.fields["mask"].role == "mask"
        assert sorted(numbers_in(dataset)) == [(1, 1), (2, 2), (10, 10)]


def test_splits_within_images_and_masks_stay_apart(tmp_path):
    files = {"images/test/0.png": picture(3)}
    for number, split in ((1, "train"), (2, "val")):
        files |= {f"images/{split}/0.png": picture(number), f"masks/{split}/0.png": mask(number)}
    source = save(tmp_path / "set", files)
    assert numbers_in(convert(source, tmp_path / "out.hr")) == [(1, 1)]
    assert numbers_in(convert(source, tmp_path / "out.hr", "--split", "val")) == [(2, 2)]
    assert "has no masks" in fails("write", source, tmp_path / "test.hr", "--split", "test")


@pytest.mark.parametrize("masks", [["1_mask.png", "1_gt.png"], ["other.png"]])
def test_masks_that_cannot_be_paired_for_sure_are_refused(masks, tmp_path):
    files = {"images/1.png": picture(1)} | {f"masks/{name}": mask(1) for name in masks}
    assert "give a table" in fails("write", save(tmp_path / "set", files), tmp_path / "out.hr")


def test_cub_keeps_its_splits(tmp_path):
    paths = ["001.Auk/a.jpg", "001.Auk/b.jpg", "002.Tern/c.jpg", "003.Wren/d e.jpg"]
    files = {f"images/{path}": picture(i) for i, path in enumerate(paths)}
    files["images.txt"] = "".join(f"{i + 1} {path}\r\n" for i, path in enumerate(paths))
    files["train_test_split.txt"] = "4 0\n1 1\n2 0\n3 1\n"
    source = save(tmp_path / "all/CUB_200_2011", files)
    save(tmp_path / "all", {"attributes.txt": "1 has_bill\n"})
    for form in (source, shutil.make_archive(tmp_path / "cub", "gztar", tmp_path / "all")):
        assert numbers_in(convert(form, tmp_path / "out.hr")) == [(0, 0), (2, 1)]
        assert numbers_in(convert(form, tmp_path / "out.hr", "--split", "test")) == [(1, 0), (3, 2)]
    for part in ("images", "images/", "images.txt"):
        assert "were merged" in succeeds("write", f"{source}/{part}", tmp_path / "o.hr", "--force")


@pytest.mark.parametrize("name", [lambda i: f"pixel{i}", lambda i: f"{i // 5 + 1}x{i % 5 + 1}"])
def test_a_table_of_pixels_gives_images(name, tmp_path):
    pixels = noise(3, 25)
    rows = [["label", *map(name, range(25))], *([7 - i, *row] for i, row in enumerate(pixels))]
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    dataset = convert(save(tmp_path, {"train.csv": text}) / "train.csv", tmp_path / "out.hr")
    assert np.array_equal([image for image, _ in dataset], pixels.reshape(3, 5, 5, 1))
    assert column(dataset, "label") == [7, 6, 5]
    save(tmp_path, {"bad.csv": text + "1" + ",256" * 25})
    assert f"line 5: column '{name(0)}'" in fails("write", tmp_path / "bad.csv", tmp_path / "b.hr")


def dry_run(source, *options):
    return json.loads(succeeds("write", source, "absent.hr", "--dry-run", "--json", *options))


def test_a_dry_run_reads_the_start_of_a_table_and_the_rest_only_if_it_must(tmp_path):
    rows = "path,split,caption\n" + f"a.png,train,{'words ' * 1000}\n" * 800 + "a.png,val,late\n"
    source = save(tmp_path, {"all.csv": rows, "a.png": picture(1)}) / "all.csv"
    start = dry_run(source)
    assert start["samples"] is None and "only the start" in start["notes"][-1]
    assert [field["name"] for field in start["fields"]] == ["path", "caption"]
    assert dry_run(source, "--split", "val")["samples"] == 1


def test_a_dry_run_reads_only_the_start_of_a_compressed_tar(tmp_path):
    with tarfile.open(tmp_path / "set.tgz", "w:gz", compresslevel=1) as archive:
        for i in range(1300):
            member = tarfile.TarInfo(f"{'ab'[i % 2]}/{i}.png")
            member.size = 70_000
            archive.addfile(member, io.BytesIO(picture(1).ljust(member.size, b"\0")))
    whole = (tmp_path / "set.tgz").read_bytes()
    (tmp_path / "set.tgz").write_bytes(whole[:-3000])  # To read on to here would be an error.
    run = dry_run(tmp_path / "set.tgz")
    assert run["samples"] is None and run["fields"][1]["classes"] == ["a", "b"]


def test_classes_that_differ_only_by_a_stray_mark_are_pointed_out(tmp_path):
    save(tmp_path, {"t.csv": "path,label\na.png,cat\na.png,Cat.\n", "a.png": picture(1)})
    assert "both 'Cat.' and 'cat'" in succeeds("write", tmp_path / "t.csv", tmp_path / "out.hr")


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_deep_image_is_turned_and_shrunk_with_its_mask_and_boxes(orientation, tmp_path):
    values = noise(12, 16).astype(np.uint16) * 100 + 9000
    classes = np.zeros((12, 16), np.uint16)
    classes[2:6, 4:14] = 700
    exif = Image.Exif()
    exif[274] = orientation
    files = {"d.png": encoded(values, exif=exif), "m.png": encoded(classes)}
    save(tmp_path, files | {"t.csv": 'image,mask,boxes\nd.png,m.png,"[[4,2,14,6]]"\n'})
    options = ("--depth", "keep", "--max-side", "8", "--exif", "apply")
    image, stored_mask, boxes = convert(tmp_path / "t.csv", tmp_path / "out.hr", *options)[0]

    turns = {1: 0, 3: 2, 6: -1}[orientation]
    upright = Image.fromarray(np.rot90(values, turns).astype(np.float32))
    expected = np.asarray(upright.resize((upright.width // 2, upright.height // 2), Image.BICUBIC))
    assert image.dtype == np.uint16 and np.abs(image[0] - expected).max() < 0.51
    assert np.array_equal(stored_mask, np.rot90(classes[::2, ::2], turns))
    rows, columns = np.nonzero(stored_mask)
    assert boxes.tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
