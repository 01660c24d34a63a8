"""Measures `headrace write`. Run it as: ./run python bench/conversion.py COMMAND ...

speed PHOTOS   beside FFCV's writer (bench/peers/install ffcv), on copies of these class folders
kills PHOTOS   kill -9 at random moments, and compare each finished file with an undisturbed one
scale          time and memory for 100,000 and 1,000,000 small files
"""

import argparse
import filecmp
import io
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parents[1]


def copies_of(photos: Path, count: int, folder: Path) -> Path:
    files = sorted(photos.glob("*/*"))
    for i in range(count):
        file = files[i % len(files)]
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / file.parent.name / f"{i}{file.suffix}")
    return folder


def start_write(source: Path, out: Path) -> subprocess.Popen[str]:
    command = ["headrace", "write", str(source), str(out), "--force"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def write(source: Path, out: Path) -> float:
    start = time.perf_counter()
    with start_write(source, out) as process:
        if process.wait() != 0:
            raise SystemExit(f"headrace write {source} failed")
    return time.perf_counter() - start


def speed(arguments: argparse.Namespace, scratch: Path) -> None:
    source = copies_of(arguments.photos, arguments.images, scratch / "photos")
    os.sync()
    cores = len(os.sched_getaffinity(0))
    command = [ROOT / ".env/ffcv/bin/python", ROOT / "bench/peers/ffcv_writer.py"]
    command += [source, scratch / "a.beton", str(cores)]
    ours, theirs = [], []
    for _ in range(arguments.rounds):
        ours.append(write(source, scratch / "a.hr"))
        theirs.append(float(subprocess.check_output(command, stderr=subprocess.DEVNULL)))
        for file in scratch.glob("a.*"):
            file.unlink()
    for name, seconds in (("Headrace", ours), ("FFCV", theirs)):
        rate = arguments.images / statistics.median(seconds)
        print(f"{name}: {rate:.0f} images a second; {min(seconds):.2f} to {max(seconds):.2f} s")
    print(f"{statistics.median(theirs) / statistics.median(ours):.1f}× on {cores} cores")


def kills(arguments: argparse.Namespace, scratch: Path) -> None:
    source = copies_of(arguments.photos, arguments.images, scratch / "photos")
    seconds, out = write(source, scratch / "whole.hr"), scratch / "a.hr"
    rng = random.Random(0)
    killed = finished = resumed = 0
    while killed < 100:
        # A write is killed up to three times over, and then left to finish.
        for moment in [*(rng.uniform(0, seconds) for _ in range(rng.randint(1, 3))), None]:
            with start_write(source, out) as process:
                try:
                    resumed += "resumed after" in process.communicate(timeout=moment)[0]
                except subprocess.TimeoutExpired:
                    process.kill()
                    killed += process.wait() < 0
            if out.exists():
                break
        if not filecmp.cmp(out, scratch / "whole.hr", shallow=False):
            raise SystemExit(f"after {killed} kills, the file differs")
        finished += 1
        out.unlink()
    print(f"{killed} kills; {finished} finished files, {resumed} of them resumed: all identical")


def scale(_: argparse.Namespace, scratch: Path) -> None:
    jpeg = io.BytesIO()
    Image.effect_noise((16, 16), 50).convert("RGB").save(jpeg, "JPEG")
    made = 0
    for count in (100_000, 1_000_000):
        for label in range(made, count // 1000):
            folder = scratch / "in" / f"n{label:08}"
            folder.mkdir(parents=True)
            (first := folder / f"n{label:08}_0.JPEG").write_bytes(jpeg.getvalue())
            for i in range(1, 1000):
                os.link(first, f"{folder}/n{label:08}_{i}.JPEG")
        made = count // 1000
        before = sum(os.times()[2:4])
        with start_write(scratch / "in", scratch / "a.hr") as process:
            private = 0
            while process.poll() is None:  # The peak of all resident memory would count the file.
                status = Path(f"/proc/{process.pid}/status").read_text().partition("RssAnon:")[2]
                private = max(private, int(status.split()[0]) if status else 0)
                time.sleep(0.02)
        if process.returncode != 0:
            raise SystemExit("headrace write failed")
        seconds = sum(os.times()[2:4]) - before
        print(f"{count} files: {seconds:.1f} s of CPU time, {private / 1e3:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=["speed", "kills", "scale"])
    parser.add_argument("photos", type=Path, nargs="?")
    parser.add_argument("--images", type=int, default=4000)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    if given.command != "scale" and given.photos is None:
        parser.error("give a folder of class folders")
    with tempfile.TemporaryDirectory() as temporary:
        {"speed": speed, "kills": kills, "scale": scale}[given.command](given, Path(temporary))
