"""The figures of docs/benchmarks.md on loading in place, for class folders of photographs.

WORK gets the photographs as a folder, as WebDataset shards, as Parquet and as a converted file.
Each run is one epoch of the training workload in a new process, timed from the loader's creation.
Things that are compared are timed in turn, pass by pass. A figure is the median, with its range.
"""

import argparse
import io
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from object_storage import MEAN, STD, Proxy, isolated_environment, rclone, show

ROOT = Path(__file__).parents[1]
SHARD_SAMPLES, ROW_GROUP_SAMPLES = 1000, 100

Figures = dict[str, float]


def timed(start: float, batches: Iterable[Any], limit: int | None = None) -> Figures:
    counts, times = [], []
    for _, labels in islice(batches, limit):
        counts.append(len(labels))
        times.append(time.perf_counter() - start)
    figures = {"rate": sum(counts) / times[-1], "first": times[0]}
    figures["later"] = sum(counts[1:]) / (times[-1] - times[0]) if len(times) > 1 else 0
    return figures | {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024}


def run_headrace(path: str, limit: int | None = None, **options: Any) -> Figures:
    import headrace
    from headrace import transforms as T

    ops = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToTensor(), T.Normalize(MEAN, STD)]
    start = time.perf_counter()
    return timed(start, headrace.Loader(path, transform=ops, output="numpy", **options), limit)


def torchvision_workload(decoder: str) -> Callable[[bytes], Any]:
    import torch
    from PIL import Image
    from torchvision.io import ImageReadMode, decode_image
    from torchvision.transforms import v2

    ops = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToImage()]
    compose = v2.Compose([*ops, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
    if decoder == "Pillow":
        return lambda jpeg: compose(Image.open(io.BytesIO(jpeg)).convert("RGB"))
    return lambda jpeg: compose(
        decode_image(torch.frombuffer(bytearray(jpeg), dtype=torch.uint8), ImageReadMode.RGB)
    )


def run_pytorch(path: str, batch_size: int, workers: int, decoder: str, limit: int) -> Figures:
    from torch.utils.data import DataLoader
    from torchvision.datasets import ImageFolder

    transform = torchvision_workload(decoder)
    start = time.perf_counter()
    dataset = ImageFolder(path, transform, loader=lambda file: Path(file).read_bytes())
    return timed(start, DataLoader(dataset, batch_size, True, num_workers=workers), limit)


def run_webdataset(url: str, batch_size: int, workers: int, decoder: str, limit: int) -> Figures:
    import webdataset
    from torch.utils.data import DataLoader

    transform = torchvision_workload(decoder)
    start = time.perf_counter()
    samples = webdataset.WebDataset(url, shardshuffle=100).shuffle(1000).to_tuple("jpg", "cls")
    batches = samples.map_tuple(transform, int).batched(batch_size)
    return timed(start, DataLoader(batches, None, num_workers=workers), limit)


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


def write_parquet(photos: Path, out: Path) -> None:
    """With the row groups that the Hub gives images."""
    import datasets

    classes, samples = labelled_photographs(photos)
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=classes))
    for number, first in enumerate(range(0, len(samples), 4 * SHARD_SAMPLES)):
        rows = [
            {"image": {"bytes": file.read_bytes(), "path": file.name}, "label": label}
            for file, label in samples[first : first + 4 * SHARD_SAMPLES]
        ]
        table = datasets.Dataset.from_list(rows, features)
        table.to_parquet(out / f"{number:04}.parquet", batch_size=ROW_GROUP_SAMPLES)


def write_converted(photos: Path, out: Path) -> None:
    subprocess.run(["headrace", "write", photos, out / "photos.hr"], check=True)


def write_links(count: int, photos: Path, out: Path) -> None:
    """Hard links in a thousand classes, so that they take no room."""
    _, samples = labelled_photographs(photos)
    for i in range(count):
        if i < 1000:
            (out / f"n{i:08}").mkdir()
        os.link(samples[i % len(samples)][0], f"{out}/n{i % 1000:08}/n{i % 1000:08}_{i}.JPEG")


