"""The loader, as PyTorch's users know one."""

import importlib
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from . import _arrays, _core
from ._checks import PathLike, flag, wrong_type
from ._dataset import Dataset
from ._pipeline import Pipeline, pipelines_of


class Padded(NamedTuple):
    """A batch of arrays whose shapes differ."""

    values: Any
    """Padded with zeros to the batch's largest."""
    shapes: Any
    """Each sample's own shape: int64, N × dimensions."""


class Loader:
    """Makes batches on background threads, ahead of the loop and across the ends of epochs.

    Each loop over it is one epoch, in a new order. A batch is a tuple with an item for each field:
    a tensor (N×C×H×W for images, int64 for labels), a list for text and bytes, or a `Padded` for
    arrays whose shapes differ. It is yours to keep and to change.

    Args:
        dataset: A file made by `write`; a list, folder or pattern of them; or a `Dataset`.
        batch_size: Samples in a batch.
        shuffle: A new order each epoch.
        transform: A list of ops from `headrace.transforms`, or a torchvision Compose, for the first
            image field; or a dict of those by field name. By default, the Dataset's own.
        seed: Fixes the order and every random op, at any number of threads.
        drop_last: Leave out an epoch's last batch if it is short.
        threads: 0 takes the cores that this process may use.
        prefetch: How many batches are made ahead. 0 chooses by their size.
        fields: The fields to load, in this order. By default all, as stored.
        fast_decode: Let a resize decode a large JPEG at a reduced scale. The pixels then differ
            slightly from Pillow's.
        output: "torch" or "numpy". By default torch, if it is installed.
        as_dict: Give each batch as a dict by field name.
        with_index: Add a last item, "index": each sample's index in the dataset.

    Raises:
        TypeError, ValueError: An argument is wrong, or the ops cannot work on this dataset.
        OSError: The file cannot be read.
        FormatError: The file is damaged. The loop raises it too, for a damaged sample.
    """

    def __init__(
        self,
        dataset: PathLike | Sequence[PathLike] | Dataset,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        transform: Any = None,
        seed: int = 0,
        drop_last: bool = False,
        threads: int = 0,
        prefetch: int = 0,
        fields: Sequence[str] | None = None,
        fast_decode: bool = False,
        output: Literal["torch", "numpy"] | None = None,
        as_dict: bool = False,
        with_index: bool = False,
    ) -> None:
        options = dict(locals())  # The core takes and checks its own, by name: see options.h.
        del options["self"]
        self.dataset: Dataset = _opened(dataset)
        self._as_dict = flag("as_dict", as_dict)
        self._with_index = flag("with_index", with_index)
        if with_index and "index" in self.dataset.fields:
            raise ValueError(f"with_index: {self.dataset.path} has a field named 'index' already")
        if output is None:
            output = "torch" if _arrays.has_torch() else "numpy"
        if not isinstance(output, str) or output not in ("torch", "numpy"):
            raise ValueError(f"output must be 'torch' or 'numpy', not {output!r}")
        self._torch = importlib.import_module("torch") if output == "torch" else None
        self._convert = _arrays.torch_converter() if self._torch else _arrays.to_numpy
        self._loop: object = None  # Stands for the newest loop.

        pipelines = pipelines_of(
            self.dataset.transform if transform is None else transform, self.dataset
        )
        self._core = _core.Loader(self.dataset._core, options, _native_ops(pipelines))
        self._in_python = _with_callables(pipelines)

    def __len__(self) -> int:
        """Batches in an epoch."""
        return len(self._core)

    def __iter__(self) -> Iterator[Any]:
        """Starts an epoch: the next one, if the last loop was left early."""
        self._core.begin_epoch()
        self._loop = object()
        return _Epoch(self, self._loop)

    @property
    def batch_size(self) -> int:
        return int(self._core.options()["batch_size"])

    @property
    def epoch(self) -> int:
        """The epoch that the next batch belongs to, from 0."""
        return self._core.epoch()

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop this epoch. Only needed to repeat or skip epochs."""
        self._core.set_epoch(epoch)

    def set_transform(self, transform: Any) -> None:
        """Changes the ops from the next batch on, as progressive resizing does."""
        pipelines = pipelines_of(transform, self.dataset)
        self._core.set_transforms(_native_ops(pipelines))
        self._in_python = _with_callables(pipelines)

    def __repr__(self) -> str:
        options = self._core.options()
        shown = ", ".join(f"{name}={options[name]}" for name in _SHOWN)
        plan = self._core.describe().splitlines()
        plan += [f"{name}: then in Python, {p.callables}" for name, p in self._in_python.items()]
        head = f"Loader({str(self.dataset.path)!r}, {shown}): {len(self)} batches\n"
        return head + textwrap.indent("\n".join(plan), "  ")

    def _next(self) -> Any:
        batch = self._core.next()
        if batch is None:
            return None
        columns, indices = batch
        items: dict[str, Any] = {}
        for name, values, shapes in columns:
            if name in self._in_python:
                items[name] = self._call_on_each(self._in_python[name], values, shapes)
            elif isinstance(values, list):
                items[name] = values
            elif shapes is None:
                items[name] = self._convert(values)
            else:
                items[name] = Padded(self._convert(values), self._convert(shapes))
        if self._with_index:
            items["index"] = self._convert(indices)
        return items if self._as_dict else tuple(items.values())

    def _call_on_each(self, pipeline: Pipeline, values: Any, shapes: _core.Array | None) -> Any:
        if pipeline.is_pil:
            values = [_arrays.to_pil(image.transpose(1, 2, 0)) for image in values.numpy()]
        elif not isinstance(values, list):
            values = self._convert(values)
        if shapes is not None:
            values = [v[tuple(map(slice, s))] for v, s in zip(values, shapes.numpy(), strict=True)]
        for function in pipeline.callables:
            values = [function(value) for value in values]
        if isinstance(values[0], str | bytes):
            return values
        if hasattr(values[0], "getbands"):  # Still PIL images.
            values = [np.atleast_3d(np.array(image)).transpose(2, 0, 1) for image in values]
        if self._torch:
            return importlib.import_module("torch.utils.data").default_collate(values)
        return np.stack(values)


_SHOWN = ("batch_size", "shuffle", "seed", "drop_last", "threads")


class _Epoch(Iterator[Any]):
    """Not a generator, so that a loop can go on after an exception such as KeyboardInterrupt."""

    def __init__(self, loader: Loader, loop: object) -> None:
        self._loader: Loader | None = loader
        self._loop = loop

    def __next__(self) -> Any:
        loader = self._loader
        if loader is None:
            raise StopIteration
        if loader._loop is not self._loop:
            raise RuntimeError(
                "a newer loop over this Loader has begun; two at once need a Loader each"
            )
        batch = loader._next()
        if batch is None:
            self._loader = None
            raise StopIteration
        return batch


def _opened(dataset: PathLike | Sequence[PathLike] | Dataset) -> Dataset:
    if isinstance(dataset, Dataset):
        if type(dataset).__getitem__ is not Dataset.__getitem__:
            raise TypeError("dataset: a Loader reads the file, and would skip your __getitem__")
        return dataset
    paths = dataset if isinstance(dataset, list | tuple) else [dataset]
    if not all(isinstance(path, str | bytes) or hasattr(path, "__fspath__") for path in paths):
        wanted = "a path or a headrace.Dataset (headrace.write converts any other)"
        raise wrong_type("dataset", wanted, dataset)
    return Dataset(dataset)


def _native_ops(pipelines: dict[str, Pipeline]) -> dict[str, list[_core.Op]]:
    return {name: pipeline.ops for name, pipeline in pipelines.items()}


def _with_callables(pipelines: dict[str, Pipeline]) -> dict[str, Pipeline]:
    return {name: pipeline for name, pipeline in pipelines.items() if pipeline.callables}
