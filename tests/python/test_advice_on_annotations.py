"""Following the advice about COCO, Pascal VOC and YOLO gives the right dataset.

The pictures are 8×8, and one number all over. Of each sample, the first fields are compared.
"""

import json

import headrace
import numpy as np
import pytest
from cli_support import fails, save, succeeds
from shard_support import tar
from test_advice import Case, followed, picture, samples_of, shell

BOX = [[2, 2, 6, 6]]
DOG, CAT = (1, BOX, ["dog"]), (2, BOX, ["cat"])
SQUARE = [2, 2, 6, 2, 6, 6, 2, 6]


def pictures(*names):
    return {name: picture(number, shape=(8, 8)) for number, name in enumerate(names, 1)}


def coco(*images, **more):
    """Each image has a file's name or its own keys, and one object, which `more` changes."""
    listed = [
        {"id": i, "height": 8, "width": 8} | (x if isinstance(x, dict) else {"file_name": x})
        for i, x in enumerate(images)
    ]
    dog = {"category_id": 1, "bbox": [2, 2, 4, 4]} | more
    objects = [{"image_id": image["id"]} | dog for image in listed]
    categories = [{"id": 1, "name": "dog"}, {"id": 2, "name": "cat"}]
    return json.dumps({"images": listed, "annotations": objects, "categories": categories})


def voc(name):
    corners = "<xmin>3</xmin><ymin>3</ymin><xmax>6</xmax><ymax>6</ymax>"
    return (
        f"<annotation><object><name>{name}</name><bndbox>{corners}</bndbox></object></annotation>"
    )


def yolo(row, **more):
    files = {"s/labels/a.txt": row, "s/classes.txt": "dog\ncat"} | pictures("s/images/a.png")
    return files | {f"s/{name}.yaml": text for name, text in more.items()}


def rle(*size):
    return coco({"file_name": "a.png", "height": 6}, segmentation={"size": size, "counts": [0, 48]})


ONE = {"c.json": coco("a.png")} | pictures("a.png")
DOGS = [DOG, (2, BOX, ["dog"])]
STRETCHED = {"c.json": coco("a.png", {"file_name": "b.png", "width": 30})}
STRETCHED |= pictures("a.png", "b.png")
SHARES = ONE | {
    "c.json": coco("a.png", bbox=[0.25, 0.25, 0.5, 0.5], segmentation=[[x / 8 for x in SQUARE]])
}
TWO_FILES = {"s/a.json": coco("a.png"), "s/b.json": coco("b.png", category_id=2)}
TWO_FILES |= pictures("s/a.png", "s/b.png")
TASKS = pictures("s/train/a.png") | {
    "s/annotations/instances_train.json": coco("a.png"),
    "s/annotations/person_keypoints_train.json": coco("a.png", category_id=2, keypoints=[3, 3, 2]),
    "s/annotations/captions_train.json": json.dumps(
        json.loads(coco("a.png")) | {"annotations": [{"image_id": 0, "caption": "a dog"}]}
    ),
}
PANOPTIC = ONE | {"c.json": coco("a.png", segments_info=[], file_name="a.png")}
VOC = {"s/Annotations/a.xml": voc("dog"), "s/Annotations/b.xml": voc("cat")}
VOC |= pictures("s/JPEGImages/a.png", "s/JPEGImages/b.png")
VOC_SETS = VOC | {"s/ImageSets/Main/train.txt": "a", "s/ImageSets/Main/val.txt": "b"}
VOC_FOLDS = VOC | {"s/ImageSets/Main/train1.txt": "a", "s/ImageSets/Main/train2.txt": "b"}
VOC_MASK = VOC | {"s/SegmentationClass/b.png": picture(8, shape=(8, 8))}
VOC_OBJECTS = VOC | {f"s/SegmentationObject/{x}.png": picture(2, shape=(8, 8)) for x in "ab"}
ROW = "0 0.5 0.5 0.5 0.5"
CORNERS = "0 " + " ".join(str(x / 8) for x in SQUARE)
TWO_POINTS = ROW + " 0.25 0.25 0.75 0.25"
SETTINGS = "train: images\nnames: [dog, cat]\n"
POSE = SETTINGS + "kpt_shape: [2, 2]\n"

