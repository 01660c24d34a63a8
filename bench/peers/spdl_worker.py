"""SPDL, as in its ImageNet example: a stage decodes whole batches through FFmpeg's filters.

SPDL leaves normalizing to the GPU. Here the same stage does it with NumPy, which frees the GIL.
"""

import math
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import spdl.io
from spdl.pipeline import PipelineBuilder
from work import Made, Work

AHEAD = 2
work = Work()
side = work.size("RandomResizedCrop" if work.training else "CenterCrop")
mean, scale = (v.astype(np.float32).reshape(3, 1, 1) for v in (work.mean, 1 / work.std))


def random_crop(width: int, height: int) -> str:
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1)
        ratio = (4 / 3) ** random.uniform(-1, 1)
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < w <= width and 0 < h <= height:
            return f"crop={w}:{h}:{random.randint(0, width - w)}:{random.randint(0, height - h)}"
    return f"crop={min(width, height)}:{min(width, height)}"


def filters(width: int, height: int) -> str:
    if work.training:
        flip = ",hflip" if random.random() < 0.5 else ""
        return f"{random_crop(width, height)},scale={side}:{side}:flags=bilinear{flip}"
    short = work.size("Resize")
    size = f"{short}:{short}:force_original_aspect_ratio=increase"
    return f"scale={size}:flags=bilinear,crop={side}:{side}"


def load(indices: list[int]) -> tuple[Any, Any]:
    batch = np.empty((len(indices), 3, side, side), np.float32)
    for out, index in zip(batch, indices, strict=True):
        packets = spdl.io.demux_image(work.jpegs[index])
        description = filters(packets.width, packets.height) + ",format=pix_fmts=rgb24"
        frame = spdl.io.decode_packets(packets, filter_desc=description)
        out[...] = spdl.io.to_numpy(spdl.io.convert_frames(frame)).transpose(2, 0, 1)
        out -= mean
        out *= scale
    return batch, np.array(indices)


def shuffled() -> Iterator[int]:
    while True:
        yield from random.sample(range(len(work.jpegs)), len(work.jpegs))


def batches() -> Iterator[tuple[Any, Any]]:
    pipeline = (
        PipelineBuilder()
        .add_source(shuffled())
        .aggregate(work.batch_size)
        .pipe(load, concurrency=work.threads)
        .add_sink(AHEAD)
        .build(num_threads=work.threads, max_failures=0)
    )
    with pipeline.auto_stop():
        yield from pipeline


def make() -> Made:
    random.seed(work.seed)
    # The sink, the queue before it and the hand that joins them, and each call in progress.
    return batches(), AHEAD + 3 + work.threads


work.serve(make)
