"""Random windows of tokens, beside the np.memmap batches of nanoGPT's training script."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import headrace
import numpy as np
import torch

NextBatch = Callable[[], tuple[torch.Tensor, torch.Tensor]]


def memmap_batches(path: Path, batch_size: int, length: int, reopens: bool) -> NextBatch:
    """nanoGPT maps the file anew for each batch, and slices inputs and targets one by one."""
    kept = np.memmap(path, np.uint16, "r")

    def next_batch() -> tuple[torch.Tensor, torch.Tensor]:
        tokens = np.memmap(path, np.uint16, "r") if reopens else kept
        starts = torch.randint(len(tokens) - length, (batch_size,)).tolist()

        def gather(shift: int) -> torch.Tensor:
            rows = (tokens[start + shift : start + shift + length] for start in starts)
            return torch.stack([torch.from_numpy(row.astype(np.int64)) for row in rows])

        return gather(0), gather(1)

    return next_batch


def headrace_batches(path: Path, batch_size: int, length: int) -> NextBatch:
    windows = headrace.token_windows(path, length + 1, stride=1, dtype="uint16")
    batches = iter(headrace.Loader(windows, batch_size, shuffle=True, threads=1))

    def next_batch() -> tuple[torch.Tensor, torch.Tensor]:
        (tokens,) = next(batches)
        return tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()

    return next_batch


def batches_per_second(next_batch: NextBatch, seconds: float) -> float:
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        next_batch()
        count += 1
    return count / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=200_000_000)
    parser.add_argument("--length", type=int, default=1024)
    arguments = parser.parse_args()
    length = arguments.length
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        bare, converted = Path(folder, "train.bin"), Path(folder, "train.hr")
        np.random.default_rng(0).integers(0, 50257, arguments.tokens, np.uint16).tofile(bare)
        headrace.write(bare, converted, types={"tokens": "uint16"})
        for size in (12, 64):
            loaders = {
                "np.memmap for each batch": memmap_batches(bare, size, length, reopens=True),
                "one np.memmap": memmap_batches(bare, size, length, reopens=False),
                "Headrace, in place": headrace_batches(bare, size, length),
                "Headrace, converted": headrace_batches(converted, size, length),
            }
            rounds = [[batches_per_second(f, 0.5) for f in loaders.values()] for _ in range(5)]
            for name, rates in zip(loaders, zip(*rounds, strict=True), strict=True):
                millions = statistics.median(rates) * size * length / 1e6
                print(f"{size}×{length}, {name}: {millions:.0f} million tokens a second")


if __name__ == "__main__":
    main()
