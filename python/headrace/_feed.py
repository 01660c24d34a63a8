"""A batch's arrays as tensors: pinned, on the device and normalized there, as asked."""

import importlib
import warnings
from typing import Any

import numpy as np

from . import _arrays, _core, _cuda


class Feed:
    def __init__(self, device: Any, pin_memory: bool) -> None:
        self._torch = importlib.import_module("torch")
        self._as_tensor = _arrays.torch_converter()
        try:
            where = self._torch.device("cpu" if device is None else device)
        except (RuntimeError, TypeError, ValueError):
            where = None
        if where is None or where.type not in ("cpu", "cuda"):
            raise ValueError(f"device must be 'cpu', 'cuda' or such as 'cuda:1', not {device!r}")
        sends = where.type == "cuda"
        self._gpu = _cuda.find(self._torch, where) if sends or pin_memory else None
        if sends and not self._gpu:
            raise ValueError(f"device is {where}, but PyTorch finds no GPU")
        if pin_memory and not self._gpu:
            warnings.warn("pin_memory has no effect, since PyTorch finds no GPU", stacklevel=3)
        self.lender = _core.Lender() if self._gpu else None
        self.lent: dict[int, Any] = {}  # By address. It must outlive the workers.

    def restock(self) -> None:
        """Lends pinned buffers for the coming batches, and lets go of those that are done."""
        if self.lender and self._gpu:
            wanted, returned = self.lender.settle()
            for address in returned:
                del self.lent[address]
            for size in wanted:
                buffer = self._gpu.pinned(size)
                self.lent[buffer.data_ptr()] = buffer
                self.lender.lend(buffer.data_ptr(), size)

    def on_host(self, array: _core.Array) -> Any:
        return self._as_tensor(array)

    def tensor(self, array: _core.Array, pending: _core.Conversion | None = None) -> Any:
        values = self.send(self._as_tensor(array))
        if pending is None:
            return values
        numbers = self.send(self._torch.from_numpy(np.array([pending.offset, pending.scale], "f4")))
        offset, scale = numbers if pending.channels_last else numbers[..., None, None]
        return (values - offset).mul_(scale).to(getattr(self._torch, pending.dtype))

    def send(self, host: Any) -> Any:
        if not self._gpu:
            return host
        size = host.numel() * host.element_size()
        # The result is a view of PyTorch's own buffer, so that it learns of the user's copies too.
        lent = self.lent.get(host.data_ptr())
        buffer = self._gpu.pinned(size) if lent is None else lent
        pinned = buffer[:size].view(host.dtype).view(host.shape)
        return self._gpu.send(pinned.copy_(host) if lent is None else pinned)
