"""Writes a dataset file from a path, a Python dataset or an iterable."""

import csv
import os
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from . import _core
from ._checks import PathLike, Progress, location_of, path_of, progress_of, wrong_type
from ._dataset import Dataset
from ._hugging_face import HuggingFaceSamples, is_hugging_face
from ._infer import BFLOAT16, ROLES, TYPES, Slot, Value, first_slots, items_of

# A sample's values, or else why it is bad, and its name.
_Entry: TypeAlias = tuple[list[Value] | str, str]
_Summary: TypeAlias = tuple[Path, int, int, list[str]]

# The schema is settled on this much of the source, so that it rarely has to change.
_HEAD_SAMPLES = 1024
_HEAD_BYTES = 64 << 20

# What the segmentation datasets of Hugging Face call their second image.
_MASK_COLUMNS = ("annotation", "label", "segmentation")


def write(
    source: Any,
    path: PathLike,
    *,
    split: str | None = None,
    labels: Literal["fine", "coarse", "both"] | None = None,
    classes_from: PathLike | None = None,
    root: PathLike | None = None,
    decimal: Literal["point", "comma"] | None = None,
    on_error: Literal["stop", "skip"] = "stop",
    exif: Literal["ignore", "apply"] = "ignore",
    part: tuple[int, int] | None = None,
    overwrite: bool = False,
    threads: int = 0,
    compress: Sequence[str] = (),
    encoding: Literal["keep", "jpeg", "png", "raw", "lz4"] = "keep",
    max_side: int = 0,
    quality: int = 90,
    raw_share: float = 0,
    seek_index: bool = True,
    names: Sequence[str] | None = None,
    types: Mapping[str, str] | None = None,
    classes: Sequence[str] | None = None,
    progress: Progress | None = None,
) -> Dataset:
    """Converts `source` into a dataset file, and opens it. After an error `path` is as it was.

    Each sample is read once and stored as it comes, so leave random transforms to the Loader. If
    the source is a path, an interrupted write goes on where it stopped. What is left out is a
    warning.

    Args:
        source: A path, as `headrace write` takes; an indexable dataset, such as torchvision's or a
            list; a Hugging Face dataset; or any iterable. A sample is a tuple, a dict or one value,
            of PIL images, arrays, tensors, numbers, text, bytes or paths of files. The schema is
            inferred.
        path: The file to make, by convention named *.hr.
        split: For a path or a Hugging Face dataset with several splits. By default "train".
        labels: For a path that holds CIFAR-100. By default "fine".
        classes_from: For a path: a dataset, or a text file of names, whose classes to follow.
        root: For a manifest: the folder or archive in which its paths lie.
        decimal: For a manifest whose numbers could be read either way.
        on_error: "skip" leaves out a bad sample, and lists it in PATH.rejects.csv.
        exif: "apply" turns images upright, and their masks, boxes and keypoints with them.
        part: (I, N) writes only share I, from 0, of N. `path` is then a folder, unless it
            ends in .hr.
        overwrite: Replace `path` if it exists.
        threads: 0 takes the cores that this process may use.
        compress: The fields to compress with LZ4.
        encoding: How to store images. "keep" leaves encoded ones encoded, and pixels as pixels.
        max_side: Shrink an image whose longer side is above this.
        quality: From 1 to 100, for the JPEGs that the writer encodes.
        raw_share: The share of images stored as pixels whatever the encoding.
        seek_index: Index each JPEG, so that the loader decodes only what a crop needs.
        names: The fields' names. A tuple's are by default "image", "label" and the like.
        types: A type by field name, where the inferred one is not what you mean. For samples:
            "image", "array", "text", "bytes", "mask", "boxes" or "keypoints".
        classes: The name of each label. By default the source's `classes`, if they fit.
        progress: Called with the samples done and their total, which is 0 if unknown.

    Raises:
        TypeError, ValueError: An argument or a sample is wrong.
        OSError: A file cannot be read or written, or `path` exists.
        FormatError: The source or one of its images is damaged.
    """
    options = dict(locals())  # The core takes and checks its own, by name: see options.h.
    out = path_of("path", path)
    report = progress_of(progress)
    if part is not None:
        if (
            not isinstance(part, tuple | list)
            or len(part) != 2
            or not all(hasattr(n, "__index__") for n in part)
        ):
            raise wrong_type("part", "a pair of integers (I, N)", part)
        if not 0 <= part[0] < part[1]:
            raise ValueError(f"there is no part {part}; the parts of N count from 0 to N-1")
        options["part"], options["parts"] = part
    types = {} if types is None else types
    if not isinstance(types, Mapping) or not all(
        isinstance(text, str) for item in types.items() for text in item
    ):
        raise wrong_type("types", "a dict from field names to types", types)

    if isinstance(source, str | bytes | os.PathLike):
        _refuse(options, ("names", "classes"), "Python samples, but the source is a path")
        for name in ("classes_from", "root"):
            if options[name] is not None:
                options[name] = str(location_of(name, options[name]))
        summary = _core.import_dataset(
            location_of("source", source), out, options, dict(types), report
        )
    else:
        _refuse(options, ("labels", "classes_from", "root", "decimal"), "a source that is a path")
        summary = _write_samples(_Samples(source, split, part, types, options), out, report)
    out, rejected, oriented, notes = summary
    if rejected:
        notes.append(f"rejected: {rejected}, listed in {out}.rejects.csv")
    if oriented and exif == "ignore":
        notes.append(f"images with an EXIF orientation: {oriented}; exif='apply' turns them")
    for note in notes:
        warnings.warn(note, stacklevel=2)
    dataset = Dataset(out)
    report(len(dataset), len(dataset))
    return dataset


