"""What the tests of archives in place share."""

import io
import random
import tarfile
import zipfile

from cli_support import save
from in_place_support import photo


def tar(files, form=tarfile.PAX_FORMAT):
    """A value that is a string makes a symbolic link."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=form) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def zipped(files, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def shuffled(files, seed=0):
    return dict(random.Random(seed).sample(list(files.items()), len(files)))


def labelled(first, count):
    """WebDataset's samples."""
    files = {}
    for i in range(first, first + count):
        files |= {f"{i:03}.jpg": photo(i), f"{i:03}.cls": b"%d" % i}
    return files


def in_classes(first, count, top=""):
    names = (f"{top}{('cat', 'dog', 'eel')[i % 3]}/{i}.jpg" for i in range(first, first + count))
    return {name: photo(first + i) for i, name in enumerate(names)}


def of_one_class(first, count):
    return shuffled({f"{i}.jpg": photo(i) for i in range(first, first + count)})


def large_shards(folder, shards=3, count=50):
    """Each has 5 MB, so groups cross their ends. The sizes follow from the numbers alone."""
    for shard in range(shards):
        files = {}
        for i in range(shard * count, (shard + 1) * count):
            blob = random.Random(i).randbytes(60_000 + i * 7919 % 80_000)
            files |= {f"{i:03}.bin": blob, f"{i:03}.cls": b"%d" % i}
        save(folder, {f"part-{shard}.tar": tar(files)})
    return folder


# The files of each layout, and the path that names it.
LAYOUTS = {
    "a folder of shards": lambda: (
        {"0.tar": tar(labelled(0, 5)), "1.tar": tar({}), "10.tar": tar(labelled(5, 4))},
        "",
    ),
    "braces": lambda: (
        {f"s{i}.tar": tar(labelled(4 * i, 4), tarfile.GNU_FORMAT) for i in range(3)},
        "s{0..2}.tar",
    ),
    "one shard": lambda: ({"s.tar": tar(labelled(0, 6))}, "s.tar"),
    "splits": lambda: (
        {
            f"{s}-{i}.tar": tar(labelled(4 * i + len(s), 4))
            for s in ("train", "val")
            for i in (0, 1)
        },
        "",
    ),
    "unsorted shards": lambda: (
        {f"{i}.tar": tar(shuffled(labelled(6 * i, 6), i)) for i in range(2)},
        "",
    ),
    "a tar for each class": lambda: (
        {f"{name}.tar": tar(of_one_class(4 * i, 4)) for i, name in enumerate(("owl", "cat"))},
        "",
    ),
    "pieces of class folders": lambda: (
        {f"{i}.tar": tar(in_classes(i * 5, 7, "all/")) for i in range(2)},
        "",
    ),
    "class folders in a tar": lambda: (
        {"a.tar": tar(shuffled(in_classes(0, 7, "x" * 120 + "/")))},
        "a.tar",
    ),
    "a link": lambda: ({"a.tar": tar(in_classes(0, 6) | {"cat/l.jpg": "../dog/1.jpg"})}, "a.tar"),
    "tars in a tar": lambda: (
        {"a.tar": tar({f"n0{i}.tar": tar(of_one_class(4 * i, 4)) for i in range(2)})},
        "a.tar",
    ),
    "class folders in a zip": lambda: ({"a.zip": zipped(in_classes(0, 7, "é/"))}, "a.zip"),
    "a table in a zip": lambda: (
        {
            "a.zip": zipped(
                {f"images/{i}.jpg": photo(i) for i in range(6)}
                | {
                    "labels.csv": "image,label\n"
                    + "".join(f"images/{i}.jpg,{i}\n" for i in range(6))
                }
            )
        },
        "a.zip",
    ),
}
