"""Annotations in the less usual ways that people write them follow a flip, or the writer warns."""

import json
import warnings

import datasets
import headrace
import numpy as np
import pytest
import torch
from cli_support import encoded, noise, save
from headrace import transforms as T
from PIL import Image
from torchvision import tv_tensors

SIZE = (24, 32)
BOX = [4, 6, 12, 18]
FLIPPED_BOX = [20, 6, 28, 18]
MASK = np.zeros(SIZE, np.uint8)
MASK[6:18, 4:12] = 1
PHOTO = noise(*SIZE, 3)
FLOATS = torch.from_numpy(PHOTO).permute(2, 0, 1) / 255


@pytest.fixture
def flipped(tmp_path):
    """The first sample, by name. The write's warnings are in its `said`, beside its `dataset`."""

    def run(source, ops=None, **options):
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            run.dataset = headrace.write(source, tmp_path / "a.hr", overwrite=True, **options)
        run.said = " ".join(str(each.message) for each in said)
        ops = ops or [T.RandomHorizontalFlip(1)]
        batch = next(iter(headrace.Loader(run.dataset, 1, transform=ops, as_dict=True)))
        return {
            name: np.asarray((item.values if isinstance(item, headrace.Padded) else item)[0])
            for name, item in batch.items()
        }

    return run


def is_flipped(got, stored):
    return np.array_equal(got.squeeze(), np.asarray(stored).squeeze()[..., ::-1])


@pytest.mark.parametrize(
    "image",
    [
        tv_tensors.Image(FLOATS),
        FLOATS,
        np.stack([PHOTO[..., 0]] * 4),
        Image.fromarray(PHOTO[..., 0].astype(np.uint16) * 200),
    ],
)
def test_an_image_that_is_an_array_keeps_its_annotations(image, flipped):
    for mask in (MASK, tv_tensors.Mask(MASK), Image.fromarray(MASK), MASK.astype(np.int64)):
        got = flipped([{"mask": mask, "image": image, "boxes": [BOX], "labels": [1]}])
        assert is_flipped(got["image"], image) and is_flipped(got["mask"], MASK)
        assert got["boxes"].tolist() == [FLIPPED_BOX] and not flipped.said
        assert flipped.dataset.fields["boxes"].belongs_to == "image"
    for mask in (MASK, tv_tensors.Mask(MASK), tv_tensors.Mask(MASK).long()):
        first, second = flipped([(image, mask)]).values()
        assert is_flipped(first, image) and is_flipped(second, MASK)
    got = flipped([(image, {"bbox": [[4, 6, 8, 12]], "area": [96], "masks": MASK[None]})])
    assert got["bbox"].tolist() == [[20, 6, 8, 12]] and is_flipped(got["masks"], MASK)


def test_two_images_of_floats_are_paired(flipped):
    first, second = flipped([(tv_tensors.Image(FLOATS), tv_tensors.Image(1 - FLOATS))]).values()
    assert is_flipped(first, FLOATS) and is_flipped(second, 1 - FLOATS)


def test_floats_with_their_bands_last_get_advice_that_works(flipped):
    samples = [{"image": PHOTO / np.float32(255), "boxes": [BOX]}]
    with pytest.raises(ValueError, match="bands, height, width"):
        flipped(samples)
    assert "the type 'image', with depth='keep'" in flipped.said
    got = flipped(samples, types={"image": "image"}, depth="keep")
    assert is_flipped(got["image"], FLOATS) and got["boxes"].tolist() == [FLIPPED_BOX]


