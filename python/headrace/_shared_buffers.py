"""Sends a worker process's batches through shared memory that is used again.

torch gives each batch new shared memory, and its page faults take longer than making the batch. So
a worker keeps a few buffers. A buffer's first byte says that it is in use: the worker sets it, and
the process that gets the batch clears it when the last view of the batch has gone.
"""

import os
import threading
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

_MIN_BYTES = 1 << 18
_MAX_BUFFERS = 8  # If the loop keeps more batches, the others travel as torch's do.
_HEADER_BYTES = 64

_buffers: list[torch.Tensor] = []
_lock = threading.Lock()
os.register_at_fork(after_in_child=_buffers.clear)


class _Outgoing(torch.Tensor):  # type: ignore[misc, unused-ignore]
    """It differs only in how it is sent, and arrives as a plain tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl


def outgoing(batch: torch.Tensor) -> torch.Tensor:
    """Outside a worker process, that is the batch itself."""
    if batch.nbytes < _MIN_BYTES or torch.utils.data.get_worker_info() is None:
        return batch
    return batch.as_subclass(_Outgoing) if batch.is_cpu and not batch.requires_grad else batch


def _take_buffer(size: int) -> torch.Tensor | None:
    with _lock:
        _buffers[:] = [each for each in _buffers if each[0] or len(each) >= size]
        buffer = next((each for each in _buffers if not each[0] and len(each) >= size), None)
        if buffer is None:
            if len(_buffers) >= _MAX_BUFFERS:
                return None
            storage = torch.UntypedStorage._new_shared(size)
            buffer = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
            _buffers.append(buffer)
        buffer[0] = 1
        return buffer


def _send(batch: _Outgoing) -> tuple[Any, ...]:
    plain = batch.as_subclass(torch.Tensor)
    end = _HEADER_BYTES + plain.nbytes
    buffer = _take_buffer(end)
    if buffer is None:
        return torch.as_tensor, (plain,)
    buffer[_HEADER_BYTES:end].view(plain.dtype).view(plain.shape).copy_(plain)
    return _receive, (buffer, end, plain.dtype, plain.shape)


def _receive(buffer: torch.Tensor, end: int, dtype: torch.dtype, shape: Any) -> torch.Tensor:
    whole = buffer.numpy()
    values = whole[_HEADER_BYTES:end]  # The batch's storage holds this very object.
    weakref.finalize(values, _release, whole, os.getpid())
    return torch.from_numpy(values).view(dtype).view(shape)


def _release(whole: Any, receiver: int) -> None:
    if os.getpid() == receiver:  # A forked child lets go of its own copy only.
        whole[0] = 0


ForkingPickler.register(_Outgoing, _send)