# fmt: off
CASES = [
    # COCO's images.
    Case({"c.json": coco("a.png"), **pictures("x/y/z/a.png")}, "c.json",
         "their folder or archive with --root", [DOG], options_then="--root x/y/z"),
    Case({"c.json": coco("a.png"), "i.tar": tar(pictures("i/a.png"))}, "c.json",
         "or archive with --root", [DOG], options_then="--root i.tar"),
    Case({"c.json": coco("a.png"), **pictures("p/a.png", "q/a.png")}, "c.json",
         r"both \S+ and (\S+) have its images. Choose one with --root", [(2,)],
         options_then="--root"),
    Case({"val.json": coco("a.png"), **pictures("x/y/z/a.png", "train/a.png")}, "val.json",
         "another split's folder. Give the images' folder with --root", [DOG],
         options_then="--root x/y/z"),
    Case({"c.json": coco("p/a.png", "q/a.png"),
          **pictures("x/y/z/p/a.png", "x/y/z/q/a.png", "a.png")},
         "c.json", "from which their paths count with --root", DOGS, options_then="--root x/y/z"),
    Case({"c.json": coco("a.png", "b.png"), **pictures("x/y/z/a.png", "x/y/z/b.png", "a.png")},
         "c.json", "Check the path, or --root", DOGS, options_then="--root x/y/z"),
    Case(STRETCHED, "c.json", r"leave such images out with (--on-error skip)", [DOG]),
    Case(STRETCHED, "c.json", "Use the original image", DOGS,
         files_then={"b.png": picture(2, shape=(8, 30))}),
    Case(STRETCHED, "c.json", "correct the annotations", DOGS,
         files_then={"c.json": coco("a.png", "b.png")}),

    # COCO's JSON.
    Case(ONE | {"c.json": coco("a.png")[:-9]}, "c.json", "save it again", [DOG], files_then=ONE),
    Case(STRETCHED | {"c.json": coco("a.png", {"file_name": "b.png", "id": 0})}, "c.json",
         "an id of its own", DOGS, files_then={"c.json": coco("a.png", "b.png")}),
    Case(STRETCHED | {"c.json": coco("a.png", {})}, "c.json", "each image its file's name", DOGS,
         files_then={"c.json": coco("a.png", "b.png")}),
    Case({"c.json": rle(8, 6), "a.png": picture(1, shape=(6, 8))}, "c.json",
         "give the height first", [DOG], files_then={"c.json": rle(6, 8)}),
    Case(SHARES, "c.json", r"or give (--type masks=skip)", [DOG]),
    Case(SHARES, "c.json", "multiply them in the JSON",
         [(*DOG, [np.pad(np.ones((4, 4)), 2).tolist()])],
         files_then={"c.json": coco("a.png", bbox=[0.25, 0.25, 0.5, 0.5], segmentation=[SQUARE])}),
    Case(PANOPTIC, "c.json", "Give the instances file", [DOG], source_then="i.json",
         files_then={"i.json": coco("a.png")}),
    Case(PANOPTIC, "c.json", "list masks of indices in a manifest", [(1, 7)], source_then="t.csv",
         files_then={"t.csv": "image,mask\na.png,m.png", "m.png": picture(7, shape=(8, 8))}),
    Case(ONE, "c.json", r"only (--type area=skip) applies", [DOG], options="--type area=float",
         options_then=""),

    # COCO's folders.
    Case(TWO_FILES, "s", "Give one as the source", [CAT], source_then="s/b.json"),
    Case(TWO_FILES, "s.tar", "give its path there, and the archive as --root", [CAT],
         prepare=shell("tar -cf s.tar s && rm -r s"),
         source_then="b.json", options_then="--root s.tar"),
    Case(TASKS, "s", r"(--labels captions) or keypoints", [(1, 0, "a dog")]),
    Case(TASKS, "s", "--labels captions or (keypoints)", [(1, BOX, ["cat"])],
         options_then="--labels"),

    # Pascal VOC.
    Case(VOC_SETS, "s", r"(--split NAME) takes one of val", [CAT], name="val"),
    Case(VOC_FOLDS, "s", r"its splits with (--split: train1),", [DOG]),
    Case(VOC, "s", "give '(boxes)'", [DOG, CAT], options="--labels fine", options_then="--labels"),
    Case(VOC_MASK, "s", "'(masks)' to choose", [CAT], options="--labels fine",
         options_then="--labels"),
    Case(VOC_MASK, "s", "their folder as the source, with (--labels none)", [(1,), (2,)],
         options="--labels fine", options_then="", source_then="s/JPEGImages"),
    Case(VOC_MASK, "s", r"(--labels masks) takes", [(*CAT, [0], [0], 8)]),
    Case(VOC_OBJECTS, "s", r"(--type masks=mask) keeps",
         [(*DOG, [0], [0], 2), (*CAT, [0], [0], 2)]),
    Case(VOC_OBJECTS, "s", r"(--type masks=skip) leaves", [DOG, CAT]),

    # YOLO.
    Case(yolo(CORNERS), "s", r"(--labels rotated) makes", [(1, [SQUARE], ["dog"])]),
    Case(yolo(CORNERS), "s", "give '(rotated)'", [(1, [SQUARE], ["dog"])], options="--labels fine",
         options_then="--labels"),
    Case(yolo(ROW), "s", "'(none)' for plain images", [(1,)], options="--labels fine",
         options_then="--labels"),
    Case(yolo(TWO_POINTS + " 0.5 0.5"), "s", "give kpt_shape in data.yaml", [DOG],
         files_then={"s/data.yaml": "kpt_shape: [3, 2]\n"}),
    Case(yolo(TWO_POINTS, data=SETTINGS + "kpt_shape: 2"), "s", "keypoints and then 2 or 3", [DOG],
         files_then={"s/data.yaml": POSE}),
    Case(yolo("0 4 4 4 4"), "s", "divide pixels by the image's width", [DOG], files_then=yolo(ROW)),
    Case(yolo(ROW + " 2 2 6 2", data=POSE), "s", "divide them by the image's width", [DOG],
         files_then=yolo(TWO_POINTS)),
    Case(yolo(ROW, a=SETTINGS, b="train: images\nnames: [owl]"), "s",
         r"and (\S+) describe a dataset. Give one as the source", [(1, BOX, ["owl"])],
         is_source=True),
    Case(yolo(ROW) | {"far/x/data.yaml": SETTINGS}, "far/x/data.yaml",
         "the dataset's folder with --root", [DOG], options_then="--root s"),
    Case(yolo(ROW, data=SETTINGS + "val: gone"), "s", "Correct that path", [DOG],
         options="--split val", files_then={"s/data.yaml": SETTINGS + "val: images"}),
]
# fmt: on


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.advice)
def test_the_advice_gives_the_right_dataset(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compared = len(case.samples[0])
    assert [sample[:compared] for sample in samples_of(followed(case))] == case.samples


def test_the_years_of_voc_load_as_one_once_each_is_written(tmp_path, monkeypatch):
    for year, name in (("2007", "dog"), ("2012", "cat")):
        files = pictures("JPEGImages/a.png") | {"Annotations/a.xml": voc(name)}
        save(tmp_path / f"VOCdevkit/VOC{year}", files)
    monkeypatch.chdir(tmp_path)
    assert "a list of the files loads as one" in fails("write", "VOCdevkit", "all.hr")
    for year in ("2007", "2012"):
        succeeds("write", f"VOCdevkit/VOC{year}", f"{year}.hr")
    both = samples_of(headrace.Dataset(["2007.hr", "2012.hr"]))
    assert [sample[:3] for sample in both] == [DOG, (1, BOX, ["cat"])]