def size_below(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def ratios(over: list[Figures], under: list[Figures], key: str = "rate") -> list[float]:
    return [a[key] / b[key] for a, b in zip(over, under, strict=True)]


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path):
        self.options, self.scratch = options, scratch
        self.environment = dict(os.environ)
        self.cores = sorted(os.sched_getaffinity(0))

    def made(self, name: str, write: Callable[[Path, Path], None]) -> str:
        folder = self.options.work / "data" / name
        if not folder.exists():
            unfinished = self.scratch / f"new-{name}"
            unfinished.mkdir()
            photos = self.options.photos if name == "folder" else Path(self.source("folder"))
            write(photos, unfinished)
            folder.parent.mkdir(exist_ok=True)
            unfinished.rename(folder)
        return str(folder)

    def source(self, name: str) -> str:
        writers = {
            "folder": write_folder,
            "shards": write_shards,
            "parquet": write_parquet,
            "converted": write_converted,
        }
        return self.made(name, writers[name])

    def process(self, command: list[Any], cache: str = "") -> Figures:
        pinned = ["taskset", "-c", ",".join(map(str, self.cores)), *map(str, command)]
        environment = self.environment | {"HEADRACE_CACHE_DIR": str(self.scratch / "cache" / cache)}
        output = subprocess.run(pinned, env=environment, check=True, stdout=subprocess.PIPE).stdout
        figures: Figures = json.loads(output.splitlines()[-1])
        return figures

    def call(self, function: Any, cache: str = "", **arguments: Any) -> Figures:
        text = json.dumps({"batch_size": self.options.batch_size} | arguments)
        return self.process([sys.executable, __file__, "--call", function.__name__, text], cache)

    def ours(self, path: str, cache: str, is_first: bool = False, **options: Any) -> Figures:
        if is_first:
            shutil.rmtree(self.scratch / "cache" / cache, ignore_errors=True)
        return self.call(run_headrace, cache, path=path, **options)

    def rival(self, function: Any, **arguments: Any) -> Callable[[], Figures]:
        workers = len(self.cores) if len(self.cores) > 1 else 0
        arguments |= {"decoder": self.options.decoder, "limit": self.options.batches}
        return partial(self.call, function, workers=workers, **arguments)

    def peer(self, name: str, path: str) -> Callable[[], Figures]:
        python, script = ROOT / ".env" / name / "bin" / "python", ROOT / "bench/peers/one_epoch.py"
        if not python.exists():
            sys.exit(f"{name} is not installed; run bench/peers/install {name}")
        sizes = [self.options.batch_size, len(self.cores), self.options.batches]
        return partial(self.process, [python, "-E", script, name, path, *sizes])

    def in_turn(self, runs: dict[str, Callable[[], Figures]]) -> dict[str, list[Figures]]:
        passes = [{name: run() for name, run in runs.items()} for _ in range(self.options.passes)]
        return {name: [each[name] for each in passes] for name in runs}

    def first(self) -> None:
        """The rivals' start is left out of their rates, and ours is in ours."""
        folder = self.source("folder")
        rivals = {"PyTorch": self.rival(run_pytorch, path=folder)}
        if "dali" in self.options.peers:
            rivals["DALI"] = self.peer("dali", folder)
        if "turboloader" in self.options.peers:
            one_tar = self.made("one-tar", write_one_tar) + "/all.tar"
            rivals["TurboLoader"] = self.peer("turboloader", one_tar)
        ours = {
            name: partial(self.ours, self.source(name), name, True, **order_for(name))
            for name in self.options.sources
        }
        results = self.in_turn({**ours, **rivals})
        for rival in rivals:
            show(f"{rival}, samples/s", [each["later"] for each in results[rival]], 0)
        for name in ours:
            show(f"{name}, samples/s", [each["rate"] for each in results[name]], 0)
            show("  first batch, s", [each["first"] for each in results[name]])
            for rival in rivals:
                pairs = zip(results[name], results[rival], strict=True)
                show(f"  speed-up over {rival}", [a["rate"] / b["later"] for a, b in pairs])

    def later(self) -> None:
        runs = {"converted": partial(self.ours, self.source("converted"), "", shuffle=True)}
        for name in self.options.sources:
            path = Path(self.source(name))
            options = order_for(name)
            if name == "parquet":
                options["memory_budget"] = size_below(path) // 4
            runs[name] = partial(self.ours, str(path), name, **options)
            runs[name]()
            share = size_below(self.scratch / "cache" / name) / size_below(path)
            print(f"{name}: the side index takes {share:.2%} of the data")
        results = self.in_turn(dict(runs))
        show("converted, samples/s", [each["rate"] for each in results["converted"]], 0)
        for name in self.options.sources:
            show(f"{name} / converted", ratios(results[name], results["converted"]))

    def million(self) -> None:
        count = self.options.files
        folder = self.made(f"links-{count}", partial(write_links, count))
        few = self.made("links-1000", partial(write_links, 1000))
        theirs = {"workers": 0, "decoder": self.options.decoder, "limit": 1}
        results = self.in_turn(
            {
                "Headrace": partial(self.ours, folder, "", True, shuffle=True, limit=1),
                "few": partial(self.ours, few, "", True, shuffle=True, limit=1),
                "ImageFolder": partial(self.call, run_pytorch, path=folder, **theirs),
            }
        )
        for name in ("Headrace", "ImageFolder"):
            show(f"{name}: first batch, s", [each["first"] for each in results[name]])
        pairs = list(zip(results["Headrace"], results["few"], strict=True))
        show("peak memory, MB", [many["peak"] / 1e6 for many, _ in pairs], 0)
        show("  more than for 1,000 files", [(a["peak"] - b["peak"]) / 1e6 for a, b in pairs], 0)

    def bucket(self) -> None:
        """The servers get the first core, and the loaders the others. `webdataset` reads the same
        objects over HTTP, which saves it the signing, and its start is left out."""
        shards, work = self.source("shards"), self.options.work
        last = len(os.listdir(shards)) - 1
        os.sched_setaffinity(0, [self.cores.pop(0)])
        with (
            rclone("s3", work, "--etag-hash=") as s3_port,
            rclone("http", work) as http_port,
            Proxy(s3_port, self.options.delay) as s3,
            Proxy(http_port, self.options.delay) as http,
        ):
            self.environment = isolated_environment(s3.url, self.scratch)
            order: dict[str, Any] = {"block_shuffle": True, "streams": 16}
            url = f"{http.url}/data/shards/{{0000..{last:04}}}.tar"

            def without_blocks() -> Figures:
                for block in (self.scratch / "cache" / "s3").glob("*.headrace-block"):
                    block.unlink()
                return self.ours("s3://data/shards/", "s3", **order)

            results = self.in_turn(
                {
                    "local first": partial(self.ours, shards, "local", True, **order),
                    "first": partial(self.ours, "s3://data/shards/", "s3", True, **order),
                    "local later": partial(self.ours, shards, "local", **order),
                    "later": without_blocks,
                    "webdataset": self.rival(run_webdataset, url=url),
                }
            )
        show("webdataset, samples/s", [each["later"] for each in results["webdataset"]], 0)
        for epoch in ("first", "later"):
            ours, local = results[epoch], results[f"local {epoch}"]
            show(f"{epoch} epoch, samples/s", [each["rate"] for each in ours], 0)
            show("  first batch, s", [each["first"] for each in ours])
            show("  bucket / local", ratios(ours, local))
            show("  after the first batch", ratios(ours, local, "later"))
            pairs = zip(ours, results["webdataset"], strict=True)
            show("  speed-up over webdataset", [a["rate"] / b["later"] for a, b in pairs])


def order_for(source: str) -> dict[str, Any]:
    return {"block_shuffle": True} if source == "parquet" else {"shuffle": True}


def main() -> None:
    sources = ["folder", "shards", "parquet"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=["first", "later", "million", "bucket"])
    parser.add_argument("photos", type=Path, help="class folders of JPEGs")
    parser.add_argument("work", type=Path, help="a folder on the same disk")
    parser.add_argument("--sources", nargs="+", choices=sources, default=sources)
    parser.add_argument("--peers", nargs="*", choices=["dali", "turboloader"], default=[])
    parser.add_argument("--decoder", choices=["torchvision", "Pillow"], default="torchvision")
    parser.add_argument("--batch-size", type=int, default=50)
    parser.add_argument("--batches", type=int, default=41, help="of each rival, in each pass")
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--files", type=int, default=1_000_000, help="for million")
    parser.add_argument("--delay", type=float, default=0.05, help="seconds added to each request")
    options = parser.parse_args()
    options.work = options.work.absolute()
    options.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=options.work) as scratch:
        getattr(Bench(options, Path(scratch)), options.figure)()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        print(json.dumps(globals()[sys.argv[2]](**json.loads(sys.argv[3]))))
    else:
        main()
