"""Manifests as spreadsheets, pandas and people save them."""

import csv
import io
import json
import re
import shutil

import headrace
import numpy as np
import pytest
from cli_support import column, convert, encoded, fails, images, names_in, noise, save, succeeds

PATHS = ["img/b 1.png", "img/é.png", "img/a.PNG"]
ROWS = [
    ["path", "label", "weight", "count", "caption"],
    [PATHS[0], "dog", "0.5", "1200", 'a "good" dog, sitting; still'],
    [PATHS[1], "cat", "-2.25", "7", "two\nlines"],
    [PATHS[2], "dog", "1e3", "-3", "café"],
]
EXPECTED = {
    "label": [1, 0, 1],
    "weight": [0.5, -2.25, 1000],
    "count": [1200, 7, -3],
    "caption": [row[4] for row in ROWS[1:]],
}
OBJECTS = [
    {"path": path, "label": label, "weight": float(weight), "count": int(count), "caption": caption}
    for path, label, weight, count, caption in ROWS[1:]
]


def table(rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def changed(old, new):
    return [[cell.replace(old, new) for cell in row] for row in ROWS]


VARIANTS = {
    "plain": table(lineterminator="\n"),
    "no last newline": table().rstrip(),
    "old mac": table(lineterminator="\r"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    **{f"separator {each!r}": table(delimiter=each) for each in "\t;|"},
    **{
        name: table().encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")
    },
    "blank rows": table([[], ROWS[0], [""] * 5, ROWS[1], [], [" "], *ROWS[2:], [""] * 5]),
    "title": table([["Pets, 2024"], ["Exported", "today", "", "", ""], [], *ROWS]),
    "separator hint": "sep=;\r\n" + table(delimiter=";"),
    "backslashes": table(changed("img/", ".\\img\\")),
    "padding": table([[f" {cell} " for cell in row[:4]] + row[4:] for row in ROWS]),
    "empty columns": table([["", *row, "", ""] for row in ROWS]),
    "index of pandas": table([[i - 1 if i else "", *row] for i, row in enumerate(ROWS)]),
    "joined files": table([*ROWS[:2], ROWS[0], *ROWS[2:]]),
    "other order": table([row[::-1] for row in ROWS]),
    "decimal commas": table(changed("0.5", "0,5"), delimiter=";")
    .replace("2.25", "2,25")
    .replace("1200", "1.200"),
    "thousands": table(changed("1200", "1,200")),
    "json lines": "".join(json.dumps(row) + "\r\n\r\n" for row in OBJECTS),
    "json array": json.dumps(OBJECTS, indent=2, ensure_ascii=False).encode("utf-8-sig"),
    "json indented": "\n".join(json.dumps(row, indent=1) for row in OBJECTS),
}


@pytest.fixture
def folder(tmp_path):
    return save(tmp_path, images(*PATHS, "a.png", "b.png", "c.png"))


def load(folder, text, *options):
    return convert(save(folder, {"list": text}) / "list", folder / "a.hr", *options)


def refusal(folder, text, *options):
    return fails("write", save(folder, {"list": text}) / "list", folder / "b.hr", *options)


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_way_to_save_it_gives_the_same_samples(variant, folder):
    dataset = load(folder, VARIANTS[variant])
    assert next(iter(dataset.fields)) == "path"
    assert {name: column(dataset, name) for name in list(dataset.fields)[1:]} == EXPECTED
    assert (names_in(dataset), dataset.classes) == (PATHS, ["cat", "dog"])
    assert column(dataset, "path") == [(folder / path).read_bytes() for path in PATHS]


def test_random_text_survives_pythons_csv_writer(folder):
    rng = np.random.default_rng(0)
    texts = [
        "x" + "".join(rng.choice(list("ab ,;|\t\"\n'é\\#"), rng.integers(9))) + "y"
        for _ in range(300)
    ]
    for separator in ",;\t":
        rows = [["text", "file"], *([text, "a.png"] for text in texts)]
        assert column(load(folder, table(rows, delimiter=separator)), "text") == texts


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.png 3\nb.png 10\n", {"label": [3, 10]}),
        ("My list\na.png,x\nb.png,y\n", {"label": [0, 1]}),
        ("a.png\nb.png\n", {}),
        ("file,target\na.png,1.0\nb.png,0.0\n", {"target": [1, 0]}),
        ("file,id,ok\na.png,007,TRUE\nb.png,12,false\n", {"id": ["007", "12"], "ok": [1, 0]}),
        ('file\tsaid\na.png\t"Hi\nb.png\tBye"\n', {"said": ['"Hi', 'Bye"']}),
        ('file,v\na.png,"[1, 2.5]"\nb.png,[]\n', {"v": [[1, 2.5], []]}),
        (
            'file,boxes\na.png,"[[0,1,2,3],[1,1,2,2]]"\nb.png,\nc.png,1 2 3 4\n',
            {"boxes": [[[0, 1, 2, 3], [1, 1, 2, 2]], [], [[1, 2, 3, 4]]]},
        ),
        ("file,xmin,xmax,ymin,ymax\na.png,1,2,3,4\n", {"boxes": [[[1, 3, 2, 4]]]}),
        (
            '{"f": "a.png", "m": {"n": 9007199254740993}, "tags": ["a"]}\n',
            {"m.n": [9007199254740993], "tags": ['["a"]']},
        ),
        ('{"f": "a.png", "zip": "12"}\n{"zip": null, "f": "b.png"}', {"zip": ["12", ""]}),
    ],
)
def test_columns_are_what_they_seem(text, expected, folder):
    dataset = load(folder, text)
    assert {name: column(dataset, name) for name in list(dataset.fields)[1:]} == expected
    assert names_in(dataset)[0] == "a.png"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("file;x\na.png;1.234\n", "line 2: in column 'x', 1.234 may have"),
        ('file,x\na.png,"1,234"\n', "--decimal"),
        ("file,x\na.png,1\nb.png,n/a\nc.png,2\n", "line 3: column 'x' has 'n/a'"),
        ("file,label\na.png,cat\nb.png,\n", "line 3: column 'label' is empty"),
        ("file,label\n,cat\nb.png,dog\n", "line 2: column 'file' is empty"),
        ("file,text\na.png,x\nb.png,one, two\nc.png,y\n", "line 3: it has 3 cells"),
        ('file,text\na.png,"open\nb.png,shut"\nc.png,y\n', "line 2: a quote is opened"),
        ('file,text\na.png,x\nb.png,"cut', "line 3: a quote is opened"),
        ('// Made today\n{"f": "a.png"}\n', "line 1: it is not a valid JSON"),
        ("file,x,x\na.png,1,2\n", "two fields have this name"),
        ("file\na.png\ngone.png\n", "gone.png: cannot open"),
        ('file,bbox\na.png,"[5, 5, 2, 2]"\n', "--type bbox=xywh"),
        ('{"f": "a.png"}\n{"f": "b.png"\n{"f": "c.png"}', "line 2: it is not a valid JSON"),
        (b"file,text\na.png,caf\xc3\xa9\nb.png,caf\xe9\n", "line 3 is not UTF-8"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(text, said, folder):
    assert said in refusal(folder, text)


def test_options_settle_what_is_ambiguous(folder):
    for mark, value in (("point", 1.234), ("comma", 1234)):
        assert column(load(folder, "file;x\na.png;1.234\n", "--decimal", mark), "x") == [value]
    text = 'file,bbox,breed,x\na.png,"[5, 5, 2, 2]",pug,?\n'
    dataset = load(folder, text, "--type", "bbox=xywh", "--type", "breed=class", "--type", "x=skip")
    assert (column(dataset, "bbox"), dataset.classes, len(dataset.fields)) == (
        [[[5, 5, 7, 7]]],
        ["pug"],
        3,
    )
    assert "'bred'" in refusal(folder, text, "--type", "bred=class")


def test_a_split_column_keeps_the_classes_of_all_rows(folder):
    dataset = load(folder, "file,label,split\na.png,x,train\nb.png,y,val\n", "--split", "val")
    assert (names_in(dataset), column(dataset, "label"), dataset.classes) == (
        ["b.png"],
        [1],
        ["x", "y"],
    )


def test_numbers_follow_class_folders_that_are_named_by_numbers(folder):
    classes = save(folder, {"classes": "0\n1\n10\n2\n"}) / "classes"
    assert column(load(folder, "a.png 2\nb.png 10\n", "--classes-from", classes), "label") == [3, 2]


def test_bad_rows_can_be_skipped_and_stay_text_in_the_list(folder):
    text = "file,x\na.png,1\n=gone.png,2\nb.png,?\nc.png,3\n"
    assert column(load(folder, text, "--on-error", "skip"), "x") == [1, 3]
    with (folder / "a.hr.rejects.csv").open() as file:
        rejects = list(csv.DictReader(file))
    assert [(row["position"], row["name"]) for row in rejects] == [
        ("1", "'=gone.png"),
        ("2", "b.png"),
    ]
    assert "line 4" in rejects[1]["reason"]


def test_further_paths_are_masks_arrays_or_bytes_in_a_folder_or_archive(tmp_path):
    mask, features = noise(6, 8) % 5, io.BytesIO()
    np.save(features, np.arange(3, dtype="f4"))
    text = "image,mask,features,sound\n" + "a.png,m/a.png,a.npy,a.wav\n" * 2
    files = {
        **images("a.png"),
        "m/a.png": encoded(mask),
        "a.npy": features.getvalue(),
        "a.wav": "RIFF",
    }
    root = save(tmp_path / "in", {**files, "metadata.csv": text})
    archive = shutil.make_archive(tmp_path / "x", "zip", tmp_path, "in")
    outside = save(tmp_path, {"list.csv": text}) / "list.csv"
    for source, *options in (
        [root],
        [archive],
        [outside, "--root", root],
        ["metadata.csv", "--root", archive],
    ):
        dataset = convert(source, tmp_path / "a.hr", "--type", "sound=bytes", *options)
        _, stored_mask, vector, sound = dataset[1]
        assert np.array_equal(stored_mask[..., 0], mask) and dataset.fields["mask"].role == "mask"
        assert (vector.tolist(), vector.dtype, sound) == ([0, 1, 2], np.float32, b"RIFF")


def test_what_was_assumed_is_said_by_the_command_and_by_python(folder):
    save(folder, {"list": VARIANTS["cp1252"]})
    assert "Windows-1252" in succeeds("write", folder / "list", folder / "a.hr")
    with pytest.warns(UserWarning, match="Windows-1252"):
        dataset = headrace.write(
            folder / "list", folder / "b.hr", root=folder, types={"count": "float"}
        )
    assert dataset.fields["count"].type == "float"


def test_doubtful_classes_are_pointed_out(folder):
    for first, second, said in (("Cat", "cat", "both 'Cat' and 'cat'"), ("2", "10", "label=label")):
        rows = [{"file": "a.png", "label": label} for label in (first, second)]
        save(folder, {"list": json.dumps(rows)})
        assert said in succeeds("write", folder / "list", folder / "a.hr", "--force")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (("x", "1", "2", "n/a"), ["1", "2", "n/a"]),
        (("label", "1", "2", "other"), [0, 1, 2]),
        (("label", "1", "2", "NaN"), [1, 2, np.nan]),
        (("label", "a", "b", ""), None),
        (("keypoints", '"[1, 2]"', '"[1, 2]"', '"[3, 4]"'), [[1, 2], [1, 2], [3, 4]]),
        (("bbox", *['"[5, 5, 2, 2]"'] * 3), [[[5, 5, 7, 7]]] * 3),
    ],
)
def test_the_type_that_a_refusal_advises_gives_the_values(cells, expected, folder):
    rows = zip(("file", "a.png", "b.png", "c.png"), cells, strict=True)
    text = "\n".join(map(",".join, rows))
    advice = re.search(r"--type (\w+=\w+)", refusal(folder, text))[1]
    dataset = load(folder, text, "--type", advice)
    values = column(dataset, cells[0]) if cells[0] in dataset.fields else None
    np.testing.assert_equal((len(dataset), values), (3, expected))


def test_a_table_that_lists_no_files_says_why(tmp_path):
    root = save(tmp_path / "elsewhere", images("a.png"))
    table = save(tmp_path / "in", {"a.csv": "id,label\na,1", "b.csv": "file\na\0.png\n"}) / "a.csv"
    assert "control bytes" in fails("write", table.with_name("b.csv"), tmp_path / "a.hr")
    assert "--root" in fails("write", table, tmp_path / "a.hr")
    assert names_in(convert(table, tmp_path / "a.hr", "--root", root)) == ["a.png"]
