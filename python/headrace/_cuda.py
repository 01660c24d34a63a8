"""Every call that needs a GPU, through the caller's torch. Tests simulate one in its place."""

from typing import Any


class Cuda:
    """For a CPU `device` it pins, and sends nothing."""

    def __init__(self, torch: Any, device: Any) -> None:
        self._torch = torch
        self._side = torch.cuda.Stream(device) if device.type == "cuda" else None

    def pinned(self, size: int) -> Any:
        """PyTorch gives this out again only after every copy from it has finished."""
        return self._torch.empty(size, dtype=self._torch.uint8, pin_memory=True)

    def send(self, host: Any) -> Any:
        """Starts a copy. Work that is queued later on the current stream waits for it."""
        if self._side is None:
            return host
        current = self._torch.cuda.current_stream(self._side.device)
        with self._torch.cuda.stream(self._side):
            sent = host.to(self._side.device, non_blocking=True)
        current.wait_stream(self._side)
        sent.record_stream(current)
        return sent


def find(torch: Any, device: Any) -> Cuda | None:
    if not torch.cuda.is_available():
        return None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device is {device}, but this process sees no such GPU")
    return Cuda(torch, device)