@pytest.mark.parametrize("name", ["", "gt", "sem_seg", "gt_semantic_seg", "trimap"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_a_map_of_classes_follows(name, dtype, flipped):
    mask = MASK.astype(dtype)
    _, got = flipped([{"image": PHOTO, name: mask} if name else (PHOTO, mask)]).values()
    assert is_flipped(got, MASK) and got.dtype == dtype and not flipped.said


@pytest.mark.parametrize(
    ("image", "mask", "name"),
    [
        (PHOTO, Image.fromarray(MASK), "image1"),
        (PHOTO, MASK.astype(np.float32), "data"),
        (encoded(PHOTO), encoded(MASK), "image1"),
    ],
)
def test_what_may_be_a_mask_gets_advice_that_works(image, mask, name, flipped):
    flipped([(image, mask)])
    assert f"'{name}' looks like a mask" in flipped.said
    got = flipped([(image, mask)], types={name: "mask"})
    assert is_flipped(got[name], MASK) and not flipped.said


def test_a_grey_picture_after_floats_does_not_take_their_ops(flipped):
    samples = [(FLOATS, Image.fromarray(MASK))]
    with pytest.raises(ValueError, match="would move this grey image"):
        flipped(samples)
    assert "'image' looks like a mask" in flipped.said
    got = flipped(samples, types={"image": "mask"})
    assert is_flipped(got["data"], FLOATS) and is_flipped(got["image"], MASK)


def test_a_second_photograph_is_left_alone(flipped):
    for photograph in (PHOTO, PHOTO[..., 0], Image.fromarray(PHOTO[..., 0]), encoded(PHOTO)):
        flipped([(PHOTO, photograph)])
        assert [field.role for field in flipped.dataset.fields.values()] == ["none", "none"]
        assert not flipped.said


def test_a_tables_columns_that_may_be_annotations_are_named(flipped, tmp_path):
    row = {"image": "a.png", "gt": "m.png", "joints": [[5, 7]], "boxes": [BOX], "labels": ["cat"]}
    save(tmp_path, {"a.png": encoded(PHOTO), "m.png": encoded(MASK), "a.jsonl": json.dumps(row)})
    flipped(tmp_path / "a.jsonl")
    for words in ("'gt' looks like a mask", "'joints' does not follow", "'labels' is stored as"):
        assert words in flipped.said
    got = flipped(tmp_path / "a.jsonl", types={"gt": "mask", "joints": "keypoints"})
    assert is_flipped(got["gt"], MASK) and got["joints"].tolist() == [[26, 7]]


def test_other_names_of_boxes_and_keypoints(flipped):
    got = flipped([{"image": PHOTO, "gt_boxes": [BOX], "joints": [[5, 7]]}])
    assert (got["gt_boxes"].tolist(), got["joints"].tolist()) == ([FLIPPED_BOX], [[26, 7]])
    got = flipped([{"image": PHOTO, "joints": [0.5, 1, 2, 3]}])  # A robot's angles.
    assert got["joints"].tolist() == [0.5, 1, 2, 3] and "the type 'keypoints'" in flipped.said


def test_a_black_and_white_mask_saved_as_rgb_follows(flipped):
    rgb = np.dstack([MASK * 255] * 3)
    cells = {name: [{"bytes": encoded(p)}] for name, p in (("image", PHOTO), ("mask", rgb))}
    features = datasets.Features({name: datasets.Image() for name in cells})
    sources = [
        [{"image": PHOTO, "mask": mask}]
        for mask in (rgb, Image.fromarray(rgb), Image.fromarray(rgb).convert("RGBA"), encoded(rgb))
    ]
    for source in (*sources, datasets.Dataset.from_dict(cells, features)):
        assert is_flipped(flipped(source)["mask"], MASK * 255) and not flipped.said
    with pytest.raises(ValueError, match=r"sample 1.*it has colours"):
        flipped([{"image": PHOTO, "mask": mask} for mask in (rgb, PHOTO)])


def test_flat_keypoints_keep_their_shape_or_get_a_row_each_on_request(flipped):
    types = {"landmarks": "keypoints"}
    for flat, rows in (
        ([5, 7, 2, 9, 3, 1] * 2, [[26, 7, 2], [22, 3, 1]] * 2),
        ([5, 7, 9, 3, 8, 8], [[26, 7], [22, 3], [23, 8]]),
    ):
        samples = [{"image": PHOTO, "landmarks": flat}]
        assert flipped(samples)["landmarks"].tolist() == flat
        assert "does not follow the image. Give it the type 'keypoints'" in flipped.said
        assert flipped(samples, types=types)["landmarks"].tolist() == rows and not flipped.said
    flipped([{"image": PHOTO, "landmarks": [[5, 7, 9, 3, 8, 8]]}])
    assert "only the first two" in flipped.said
    with pytest.raises(ValueError, match=r"sample 1.*not points of 3"):
        lists = ([0] * 6, [5, 7, 9, 3, 8, 8])
        flipped([{"image": PHOTO, "landmarks": flat} for flat in lists], types=types)


def test_a_canvas_of_another_scale_is_scaled_to_the_image(flipped):
    boxes = tv_tensors.BoundingBoxes([[9, 12, 24, 36]], format="XYXY", canvas_size=(48, 64))
    points = tv_tensors.KeyPoints([[10, 15]], canvas_size=(48, 64))
    for image in (PHOTO, encoded(PHOTO), FLOATS):
        got = flipped([{"image": image, "boxes": boxes, "points": points}])
        assert got["boxes"].tolist() == [[20, 6, 27.5, 18]] and "was scaled" in flipped.said
        assert got["points"].tolist() == [[26, 7.5]]


def test_other_units_that_cannot_be_known_get_a_warning(flipped, tmp_path):
    shares = (np.float32([BOX]) / [32, 24, 32, 24]).tolist()
    for words, target in (
        ("between 0 and 1", {"boxes": shares}),
        ("between 0 and 1", {"keypoints": [[0.5, 0.25, 2]]}),
        ("width", {"boxes": [BOX], "height": 48, "width": 64}),
    ):
        row = json.dumps({"image": "a.png", **target})
        save(tmp_path, {"a.png": encoded(PHOTO), "a.jsonl": row})
        for source in ([{"image": PHOTO, **target}], tmp_path / "a.jsonl"):
            flipped(source)
            assert words in flipped.said
    flipped([{"image": PHOTO, "boxes": b, "height": 24, "width": 32} for b in (shares, [BOX])])
    assert not flipped.said


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ("ImageID,XMin,XMax,YMin,YMax\na.png,0.125,0.375,0.25,0.75", {}),
        ("file,width,height,xmin,ymin,xmax,ymax\na.png,64,48,8,12,24,36", {}),
        ("file,width,height,xmin,ymin,xmax,ymax\na.png,32,24,4,6,12,18", {}),
        ("file,width,height,xmin,ymin,xmax,ymax\na.png,8,6,4,6,12,18", {}),  # The box's width.
        ("file,width,height,xmin,ymin,xmax,ymax\na.png,64,48,4,6,12,18", {"width": "skip"}),
    ],
)
def test_columns_of_corners_come_in_the_images_pixels(table, options, flipped, tmp_path):
    save(tmp_path, {"a.png": encoded(PHOTO), "a.csv": table})
    assert flipped(tmp_path / "a.csv", types=options)["boxes"].tolist() == [FLIPPED_BOX]
    if not options:
        ((boxes,),) = headrace.Loader(tmp_path / "a.csv", 1, fields=["boxes"])
        assert boxes.values.tolist() == [[BOX]]


