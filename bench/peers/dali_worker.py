"""DALI on the CPU, as in its ImageNet examples: it decodes only a training crop."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from nvidia.dali import fn, pipeline_def, types
from work import Made, Work

AHEAD = 2
work = Work()


def graph() -> tuple[Any, Any]:
    jpegs, indices = fn.readers.file(
        files=work.jpegs, labels=list(range(len(work.jpegs))), random_shuffle=True
    )
    if work.training:
        side = work.size("RandomResizedCrop")
        images = fn.decoders.image_random_crop(
            jpegs, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3], num_attempts=10
        )
        images = fn.resize(images, size=[side, side], interp_type=types.INTERP_LINEAR)
    else:
        side = work.size("CenterCrop")
        images = fn.resize(
            fn.decoders.image(jpegs),
            resize_shorter=work.size("Resize"),
            interp_type=types.INTERP_LINEAR,
        )
    images = fn.crop_mirror_normalize(
        images,
        crop=[side, side],
        mean=work.mean.tolist(),
        std=work.std.tolist(),
        mirror=fn.random.coin_flip() if work.training else 0,
        dtype=types.FLOAT,
        output_layout="CHW",
    )
    return images, indices


def batches() -> Iterator[tuple[Any, Any]]:
    pipeline = pipeline_def(graph)(
        batch_size=work.batch_size,
        num_threads=work.threads,
        device_id=None,
        seed=work.seed,
        prefetch_queue_depth=AHEAD,
    )
    while True:
        images, indices = pipeline.run()
        yield np.asarray(images.as_tensor()), indices.as_array().ravel()


def make() -> Made:
    return batches(), AHEAD


work.serve(make)
