"""Writes a dataset file from a path, a Python dataset or an iterable."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, Literal

import numpy as np

from . import _core
from ._checks import PathLike, path_of, wrong_type
from ._dataset import Dataset
from ._infer import BFLOAT16, TYPES, Slot, Value, first_slots, items_of

# The schema is settled on this much of the source, so that it rarely has to change.
_HEAD_SAMPLES = 1024
_HEAD_BYTES = 64 << 20


def write(
    source: Any,
    path: PathLike,
    *,
    split: Literal["train", "test"] | None = None,
    labels: Literal["fine", "coarse", "both"] | None = None,
    overwrite: bool = False,
    threads: int = 0,
    compress: Sequence[str] = (),
    encoding: Literal["keep", "jpeg", "png", "raw", "lz4"] = "keep",
    max_side: int = 0,
    quality: int = 90,
    raw_share: float = 0,
    seek_index: bool = True,
    names: Sequence[str] | None = None,
    types: Mapping[str, Literal["image", "array", "text", "bytes"]] | None = None,
    classes: Sequence[str] | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Dataset:
    """Converts `source` into a dataset file, and opens it. After an error no new file is left.

    Each sample is read once and stored as it comes, so leave random transforms to the Loader.

    Args:
        source: A path, as `headrace write` takes; an indexable dataset, such as torchvision's or a
            list; or any iterable. A sample is a tuple, a dict or one value, of PIL images, arrays,
            tensors, numbers, text, bytes or paths of files. The schema is inferred.
        path: The file to make, by convention named *.hr.
        split: For a path that holds both splits. By default "train".
        labels: For a path that holds CIFAR-100. By default "fine".
        overwrite: Replace `path` if it exists.
        threads: 0 takes the cores that this process may use.
        compress: The fields to compress with LZ4.
        encoding: How to store images. "keep" leaves encoded ones encoded, and pixels as pixels.
        max_side: Shrink an image whose longer side is above this.
        quality: From 1 to 100, for the JPEGs that the writer encodes.
        raw_share: The share of images stored as pixels whatever the encoding.
        seek_index: Index each JPEG, so that the loader decodes only what a crop needs.
        names: The fields' names. A tuple's are by default "image", "label" and the like.
        types: A type by field name, where the inferred one is not what you mean.
        classes: The name of each label. By default the source's `classes`, if they fit.
        progress: Called with the samples done and their total, which is 0 if unknown.

    Raises:
        TypeError, ValueError: An argument or a sample is wrong.
        OSError: A file cannot be read or written, or `path` exists.
        FormatError: The source or one of its images is damaged.
    """
    options = dict(locals())  # The core takes and checks its own, by name: see options.h.
    out = path_of("path", path)
    if progress is not None and not callable(progress):
        raise wrong_type("progress", "a callable", progress)
    report = progress or (lambda done, total: None)

    if isinstance(source, str | bytes | os.PathLike):
        for name in ("names", "types", "classes"):
            if options[name] is not None:
                raise ValueError(f"{name} is for Python samples, but the source is a path")
        _core.import_dataset(path_of("source", source), out, options, report)
    elif split is not None or labels is not None:
        raise ValueError("split and labels are for a source that is a path")
    else:
        _write_samples(source, out, options, report)
    dataset = Dataset(out)
    report(len(dataset), len(dataset))
    return dataset


def _write_samples(
    source: Any, path: Path, options: dict[str, Any], report: Callable[[int, int], object]
) -> None:
    names, classes = _strings("names", options["names"]), _strings("classes", options["classes"])
    types = options["types"] if options["types"] is not None else {}
    if not isinstance(types, Mapping) or not all(str(kind) in TYPES for kind in types.values()):
        raise wrong_type("types", f"a dict from field names to one of {TYPES}", types)
    if _is_plain_image_folder(source):
        types = {names[0] if names else "image": "image", **types}
    known_classes = _classes_of(source) if classes is None else tuple(classes)
    total = _length_of(source)

    file = _GrowingFile(path, options)
    keys: list[str | int] = []
    try:
        for index, (sample, name) in enumerate(_named_samples(source)):
            place = f"sample {index}"
            try:
                items = items_of(sample)
                if index == 0:
                    keys, file.slots = list(items), first_slots(items, names, types, known_classes)
                if not items or items.keys() != set(keys):
                    raise ValueError(f"its fields are {list(items)}, and the first's are {keys}")
                slots, values = [], []
                for slot, key in zip(file.slots, keys, strict=True):
                    place = f"sample {index}, field '{slot.name}'"
                    values.append(slot.read(items[key]))
                    slots.append(slot.widened(values[-1]))
                    if classes and slot.classes and not slots[-1].classes:
                        raise ValueError(f"{values[-1]!s} is not one of the {len(classes)} classes")
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"{place}: {error}") from None
            if index == 0 and classes and all(slot.classes is None for slot in slots):
                raise ValueError("classes: the samples have no label; name a field 'label'")
            paths = (_printable(str(value)) for value in values if isinstance(value, Path))
            file.add(slots, values, name or next(paths, ""))
            report(index + 1, total)
        if not keys:
            raise ValueError("source has no samples, so there is no schema to infer")
        file.finish()
    finally:
        file.close()


class _GrowingFile:
    """A writer whose schema may widen: what it has written is then copied into a new file."""

    def __init__(self, path: Path, options: dict[str, Any]) -> None:
        self.slots: list[Slot] = []
        self._path = path
        self._options = options
        self._head: list[tuple[list[Value], str]] = []
        self._head_bytes = 0
        self._writer: _core.Writer | None = None

    def add(self, slots: list[Slot], values: list[Value], name: str) -> None:
        before, self.slots = self.slots, slots
        if self._writer is None:
            self._head.append((values, name))
            self._head_bytes += sum(getattr(v, "nbytes", None) or sys.getsizeof(v) for v in values)
            if len(self._head) >= _HEAD_SAMPLES or self._head_bytes >= _HEAD_BYTES:
                self._start(self._head)
            return
        if slots != before:
            with tempfile.TemporaryDirectory(dir=self._path.parent, prefix=".headrace-") as folder:
                self._writer.finish_as(Path(folder, "so-far.hr"))
                self.close()
                so_far = _core.Dataset([Path(folder, "so-far.hr")])  # It outlives its name.
            self._start(_read_back(so_far, before))
        self._put(self._writer, values, name)

    def finish(self) -> None:
        (self._writer or self._start(self._head)).finish()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def _start(self, samples: Iterable[tuple[list[Value], str]]) -> _core.Writer:
        # The options for storing images apply only to fields without a fixed size.
        fixed = self._options["encoding"] in ("keep", "raw") and not self._options["max_side"]
        schema = [slot.field(fixed) for slot in self.slots]
        self._writer = _core.Writer(self._path, schema, self._options)
        for values, name in samples:
            self._put(self._writer, values, name)
        self._head = []
        return self._writer

    def _put(self, writer: _core.Writer, values: list[Value], name: str) -> None:
        writer.add([slot.to_core(v) for slot, v in zip(self.slots, values, strict=True)], name)


def _read_back(dataset: _core.Dataset, slots: list[Slot]) -> Iterator[tuple[list[Value], str]]:
    def value_of(index: int, slot: Slot) -> Value:
        value = dataset.stored(index, slot.name)
        if isinstance(value, _core.Array):
            return value.numpy().view(BFLOAT16) if value.dtype == "bfloat16" else value.numpy()
        return value if isinstance(value, str | bytes) else np.array(value)

    for index in range(len(dataset)):
        yield [value_of(index, slot) for slot in slots], dataset.name(index)


def _named_samples(source: Any) -> Iterator[tuple[Any, str]]:
    if _is_plain_image_folder(source):
        for file, label in source.samples:
            yield (Path(file), label), _printable(os.path.relpath(file, source.root))
    elif isinstance(source, Iterable) and not isinstance(source, Mapping):
        yield from ((sample, "") for sample in source)
    elif (
        hasattr(source, "__getitem__") and isinstance(source, Sized) and not hasattr(source, "keys")
    ):
        yield from ((source[index], "") for index in range(len(source)))  # type: ignore[index]
    else:
        raise wrong_type("source", "a path, an indexable dataset or an iterable of samples", source)


def _is_plain_image_folder(source: Any) -> bool:
    """Whether its samples are just its files, so that their bytes can be kept."""
    folder = sys.modules.get("torchvision.datasets.folder")
    return (
        folder is not None
        and getattr(type(source), "__getitem__", None) is folder.DatasetFolder.__getitem__
        and source.loader in (folder.default_loader, folder.pil_loader)
        and source.transform is None
        and source.target_transform is None
    )


def _length_of(source: Any) -> int:
    return len(source) if isinstance(source, Sized) else 0


def _classes_of(source: Any) -> tuple[str, ...]:
    if type(source).__name__ == "Subset":
        return _classes_of(source.dataset)
    classes = getattr(source, "classes", None)
    if not isinstance(classes, list | tuple) or getattr(source, "target_transform", None):
        return ()
    return tuple(_printable(", ".join(c) if isinstance(c, tuple) else str(c)) for c in classes)


def _strings(name: str, given: Any) -> list[str] | None:
    if given is None:
        return None
    if not isinstance(given, list | tuple) or not all(isinstance(item, str) for item in given):
        raise wrong_type(name, "a list of strings", given)
    return [_printable(item) for item in given]


def _printable(text: str) -> str:
    """A file's name need not be valid Unicode."""
    return text.encode(errors="backslashreplace").decode()
