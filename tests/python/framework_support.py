"""What the tests of the frameworks share with their jobs.

A job is a process, or one for each rank, that makes many small runs, since importing a framework
costs more than all of them. It records each batch that its model gets, and the tests read that.
"""

import json
import os
import socket
import subprocess
import sys
import zlib
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import headrace
import numpy as np
import torch
from PIL import Image
from torchvision import datasets, transforms

SAMPLES = 24
GLOBAL_BATCH = 8
STEPS = SAMPLES // GLOBAL_BATCH
MODULES = {"headrace": headrace, "torch": torch.utils.data}  # Each has a DataLoader.
TRANSFORM = transforms.Compose([transforms.RandomCrop(8), transforms.ToTensor()])
open_with_pillow = Image.open


# In a job.


def forbid_pillow():
    """The proof of the native path: a dataset that runs as under torch now fails."""

    def refuse(path, *_):
        raise AssertionError(f"Pillow was asked for {path}")

    Image.open = refuse


def load_with_pillow(path):
    return open_with_pillow(path).convert("RGB")


def image_folder(kind):
    own_loader = {"loader": load_with_pillow} if kind == "torch" else {}
    return datasets.ImageFolder("images", TRANSFORM, **own_loader)


def own_generator():
    """Without one, the order would depend on how many numbers the ops have drawn before."""
    return torch.Generator().manual_seed(0)


def record(run, rank, images, labels, **facts):
    assert torch.equal((images[:, 0, 0, 0] * 255).round().long(), labels)
    line = [run, labels.tolist(), zlib.crc32(images.numpy().tobytes()), facts]
    with open(f"rank-{rank}.jsonl", "a") as file:
        print(json.dumps(line), file=file)


# In a test.


class Step(NamedTuple):
    samples: list
    pixels: int
    facts: dict


def write_images(folder):
    """Each is a class of its own, and has its label in the red channel."""
    for label in range(SAMPLES):
        pixels = np.random.default_rng(label).integers(0, 256, (16, 16, 3), np.uint8)
        pixels[..., 0] = label
        (folder / f"{label:02}").mkdir(parents=True)
        Image.fromarray(pixels).save(folder / f"{label:02}" / "0.png")


def run_job(folder, script, *arguments, processes=1):
    """Returns each run's steps, as a list for each rank."""
    write_images(folder / "images")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    shared = {**os.environ, **address, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    shared |= {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, Path(__file__).with_name(script), *arguments]
    started = []
    try:
        for rank in range(processes):
            ranks = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": processes}
            ranks = {name: str(value) for name, value in ranks.items() if processes > 1}
            started.append(subprocess.Popen(command, cwd=folder, env=shared | ranks))
        assert [process.wait(timeout=600) for process in started] == [0] * processes
    finally:
        for process in started:
            process.kill()

    runs = defaultdict(list)
    for file in sorted(folder.glob("rank-*.jsonl")):
        own = defaultdict(list)
        for run, *step in map(json.loads, file.read_text().splitlines()):
            own[run].append(Step(*step))
        for run, steps in own.items():
            runs[run].append(steps)
    return dict(runs)


def without_pixels(ranks):
    """torchvision's ops draw other numbers than ours."""
    return [[(step.samples, step.facts) for step in steps] for steps in ranks]


def assert_whole_epochs(ranks, world_size, epochs):
    """Each epoch has each sample once, in an order of its own."""
    assert [len(steps) for steps in ranks] == [epochs * STEPS] * world_size
    order = [i for together in zip(*ranks, strict=True) for step in together for i in step.samples]
    orders = {tuple(order[first : first + SAMPLES]) for first in range(0, len(order), SAMPLES)}
    assert [sorted(each) for each in orders] == [list(range(SAMPLES))] * epochs
