"""Writes a dataset file from a path, a Python dataset or an iterable."""

import csv
import os
import shutil
import sys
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
from ._infer import (
    BFLOAT16,
    ROLES,
    TYPES,
    EncodedImage,
    Slot,
    Value,
    facts_of,
    is_deep_picture,
    items_of,
)

# A sample's values, or else why it is bad, and its name.
_Entry: TypeAlias = tuple[list[Value] | str, str]
_Summary: TypeAlias = tuple[Path, int, int, int, list[str]]

# The schema is settled on this much of the source, so that it rarely has to change.
_HEAD_SAMPLES = 1024
_HEAD_BYTES = 64 << 20


def write(
    source: Any,
    path: PathLike,
    *,
    split: str | None = None,
    labels: Literal[
        "fine",
        "coarse",
        "both",
        "folder",
        "archive",
        "none",
        "instances",
        "captions",
        "keypoints",
        "boxes",
        "masks",
        "rotated",
    ]
    | None = None,
    classes_from: PathLike | None = None,
    root: PathLike | None = None,
    decimal: Literal["point", "comma"] | None = None,
    on_error: Literal["stop", "skip"] = "stop",
    exif: Literal["ignore", "apply"] = "ignore",
    depth: Literal["convert", "keep"] = "convert",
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
            For a path, "none" says that nothing in it is a split.
        labels: For a path that holds CIFAR-100. By default "fine". For images: "folder" or
            "archive" labels each by the name of that, and "none" gives no labels.
            docs/detection.md has the values for COCO, Pascal VOC and YOLO.
        classes_from: For a path: a dataset, or a text file of names, whose classes to follow.
        root: For a manifest: the folder or archive in which its paths lie.
        decimal: For a manifest whose numbers could be read either way.
        on_error: "skip" leaves out a bad sample, and lists it in PATH.rejects.csv.
        exif: "apply" turns images upright, and their masks, boxes and keypoints with them.
        depth: "keep" stores images of more than 8 bits or with extra bands as arrays of
            [bands, height, width], and masks as int32. "convert" makes them 8-bit.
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
            "image", "array", "text", "bytes", "mask", "boxes", "xywh", "keypoints" or "skip".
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
    out, rejected, oriented, narrowed, notes = summary
    if rejected:
        notes.append(f"rejected: {rejected}, listed in {out}.rejects.csv")
    if oriented and exif == "ignore":
        notes.append(f"images with an EXIF orientation: {oriented}; exif='apply' turns them")
    if narrowed:
        notes.append(
            f"images that lose bits or bands as 8-bit grey or RGB: {narrowed}; "
            "depth='keep' keeps them"
        )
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
        self._keys: list[str | int] = []  # Of a sample's values.
        self._kept_keys: list[str | int] = []  # Of those that become fields.
        self._reshapes = bool(options["max_side"]) or options["exif"] == "apply"
        self._labels: dict[Any, tuple[str, ...]] = {}  # The classes that the source declares.
        self._is_image_folder = _is_plain_image_folder(source)
        self.narrowed = 0  # Pictures that Pillow has made 8-bit. The core counts the files.
        self.notes: list[str] = []
        self.named: Iterable[tuple[Any, str]]
        if is_hugging_face(source):
            rows = HuggingFaceSamples(source, split, part, types, options["exif"] == "apply")
            self.named, self._labels, self.notes = rows, rows.labels, rows.notes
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
            if isinstance(sample, Exception):
                raise ValueError(str(sample))
            items = items_of(sample)
            if not before:
                before = self._first_slots(items)
            if not items or items.keys() != set(self._keys):
                raise ValueError(f"its fields are {list(items)}, and the first's are {self._keys}")
            for slot, key in zip(before, self._kept_keys, strict=True):
                place = f"sample {index}, field '{slot.name}'"
                if slot.type == "image" and not slot.role and is_deep_picture(items[key]):
                    if self.options["depth"] == "keep":
                        raise ValueError("it has more than 8 bits, and the first image has not")
                    self.narrowed += 1
                value = slot.read(items[key])
                widened = slot.widened(value)
                if widened is not slot:
                    self._check_widening(slot, widened, value, place)
                values.append(value)
                slots.append(widened)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{place}: {error}") from None
        return slots, values

    def final_notes(self, slots: list[Slot]) -> list[str]:
        guesses = [
            f"field '{slot.name}' was read as x1, y1, x2, y2; for COCO's boxes give it the type "
            "'xywh', or 'array' to keep it from following the image"
            for slot in slots
            if slot.has_guessed_box_format and slot.follows_image
        ]
        return list(dict.fromkeys([*self.notes, *guesses]))

    def _check_widening(self, slot: Slot, widened: Slot, value: Value, place: str) -> None:
        if slot.classes and not widened.classes:
            fault = f"{value!s} is not one of the {len(slot.classes)} classes"
            if self._classes and slot.classes == self._known_classes:
                raise ValueError(fault)
            self.notes.append(f"{place}: {fault}, so their names were left out")
        if slot.role and not widened.role:
            fault = (
                "a box is not x1, y1, x2, y2, so the field does not follow the image. Give it the "
                "type 'xywh' if it is x, y, width, height, or 'array' to keep it as it is."
            )
            if self._reshapes:
                raise ValueError(fault)
            self.notes.append(f"{place}: {fault}")
        is_given = self._types.get(slot.name) in (*ROLES, "xywh")
        if is_given and getattr(value, "size", 1) > 0 and not widened.follows_image:
            raise ValueError(f"its shape {widened.shape} does not suit the type '{slot.role}'")

    def _first_slots(self, items: dict[str | int, Any]) -> list[Slot]:
        """A slot for each field, before any value has widened it."""
        names = self._names or [key if isinstance(key, str) else "" for key in items]
        if self._names is not None and len(self._names) != len(items):
            raise ValueError(
                f"names has {len(self._names)} names, but a sample has {len(items)} fields"
            )
        facts = []
        for name, (key, item) in zip(names, items.items(), strict=True):
            is_declared_image = self._is_image_folder and key == 0
            each = facts_of(
                EncodedImage(item) if is_declared_image else item, name, isinstance(key, int)
            )
            facts.append(replace(each, declared="label") if key in self._labels else each)
        fields, notes = _core.infer_fields(facts, self.options, dict(self._types))
        self.notes += notes

        self._keys, self._kept_keys = list(items), []
        slots: list[Slot] = []
        for key, (name, kind, role, is_xywh, is_guess) in zip(items, fields, strict=True):
            if kind == "skip":
                continue
            self._kept_keys.append(key)
            slot = Slot(name, kind, is_xywh=is_xywh, has_guessed_box_format=is_guess)
            if role in ROLES:
                slot = replace(slot, role=role)
            elif role == "label":
                is_first = all(other.classes is None for other in slots)
                is_declared = key in self._labels
                takes_declared = is_declared and not (self._classes and is_first)
                classes = self._labels[key] if takes_declared else self._known_classes
                slot = replace(slot, classes=classes, may_be_unlabelled=is_declared)
            if kind == "image":
                slot = slot.keeping_depth(items[key], self.options)
            slots.append(slot)
        if self._classes and all(slot.classes is None for slot in slots):
            raise ValueError("classes: the samples have no label; name a field 'label'")
        return slots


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
        out, rejected, oriented, narrowed, notes = file.finish()
        narrowed += samples.narrowed
        return out, rejected, oriented, narrowed, [*samples.final_notes(file.slots), *notes]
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
            so_far = self._copy_folder() / "so-far.hr"
            so_far.parent.mkdir(exist_ok=True)
            self._writer.finish_as(so_far)
            self._writer.close()
            self._start(_read_back(so_far, before))
        self._put(self._writer, entry)

    def finish(self) -> _Summary:
        return (self._writer or self._start(self._head)).finish()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            shutil.rmtree(self._copy_folder(), ignore_errors=True)

    def _copy_folder(self) -> Path:
        """Where the file waits while it is copied. The next write clears what a killed one left."""
        if self._options.get("parts") and self._path.suffix != ".hr":
            return self._path / f".part-{self._options['part']}.widening"
        return self._path.with_name(f".{self._path.name}.widening")

    def _start(self, entries: Iterable[_Entry]) -> _core.Writer:
        # The options for storing images apply only to fields without a fixed size.
        fixed = self._options["encoding"] in ("keep", "raw") and not self._options["max_side"]
        turns = self._options["exif"] == "apply"
        schema = [slot.field(fixed and not (turns and slot.role)) for slot in self.slots]
        self._writer = _core.Writer(self._path, schema, self._options)
        for entry in entries:
            self._put(self._writer, entry)
        self._head = []
        shutil.rmtree(self._copy_folder(), ignore_errors=True)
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
                yield error, ""  # It stands for the sample, and is listed as a bad one.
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
