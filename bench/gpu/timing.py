"""Times a loop over batches, without making the loop wait for the GPU."""

import time
from collections.abc import Callable, Iterator

import torch
from report import Figures

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if GPU else "cpu")
NO_GPU = "there is no GPU"

Batch = tuple[torch.Tensor, torch.Tensor]
Step = Callable[[torch.Tensor, torch.Tensor], object]


class Mark:
    """The moment when the device has done all the work that is queued so far."""

    def __init__(self) -> None:
        self._time = time.perf_counter()
        if GPU:
            self._event = torch.cuda.Event(enable_timing=True)
            self._event.record()

    def seconds_since(self, earlier: "Mark") -> float:
        if not GPU:
            return self._time - earlier._time
        self._event.synchronize()
        return earlier._event.elapsed_time(self._event) / 1000


def time_loop(batches: Iterator[Batch], step: Step, seconds: float, burst: int) -> Figures:
    """A DataLoader's workers deliver together, so the loop takes whole bursts of batches."""
    if GPU:
        torch.cuda.synchronize()
    deadline = time.perf_counter() + seconds
    start = Mark()
    waits: list[tuple[Mark, Mark]] = []
    count = 0
    while time.perf_counter() < deadline or len(waits) % burst != 0:
        asked = Mark()
        images, labels = next(batches)
        waits.append((asked, Mark()))
        step(images, labels)
        count += len(images)
    elapsed = Mark().seconds_since(start)
    waited = sum(arrived.seconds_since(asked) for asked, arrived in waits)
    return {
        "images_per_second": round(count / elapsed, 1),
        "waiting_share": round(waited / elapsed, 5),
        "batches": len(waits),
        "seconds": round(elapsed, 2),
    }


def measure(batches: Iterator[Batch], step: Step, seconds: float, burst: int = 1) -> Figures:
    """Leaves out the start-up, and the batches that were made ahead during it."""
    step(*next(batches))
    time_loop(batches, step, seconds / 4, burst)
    return time_loop(batches, step, seconds, burst)
