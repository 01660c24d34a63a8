"""Times a peer on photographs as they lie, in its own environment, for bench/in_place.py.

usage: one_epoch.py dali|turboloader PATH BATCH_SIZE THREADS BATCHES
"""

import json
import sys
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def dali(folder: str, batch_size: int, threads: int) -> Iterator[Any]:
    """As in its ImageNet examples: it decodes only the crop."""
    from nvidia.dali import fn, pipeline_def, types

    def graph() -> tuple[Any, Any]:
        jpegs, labels = fn.readers.file(file_root=folder, random_shuffle=True)
        images = fn.decoders.image_random_crop(
            jpegs, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3], num_attempts=10
        )
        images = fn.crop_mirror_normalize(
            fn.resize(images, size=[224, 224], interp_type=types.INTERP_LINEAR),
            mean=(255 * MEAN).tolist(),
            std=(255 * STD).tolist(),
            mirror=fn.random.coin_flip(),
            dtype=types.FLOAT,
            output_layout="CHW",
        )
        return images, labels

    pipeline = pipeline_def(graph)(batch_size=batch_size, num_threads=threads, device_id=None)
    while True:
        yield np.asarray(pipeline.run()[0].as_tensor())


def turboloader(tar: str, batch_size: int, threads: int) -> Iterator[Any]:
    """As in its quick start. It takes one tar of JPEGs, and does not antialias."""
    import turboloader

    loader = turboloader.DataLoader(
        tar,
        batch_size=batch_size,
        num_workers=threads,
        image_size=224,
        output_format="pytorch",
        transform=turboloader.ImageNetNormalize(),
        shuffle=True,
        train_aug=True,
    )
    for images, _ in loader:
        yield images


def main(peer: str, path: str, batch_size: int, threads: int, batches: int) -> None:
    times = []
    make = {"dali": dali, "turboloader": turboloader}[peer]
    for images in islice(make(path, batch_size, threads), batches):
        if images.shape != (batch_size, 3, 224, 224) or images.dtype != np.float32:
            sys.exit(f"{peer} gave a batch of {images.dtype} {images.shape}")
        times.append(time.perf_counter())
    print(json.dumps({"later": batch_size * (len(times) - 1) / (times[-1] - times[0])}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
