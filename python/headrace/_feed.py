"""A batch's arrays as tensors: pinned, on the device and normalized there, as asked.

As one batch is handed over, the copy of the next is started, and then runs beside the training
step. The C++ adapter's Feed does the same through LibTorch.
"""

import importlib
import warnings
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _core, _cuda


class _Sent(NamedTuple):
    """A column whose copies have been started."""

    values: list[Any]  # The column's values, or each of its samples.
    numbers: Any  # The offsets and scales of its pending conversion, as two rows, or None.


class _SentBatch(NamedTuple):
    indices: _core.Array  # Its address tells this batch from every other.
    columns: dict[str, _Sent]


class Feed:
    def __init__(self, device: Any, pin_memory: bool) -> None:
        self._torch = importlib.import_module("torch")
        self.as_tensor = _arrays.torch_converter()
        try:
            where = self._torch.device("cpu" if device is None else device)
        except (RuntimeError, TypeError, ValueError):
            where = None
        if where is None or where.type not in ("cpu", "cuda"):
            raise ValueError(f"device must be 'cpu', 'cuda' or such as 'cuda:1', not {device!r}")
        self.sends: bool = where.type == "cuda"
        self._gpu = _cuda.find(self._torch, where) if self.sends or pin_memory else None
        if self.sends and not self._gpu:
            raise ValueError(f"device is {where}, but PyTorch finds no GPU")
        if pin_memory and not self._gpu:
            warnings.warn("pin_memory has no effect, since PyTorch finds no GPU", stacklevel=5)
        self.lender = _core.Lender() if self._gpu else None
        self.lent: dict[int, Any] = {}  # The pinned buffers by address. It outlives the workers.
        self._ahead: _SentBatch | None = None

    def restock(self) -> None:
        """Lends pinned buffers for the coming batches, and lets go of those that nobody needs."""
        if not self.lender or not self._gpu:
            return
        wanted, unwanted = self.lender.settle()
        for address in unwanted:
            del self.lent[address]
        for size in wanted:
            buffer = self._gpu.pinned(size)
            self.lent[buffer.data_ptr()] = buffer
            self.lender.lend(buffer.data_ptr(), size)

    def send_ahead(self, coming: "_core._Batch | None") -> None:
        """Starts the copies of a batch that has not been asked for yet."""
        self._ahead = None if coming is None else self._send(coming)

    def tensors(self, batch: "_core._Batch") -> dict[str, Any]:
        """The batch's columns of numbers by name, ready for the current stream.

        A listed column is a list of tensors.
        """
        columns, indices, _ = batch
        sent, self._ahead = self._ahead, None
        if sent is None or sent.indices.address != indices.address:
            sent = self._send(batch)
        tensors = {}
        for name, values, shapes, pending, _ in columns:
            if name not in sent.columns:
                continue
            received = self._receive(sent.columns[name], pending)
            if pending is not None and shapes is not None:
                _fill_padding(received[0], shapes, pending)
            tensors[name] = received if isinstance(values, tuple) else received[0]
        return tensors

    def _send(self, batch: "_core._Batch") -> _SentBatch:
        columns, indices, _ = batch
        sent = {}
        for name, values, _, pending, _ in columns:
            if isinstance(values, list):
                continue
            arrays = values if isinstance(values, tuple) else (values,)
            tensors = list(map(self._on_host, arrays))
            numbers = None
            if pending is not None:
                numbers = self._torch.from_numpy(np.array([pending.offset, pending.scale], "f4"))
            if self._gpu and self.sends:
                if numbers is not None:
                    numbers = self._gpu.send(_pinned_copy(self._gpu, numbers))
                tensors = list(map(self._gpu.send, tensors))
            sent[name] = _Sent(tensors, numbers)
        return _SentBatch(indices, sent)

    def _receive(self, sent: _Sent, pending: _core.Conversion | None) -> list[Any]:
        if self._gpu:
            for tensor in (*sent.values, sent.numbers):
                if tensor is not None and tensor.is_cuda:
                    self._gpu.receive(tensor)
        if pending is None:
            return sent.values
        offset, scale = sent.numbers if pending.channels_last else sent.numbers[..., None, None]
        dtype = getattr(self._torch, pending.dtype)
        return [(values - offset).mul_(scale).to(dtype) for values in sent.values]

    def _on_host(self, array: _core.Array) -> Any:
        tensor = self.as_tensor(array)
        if not self.lender or not self._gpu or tensor.nbytes == 0:
            return tensor
        if self.lender.claim(array):
            return _view_like(self.lent.pop(array.address), tensor)
        return _pinned_copy(self._gpu, tensor)


def _fill_padding(images: Any, shapes: _core.Array, conversion: _core.Conversion) -> None:
    """Sets what lies beyond each sample's own height and width."""
    height_axis = 0 if conversion.channels_last else 1
    for image, shape in zip(images, shapes.numpy().tolist(), strict=True):
        for axis in (height_axis, height_axis + 1):
            margin = image.shape[axis] - shape[axis]
            image.narrow(axis, shape[axis], margin).fill_(conversion.pad_value)


def _view_like(buffer: Any, model: Any) -> Any:
    """The result shares the buffer's storage, so that PyTorch learns of the user's copies too."""
    return buffer[: model.nbytes].view(model.dtype).view(model.shape)


def _pinned_copy(gpu: _cuda.Cuda, host: Any) -> Any:
    return _view_like(gpu.pinned(host.nbytes), host).copy_(host)