def test_coco_between_0_and_1_comes_in_pixels(flipped, tmp_path):
    note = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [0.125, 0.25, 0.25, 0.5]}
    document = {
        "images": [{"id": 1, "file_name": "a.png", "height": 24, "width": 32}],
        "annotations": [{**note, "area": 0.125, "keypoints": [0.25, 0.5, 2]}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    save(tmp_path, {"a.png": encoded(PHOTO), "coco.json": json.dumps(document)})
    got = flipped(tmp_path / "coco.json")
    assert (got["boxes"].tolist(), got["area"].tolist()) == ([FLIPPED_BOX], [96])
    assert got["keypoints"].tolist() == [[[23, 12, 2]]] and "between 0 and 1" in flipped.said


def test_names_of_objects_become_labels_that_are_dropped_with_their_boxes(flipped):
    samples = [
        {"image": PHOTO, "boxes": [[29, 1, 31, 3], BOX], "names": ["dog", "cat"]},
        {"image": PHOTO, "boxes": [], "names": []},
    ]
    ops = [T.CenterCrop(20), T.SanitizeBoundingBoxes()]
    flipped(samples, ops)
    assert "classes=" in flipped.said
    assert flipped(samples, ops, classes=["ant", "cat", "dog"])["names"].tolist() == [1]
    assert flipped.dataset.classes == ["ant", "cat", "dog"] and not flipped.said
    flipped(samples[::-1], classes=["ant", "cat", "dog"])
    assert flipped.dataset[1][2].tolist() == [2, 1]
    with pytest.raises(ValueError, match="sample 0: the class 'dog' is unknown"):
        flipped(samples, classes=["cat"])
