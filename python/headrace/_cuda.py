"""Every call that needs a GPU, through the caller's torch. Tests simulate one in its place."""

import contextlib
from typing import Any


class Cuda:
    """For a CPU `device` it can only pin. Only the training loop's thread calls it."""

    def __init__(self, torch: Any, device: Any) -> None:
        self._torch = torch
        self._side: Any = torch.cuda.Stream(device) if device.type == "cuda" else None

    def pinned(self, size: int) -> Any:
        """PyTorch gives this out again only after every copy from it has finished."""
        torch = self._torch
        # Pinning opens a context on the current GPU, which may be another rank's.
        guard = contextlib.nullcontext() if self._side is None else torch.cuda.stream(self._side)
        with guard:
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def send(self, host: Any) -> Any:
        """Starts a copy to the device on a side stream. No other stream waits for it yet."""
        with self._torch.cuda.stream(self._side):
            return host.to(self._side.device, non_blocking=True)

    def receive(self, sent: Any) -> None:
        """Makes the current stream's later work wait for the copies started so far."""
        current = self._torch.cuda.current_stream(self._side.device)
        current.wait_stream(self._side)
        sent.record_stream(current)

    def move(self, tensor: Any) -> Any:
        """Copies it on the current stream, unless it is on the device already."""
        return tensor.to(self._side.device, non_blocking=True)

    def side_stream(self) -> tuple[int, int]:
        """The device's number, and the side stream as a CUstream."""
        return self._side.device.index, self._side.cuda_stream

    def empty(self, shape: list[int], dtype: str) -> Any:
        """Device memory for work on the side stream. `receive` lets the current stream use it."""
        torch = self._torch
        with torch.cuda.stream(self._side):
            return torch.empty(shape, dtype=getattr(torch, dtype), device=self._side.device)


def find(torch: Any, device: Any) -> Cuda | None:
    if not torch.cuda.is_available():
        return None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device is {device}, but this process sees no such GPU")
    return Cuda(torch, device)
