"""Puts class folders of photographs into each of the forms that bench/in_place.py loads."""

import io
import os
import random
import subprocess
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

SHARD_SAMPLES, TABLE_SAMPLES, ROW_GROUP_SAMPLES = 1000, 4000, 100


def labelled_photographs(folder: Path) -> tuple[list[str], list[tuple[Path, int]]]:
    """The classes, and the samples in a shuffled order, as shards are usually written."""
    classes = sorted(each.name for each in folder.iterdir() if each.is_dir())
    samples = [(f, i) for i, name in enumerate(classes) for f in sorted((folder / name).iterdir())]
    random.Random(0).shuffle(samples)
    return classes, samples


def write_folder(photos: Path, out: Path) -> None:
    """Each JPEG gets a comment of its own, since equal files would share an entry of the index."""
    _, samples = labelled_photographs(photos)
    for i, (file, _) in enumerate(samples):
        jpeg = file.read_bytes()
        (out / file.parent.name).mkdir(exist_ok=True)
        comment = b"\xff\xfe\0\x0a%08d" % i if jpeg.startswith(b"\xff\xd8") else b""
        (out / file.parent.name / file.name).write_bytes(jpeg[:2] + comment + jpeg[2:])


def write_tar(path: Path, files: Iterable[tuple[str, bytes]]) -> None:
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for name, data in files:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def write_shards(photos: Path, out: Path) -> None:
    _, samples = labelled_photographs(photos)
    for number, first in enumerate(range(0, len(samples), SHARD_SAMPLES)):
        files = []
        for i, (file, label) in enumerate(samples[first : first + SHARD_SAMPLES], first):
            files += [(f"{i:08}.jpg", file.read_bytes()), (f"{i:08}.cls", b"%d" % label)]
        write_tar(out / f"{number:04}.tar", files)


def write_one_tar(photos: Path, out: Path) -> None:
    _, samples = labelled_photographs(photos)
    write_tar(
        out / "all.tar", ((f"{i:08}.jpg", f.read_bytes()) for i, (f, _) in enumerate(samples))
    )


def hub_tables(photos: Path) -> Iterator[Any]:
    import datasets

    classes, samples = labelled_photographs(photos)
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=classes))
    for first in range(0, len(samples), TABLE_SAMPLES):
        rows = [
            {"image": {"bytes": file.read_bytes(), "path": file.name}, "label": label}
            for file, label in samples[first : first + TABLE_SAMPLES]
        ]
        yield datasets.Dataset.from_list(rows, features)


def write_parquet(photos: Path, out: Path) -> None:
    """With the row groups that the Hub gives images."""
    for number, table in enumerate(hub_tables(photos)):
        table.to_parquet(out / f"{number:04}.parquet", batch_size=ROW_GROUP_SAMPLES)


def write_arrow(photos: Path, out: Path) -> None:
    import datasets

    datasets.concatenate_datasets(list(hub_tables(photos))).save_to_disk(out)


def write_converted(source: Path, out: Path) -> None:
    command = ["headrace", "write", str(source), str(out / "photos.hr"), "--force"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def write_links(count: int, photos: Path, out: Path) -> None:
    """Hard links in a thousand classes, so that they take no room."""
    _, samples = labelled_photographs(photos)
    for i in range(count):
        if i < 1000:
            (out / f"n{i:08}").mkdir()
        os.link(samples[i % len(samples)][0], f"{out}/n{i % 1000:08}/n{i % 1000:08}_{i}.JPEG")


WRITERS = {
    "folder": write_folder,
    "shards": write_shards,
    "parquet": write_parquet,
    "arrow": write_arrow,
    "one-tar": write_one_tar,
    "converted": write_converted,
}
