"""Launches the GPU's part of each batch on the side stream, in PyTorch's memory.

The C++ adapter's GpuDecoder does the same through LibTorch.
"""

from typing import Any, NamedTuple

from . import _core, _cuda


class Decoding(NamedTuple):
    """The images of a batch that the GPU is making."""

    batch: _core.GpuBatch
    launch: _core.GpuLaunch
    tensors: list[Any]

    def by_column(self) -> dict[int, list[Any]]:
        """Each column's values, or each of its samples."""
        columns: dict[int, list[Any]] = {}
        for planned, tensor in zip(self.batch.tensors, self.tensors, strict=True):
            columns.setdefault(planned.column, []).append(tensor)
        return columns

    def finish(self) -> list[int]:
        """Waits for the GPU, and returns the dataset's indices of the damaged samples.

        Raises RuntimeError if the GPU has failed, or if its images differ from the CPU's.
        """
        damaged = self.batch.wait(self.launch)
        if self.batch.is_checked and not damaged:
            pairs = zip(self.batch.tensors, self.tensors, strict=True)
            copies = [tensor.flatten()[: planned.checked_values].cpu() for planned, tensor in pairs]
            self.batch.check([copy.data_ptr() for copy in copies])
        return damaged


class Decoder:
    def __init__(self, gpu: _cuda.Cuda) -> None:
        self._gpu = gpu
        index, self._stream = gpu.side_stream()
        self._device = _core.GpuDevice(index)
        self._workspace: Any = None  # All launches share it, since they are on one stream.

    def start(self, batch: _core.GpuBatch, staging: Any) -> Decoding:
        """`staging` is the pinned buffer that `batch.staging` lies in, or None."""
        tensors = [self._gpu.empty(planned.shape, planned.dtype) for planned in batch.tensors]
        if not _has_room(self._workspace, batch.workspace_bytes):
            self._workspace = self._gpu.empty([batch.workspace_bytes], "uint8")
        pinned = staging
        if not _has_room(staging, batch.staged_bytes):
            pinned = self._gpu.pinned(batch.staged_bytes)
        launch = batch.launch(
            self._device,
            (pinned.data_ptr(), pinned.nbytes),
            (self._workspace.data_ptr(), self._workspace.nbytes),
            [tensor.data_ptr() for tensor in tensors],
            self._stream,
            (pinned, self._workspace, tensors),
        )
        return Decoding(batch, launch, tensors)


def _has_room(buffer: Any, size: int) -> bool:
    return buffer is not None and buffer.nbytes >= size