def _refuse(options: dict[str, Any], names: Iterable[str], purpose: str) -> None:
    for name in names:
        if options[name] is not None:
            raise ValueError(f"{name} is for {purpose}")


class _Samples:
    """A Python source, and how its samples become values."""

    def __init__(
        self,
        source: Any,
        split: str | None,
        part: tuple[int, int] | None,
        types: Mapping[str, str],
        options: dict[str, Any],
    ) -> None:
        if not set(types.values()) <= set(TYPES):
            raise wrong_type("types", f"a dict from field names to one of {TYPES}", types)
        _core.check_write_options(options)  # Before a sample is read.
        self.options = options
        self.skips = options["on_error"] == "skip"
        self._names = _strings("names", options["names"])
        self._classes = _strings("classes", options["classes"])
        self._known_classes = _classes_of(source) if self._classes is None else tuple(self._classes)
        self._types = types
        self._images: list[Any] = [0] if _is_plain_image_folder(source) else []  # By key.
        self._labels: dict[Any, tuple[str, ...]] = {}
        self._keys: list[str | int] = []
        self.named: Iterable[tuple[Any, str]]
        if is_hugging_face(source):
            self.named = rows = HuggingFaceSamples(source, split, part)
            self._images, self._labels = rows.images, rows.labels
            self.total = _length_of(rows.dataset)
        else:
            _refuse(options, ["split"], "a source that is a path, or a Hugging Face dataset")
            index, count = part or (0, 1)
            share = range(
                _length_of(source) * index // count, _length_of(source) * (index + 1) // count
            )
            self.named = _named_samples(source, share, part is not None, self.skips)
            self.total = len(share)

    def read(self, index: int, sample: Any, before: list[Slot]) -> tuple[list[Slot], list[Value]]:
        """The slots as this sample widens them, and its values."""
        place = f"sample {index}"
        slots, values = [], []
        try:
            if isinstance(sample, _Unreadable):
                raise sample
            items = items_of(sample)
            if not before:
                self._keys, before = list(items), self._first_slots(items)
            if not items or items.keys() != set(self._keys):
                raise ValueError(f"its fields are {list(items)}, and the first's are {self._keys}")
            for slot, key in zip(before, self._keys, strict=True):
                place = f"sample {index}, field '{slot.name}'"
                values.append(slot.read(items[key]))
                slots.append(slot.widened(values[-1]))
                if self._classes and not slots[-1].classes and slot.classes == self._known_classes:
                    raise ValueError(
                        f"{values[-1]!s} is not one of the {len(self._classes)} classes"
                    )
                wanted = self._types.get(slot.name) in ROLES and getattr(values[-1], "size", 1) > 0
                if wanted and not slots[-1].follows_image:
                    raise ValueError(
                        f"its shape {slots[-1].shape} does not suit the type '{slot.role}'"
                    )
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{place}: {error}") from None
        return slots, values

    def _first_slots(self, items: dict[str | int, Any]) -> list[Slot]:
        slots = first_slots(items, self._names, self._types, self._known_classes)
        for position, (key, slot) in enumerate(zip(items, slots, strict=True)):
            if key in self._images and slot.name not in self._types:
                is_mask = key != self._images[0] and (bool(slot.role) or key in _MASK_COLUMNS)
                name = "image" if key == 0 and self._names is None else slot.name
                slots[position] = Slot(name, "image", role="mask" if is_mask else "")
            elif key in self._labels and not (self._classes and slot.classes):
                slots[position] = replace(slot, classes=self._labels[key])
            reshapes = self.options["max_side"] or self.options["exif"] == "apply"
            if (
                reshapes
                and "box" in slot.name.lower()
                and not slot.role
                and slot.name not in self._types
            ):
                raise ValueError(
                    f"field '{slot.name}' would not follow the image. Make it x1, y1, x2, y2 with "
                    "the type 'boxes', or give it the type 'array' to keep it as it is."
                )
        if self._classes and all(slot.classes is None for slot in slots):
            raise ValueError("classes: the samples have no label; name a field 'label'")
        return slots


