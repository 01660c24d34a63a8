"""A writer for Python's samples, whose schema may widen while it writes."""

import csv
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from . import _core
from ._dataset import Dataset
from ._sample_reader import Values
from ._slots import ABSENT, Slot
from ._values import BFLOAT16, Value

# A sample's values, or else why it is bad, and its name.
Entry: TypeAlias = tuple[Values | str, str]
Summary: TypeAlias = tuple[Path, int, int, int, list[str]]


class GrowingFile:
    """When the schema widens, what has been written is copied into a new file.

    Args:
        head: The most samples and bytes to hold back before the schema is first settled.
    """

    def __init__(
        self,
        path: Path,
        options: dict[str, Any],
        head: tuple[int, int],
    ) -> None:
        self.slots: list[Slot] = []
        self._path = path
        self._options = options
        self._max_head_samples, self._max_head_bytes = head
        self._head: list[Entry] = []
        self._head_bytes = 0
        self._has_all_samples = False
        self._position = 0  # Of the next entry in the writer.
        self._writer: _core.Writer | None = None

    def add(self, slots: list[Slot], entry: Entry) -> None:
        before, self.slots = self.slots, slots
        if self._writer is None:
            self._head.append(entry)
            values = [entry[0]] if isinstance(entry[0], str) else entry[0].values()
            self._head_bytes += sum(getattr(v, "nbytes", None) or sys.getsizeof(v) for v in values)
            is_full = len(self._head) >= self._max_head_samples
            if slots and (is_full or self._head_bytes >= self._max_head_bytes):
                self._start(self._head)
            return
        if slots != before:
            self._check_nothing_was_turned_amiss(before)
            so_far = self._copy_folder() / "so-far.hr"
            so_far.parent.mkdir(exist_ok=True)
            self._writer.finish_as(so_far)
            self._writer.close()
            self._start(_read_back(so_far, before))
        self._put(self._writer, entry)

    def _check_nothing_was_turned_amiss(self, before: list[Slot]) -> None:
        formats = {slot.key: slot.box_format for slot in before if slot.dtype is not None}
        for slot in self.slots:
            has_changed = formats.get(slot.key, slot.box_format) != slot.box_format
            if has_changed and self._options["exif"] == "apply":
                raise ValueError(
                    f"field '{slot.name}': its first boxes were turned in another format than its "
                    "later ones show. Give it the type 'xywh' or 'boxes'."
                )

    def finish(self) -> Summary:
        self._has_all_samples = True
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

    def _start(self, entries: Iterable[Entry]) -> _core.Writer:
        # The options for storing images apply only to fields without a fixed size.
        fixed = self._options["encoding"] in ("keep", "raw") and not self._options["max_side"]
        turns = self._options["exif"] != "ignore"
        slots = _kept(self.slots)
        boxes = [slot.name for slot in slots if slot.role == "boxes" and slot.follows_image]
        schema = [slot.field(fixed and not (turns and slot.role), boxes) for slot in slots]
        self._position = 0
        self._writer = _core.Writer(self._path, schema, self._options)
        for entry in entries:
            self._put(self._writer, entry)
        self._head = []
        shutil.rmtree(self._copy_folder(), ignore_errors=True)
        return self._writer

    def _put(self, writer: _core.Writer, entry: Entry) -> None:
        values, name = entry
        position, self._position = self._position, self._position + 1
        if isinstance(values, str):
            writer.reject(name, values)
            return
        pairs = [(slot, values.get(slot.key, ABSENT)) for slot in _kept(self.slots)]
        # A field that has had no value yet may still turn out to list objects.
        decided = [pair for pair in pairs if pair[0].is_settled or self._has_all_samples]
        unfit = next((slot for slot, value in decided if not slot.holds(value)), None)
        if unfit is None:
            writer.add([slot.to_core(value) for slot, value in pairs], name)
            return
        fault = f"sample {position}, field '{unfit.name}': it is None or empty; give it a value"
        if self._options["on_error"] != "skip":
            raise TypeError(fault)
        writer.reject(name, fault)


def _kept(slots: list[Slot]) -> list[Slot]:
    return [slot for slot in slots if slot.type != "skip"]


def _read_back(path: Path, slots: list[Slot]) -> Iterator[Entry]:
    def value_of(index: int, slot: Slot) -> Value:
        value = dataset.stored(index, slot.name)
        if isinstance(value, _core.Array):
            return value.numpy().view(BFLOAT16) if value.dtype == "bfloat16" else value.numpy()
        return value if isinstance(value, str | bytes) else np.array(value)

    dataset = Dataset(path)._core
    rejects: dict[int, Entry] = {}
    if (listed := Path(f"{path}.rejects.csv")).exists():
        with listed.open(newline="", encoding="utf-8", errors="backslashreplace") as rows:
            rejects = {int(r["position"]): (r["reason"], r["name"]) for r in csv.DictReader(rows)}
    indices = iter(range(len(dataset)))
    for position in range(len(dataset) + len(rejects)):
        if position in rejects:
            yield rejects[position]
        else:
            index = next(indices)
            yield {slot.key: value_of(index, slot) for slot in _kept(slots)}, dataset.name(index)
