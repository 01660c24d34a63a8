"""The host's CPU time for a training crop, and the bytes that it sends to the device.

It needs no GPU. With --decode gpu the whole loader runs on the stand-in driver, which is told to
skip the GPU's own work: the copy, which is DMA, and the kernels. Build the target cuda_stand_in.
"""

import argparse
import os
import statistics
import sys
import time
import weakref
from collections import defaultdict
from pathlib import Path
from typing import Any

import headrace
import headrace.transforms as T
import torch

BATCH_SIZE = 256
OUTPUT_BYTES = 3 * 224 * 224 * 4


def use_stand_in() -> list[int]:
    """Returns a list that gets the bytes of each batch that is sent."""
    sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
    from headrace import _cuda, _decoder
    from simulated_gpu import SimulatedGpu

    class CachingGpu(SimulatedGpu):
        """Like PyTorch's allocators, it keeps the memory that is freed, and hands it out again."""

        def _allocated(self, size: int, allocate: str, *others: Any) -> Any:
            idle = cache[allocate, size]
            kept = idle.pop() if idle else super()._allocated(size, allocate, *others)
            lent = kept.numpy()
            weakref.finalize(lent, idle.append, kept)
            return torch.from_numpy(lent)

    cache: dict[tuple[str, int], list[Any]] = defaultdict(list)
    gpu = CachingGpu()
    _cuda.find = lambda *_: gpu
    sent: list[int] = []
    checked: list[bool] = []
    start = _decoder.Decoder.start

    def counted_start(decoder: Any, batch: Any, staging: Any) -> Any:
        sent.append(batch.staged_bytes)
        # The batches that the loader checks must be real, and the one before this has yet to run.
        checked.append(batch.is_checked)
        if not any(checked[-2:]):
            os.environ["CUDA_STAND_IN_FAULT"] = "idle"
        return start(decoder, batch, staging)

    _decoder.Decoder.start = counted_start
    return sent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a file of photographs, larger than the CPU's caches")
    parser.add_argument("--decode", choices=["cpu", "gpu"], default="gpu")
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()

    sent: list[int] = []
    options = {}
    if arguments.decode == "gpu":
        sent = use_stand_in()
        options = {"device": "cuda", "decode": "gpu"}
    ops = [
        T.RandomResizedCrop(224),
        T.RandomHorizontalFlip(),
        T.ToTensor(),
        T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    loader = headrace.Loader(
        arguments.dataset,
        BATCH_SIZE,
        shuffle=True,
        drop_last=True,
        threads=1,
        transform=ops,
        **options,
    )
    for _ in loader:  # The first epoch maps the file.
        pass

    times = []
    for _ in range(arguments.epochs):
        started = time.process_time()
        images = BATCH_SIZE * sum(1 for _ in loader)
        times.append((time.process_time() - started) / images * 1e6)
    spread = f"{min(times):.1f} to {max(times):.1f}"
    print(f"CPU time of all threads: {statistics.median(times):.1f} µs an image ({spread})")
    if sent:
        each = statistics.mean(sent) / BATCH_SIZE
        print(f"sent: {each:,.0f} bytes an image, 1/{OUTPUT_BYTES / each:.1f} of its float32")


if __name__ == "__main__":
    main()