class _Unreadable(ValueError):
    """Stands for a sample that its dataset failed to give."""


def _write_samples(samples: _Samples, path: Path, report: Progress) -> _Summary:
    file = _GrowingFile(path, samples.options)
    first_error = None
    try:
        for index, (sample, name) in enumerate(samples.named):
            try:
                slots, values = samples.read(index, sample, file.slots)
            except (TypeError, ValueError) as error:
                if not samples.skips:
                    raise
                first_error = first_error or error
                file.add(file.slots, (_printable(str(error)), name))
            else:
                paths = (str(value) for value in values if isinstance(value, Path))
                file.add(slots, (values, _printable(name or next(paths, ""))))
            report(index + 1, samples.total)
        if not file.slots:
            raise first_error or ValueError("source has no samples, so there is no schema to infer")
        return file.finish()
    finally:
        file.close()


class _GrowingFile:
    """A writer whose schema may widen: what it has written is then copied into a new file."""

    def __init__(self, path: Path, options: dict[str, Any]) -> None:
        self.slots: list[Slot] = []
        self._path = path
        self._options = options
        self._head: list[_Entry] = []
        self._head_bytes = 0
        self._writer: _core.Writer | None = None

    def add(self, slots: list[Slot], entry: _Entry) -> None:
        before, self.slots = self.slots, slots
        if self._writer is None:
            self._head.append(entry)
            self._head_bytes += sum(
                getattr(v, "nbytes", None) or sys.getsizeof(v) for v in entry[0]
            )
            if slots and (len(self._head) >= _HEAD_SAMPLES or self._head_bytes >= _HEAD_BYTES):
                self._start(self._head)
            return
        if slots != before:
            beside = self._path if self._path.is_dir() else self._path.parent
            with tempfile.TemporaryDirectory(dir=beside, prefix=".headrace-") as folder:
                self._writer.finish_as(Path(folder, "so-far.hr"))
                self.close()
                self._start(_read_back(Path(folder, "so-far.hr"), before))
        self._put(self._writer, entry)

    def finish(self) -> _Summary:
        return (self._writer or self._start(self._head)).finish()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def _start(self, entries: Iterable[_Entry]) -> _core.Writer:
        # The options for storing images apply only to fields without a fixed size.
        fixed = self._options["encoding"] in ("keep", "raw") and not self._options["max_side"]
        turns = self._options["exif"] == "apply"
        schema = [slot.field(fixed and not (turns and slot.role)) for slot in self.slots]
        self._writer = _core.Writer(self._path, schema, self._options)
        for entry in entries:
            self._put(self._writer, entry)
        self._head = []
        return self._writer

    def _put(self, writer: _core.Writer, entry: _Entry) -> None:
        values, name = entry
        if isinstance(values, str):
            writer.reject(name, values)
        else:
            writer.add([slot.to_core(v) for slot, v in zip(self.slots, values, strict=True)], name)


def _read_back(path: Path, slots: list[Slot]) -> Iterator[_Entry]:
    def value_of(index: int, slot: Slot) -> Value:
        value = dataset.stored(index, slot.name)
        if isinstance(value, _core.Array):
            return value.numpy().view(BFLOAT16) if value.dtype == "bfloat16" else value.numpy()
        return value if isinstance(value, str | bytes) else np.array(value)

    dataset = Dataset(path)._core
    rejects: dict[int, _Entry] = {}
    if (listed := Path(f"{path}.rejects.csv")).exists():
        with listed.open(newline="", encoding="utf-8", errors="backslashreplace") as rows:
            rejects = {int(r["position"]): (r["reason"], r["name"]) for r in csv.DictReader(rows)}
    indices = iter(range(len(dataset)))
    for position in range(len(dataset) + len(rejects)):
        if position in rejects:
            yield rejects[position]
        else:
            index = next(indices)
            yield [value_of(index, slot) for slot in slots], dataset.name(index)


def _named_samples(
    source: Any, share: range, is_part: bool, skips: bool
) -> Iterator[tuple[Any, str]]:
    indexable = (
        hasattr(source, "__getitem__") and isinstance(source, Sized) and not hasattr(source, "keys")
    )
    if _is_plain_image_folder(source):
        for file, label in source.samples[share.start : share.stop]:
            yield (Path(file), label), _printable(os.path.relpath(file, source.root))
    elif isinstance(source, Iterable) and not isinstance(source, Mapping) and not is_part:
        yield from ((sample, "") for sample in source)
    elif indexable:
        for index in share:
            try:
                yield source[index], ""
            except (OSError, ValueError) as error:
                if not skips:
                    raise
                yield _Unreadable(str(error)), ""
    else:
        kinds = (
            "a path or an indexable dataset, to take a part of it"
            if is_part
            else "a path, an indexable dataset or an iterable of samples"
        )
        raise wrong_type("source", kinds, source)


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
