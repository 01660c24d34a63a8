"""Reads a Hugging Face dataset as its rows show it and its features declare it.

An image keeps its file's bytes wherever those give the pixels that the row shows.
"""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _core
from ._dataset import Dataset
from ._slots import UNLABELLED
from ._values import GREY_MODES, ORIENTATION_TAG, EncodedImage, to_json

_NUMBER_TYPES = ("bool", "int", "uint", "float", "double")
_CLASSES_TRIED = 64
_MAX_GROUP_ROWS = 1000  # As `datasets` writes them.


def is_hugging_face(source: Any) -> bool:
    library = sys.modules.get("datasets")
    kinds = ("Dataset", "IterableDataset", "DatasetDict", "IterableDatasetDict")
    return isinstance(source, tuple(getattr(library, k) for k in kinds if hasattr(library, k)))


def open_rows(
    dataset: Any, columns: Sequence[str] | None = None, mode: str | None = None
) -> tuple[Dataset, npt.NDArray[np.int64] | None] | str:
    """The table of a `datasets.Dataset` where it lies, or why its values would not be the rows'.

    Row i is the sample `indices[i]`, or i if there are none. The dataset's format and transform are
    not applied. `mode` is one of Pillow's that each image is converted to.
    """
    features = sys.modules["datasets"].Features(
        {name: dataset.features[name] for name in columns or dataset.features}
    )
    types = {}
    for name, feature in features.items():
        if dataset.data.column(name).null_count > 0:
            return f"its column '{name}' has null cells"
        if _kind(feature) == "Image" and feature.decode:
            if mode and feature.mode not in (None, mode):
                return f"its column '{name}' is converted to '{feature.mode}' first"
            features[name] = replace(feature, mode=mode or feature.mode)
            shown_mode = features[name].mode or _first_mode(dataset, name)
            if shown_mode not in ("L", "RGB"):
                return f"its column '{name}' has images of the mode '{shown_mode}'"
            types[name] = "image"
        elif _holds_numbers(feature):
            types[name] = "array"
        elif _kind(feature) != "Value" or "string" not in feature.dtype:
            return f"its column '{name}' holds neither images, numbers nor text"
    try:
        rows = _Rows(dataset, features, types)
    except ValueError as error:
        return str(error)
    mapping = dataset._indices  # That of shuffle(), select() and filter().
    return rows, None if mapping is None else mapping.column(0).to_numpy().astype(np.int64)


class _Rows(Dataset):
    def __init__(self, dataset: Any, features: Any, types: dict[str, str]) -> None:
        self._row_arguments = (dataset, features, types)
        self._describe(self._reopened([]), transform=None, as_dict=True)

    def _reopened(self, sources: list[list[str]]) -> _core.Dataset:
        from . import _arrow

        dataset, features, types = self._row_arguments
        batches = dataset.data.table.select(list(features)).to_batches(_MAX_GROUP_ROWS)
        if not batches:
            raise ValueError("it has no rows")
        files = [file["filename"] for file in dataset.cache_files]
        return _core.open_rows(
            files[0] if files else f"<Hugging Face dataset {dataset._fingerprint}>",
            dataset._fingerprint,
            [(*_arrow.exported(batch), batch.nbytes) for batch in batches],
            features.arrow_schema.metadata[b"huggingface"].decode(),
            types,
        )


def _first_mode(dataset: Any, name: str) -> str:
    first = dataset.with_format(None, columns=[name])[:1][name]
    return first[0].mode if first else "RGB"


def _holds_numbers(feature: Any) -> bool:
    if (element := _element_of(feature)) is not None:
        return _holds_numbers(element)
    return str(getattr(feature, "dtype", "")).startswith(_NUMBER_TYPES)


class HuggingFaceSamples:
    """Its rows, each with the name of its first image's file. A bad row is a ValueError."""

    def __init__(
        self,
        dataset: Any,
        split: str | None,
        part: tuple[int, int] | None,
        types: Mapping[str, str],
        writer_turns_images: bool,
    ) -> None:
        self.notes: list[str] = []
        self.labels: dict[str, tuple[str, ...]] = {}
        self._types = types
        self._writer_turns_images = writer_turns_images
        self._noted_nulls: set[str] = set()
        self._relabel: Callable[[Any], Any] = lambda values: values

        dataset = self._choose_split(dataset, split)
        if part is not None:
            dataset = dataset.shard(part[1], part[0], contiguous=True)
        shown_as = getattr(dataset, "format", {})
        # A transform of the user's own expects decoded images, and may give any columns.
        if shown_as.get("type") == "custom" or not dataset.features:
            self.dataset, self._images, self._fields = dataset, [], []
            if dataset.features:
                self._find_untransformed_labels()
            return
        features = dict(dataset.features)
        if shown_as.get("columns") and not shown_as.get("output_all_columns"):
            features = {name: features[name] for name in features if name in shown_as["columns"]}
        self._images = [name for name, feature in features.items() if _kind(feature) == "Image"]
        if _runs_functions(getattr(dataset, "_ex_iterable", None)):
            self._images = []  # The functions of map() and filter() expect decoded images too.
        for name in self._images:
            dataset = dataset.cast_column(name, sys.modules["datasets"].Image(decode=False))
        self.dataset = dataset.with_format(None)
        self._fields = [
            (".".join(keys), keys, self._converter(".".join(keys), feature, depth))
            for name, column in features.items()
            for keys, feature, depth in self._leaves((name,), column, 0)
        ]

    def __iter__(self) -> Iterator[tuple[Any, str]]:
        for row in self.dataset:
            path = (row[self._images[0]] or {}).get("path") if self._images else None
            values = self._values_of(row) if self._fields else row
            yield self._relabel(values), Path(path or "").name

    def follow_classes(self, classes: Sequence[str], origin: str) -> None:
        """Gives the first ClassLabel these classes, and matches its labels to them by name."""
        if not self.labels:
            raise ValueError("classes_from: no column is a ClassLabel; name them with classes=")
        name, own = next(iter(self.labels.items()))
        numbers = {each: number for number, each in enumerate(classes)}
        if len(numbers) < len(classes):
            raise ValueError(f"{origin}: two of its classes have one name")
        self.labels[name] = tuple(classes)

        def renumbered(label: int) -> int:
            if label == UNLABELLED:
                return label
            if own[label] not in numbers:
                raise ValueError(f"its class '{own[label]}' is not one of those in {origin}")
            return numbers[own[label]]

        def relabel(values: Any) -> Any:
            if isinstance(values, ValueError):
                return values
            try:
                if np.ndim(values[name]) == 0:
                    return {**values, name: renumbered(int(values[name]))}
                return {**values, name: [renumbered(int(label)) for label in values[name]]}
            except ValueError as error:
                return error

        self._relabel = relabel

    def _find_untransformed_labels(self) -> None:
        """A transform may renumber the labels, so it is tried on one row of each class."""
        for name, feature in self.dataset.features.items():
            if _kind(feature) != "ClassLabel":
                continue
            stored = self.dataset.with_format(None).select_columns(name)[:][name]
            row_of_label = {label: row for row, label in enumerate(stored) if label is not None}
            if all(
                np.array_equal(self.dataset[row].get(name), label)
                for label, row in list(row_of_label.items())[:_CLASSES_TRIED]
            ):
                self.labels[name] = tuple(feature.names)
            else:
                self.notes.append(
                    f"the transform changes or drops column '{name}', so the names of its classes "
                    "were left out; classes= gives names"
                )

    def _choose_split(self, dataset: Any, split: str | None) -> Any:
        if not isinstance(dataset, Mapping):
            if split is not None:
                raise ValueError("split: this Hugging Face dataset is a single split already")
            return dataset
        chosen = split or ("train" if len(dataset) > 1 else next(iter(dataset)))
        if chosen not in dataset:
            raise ValueError(f"split: {chosen!r} is not one of {list(dataset)}")
        if split is None and len(dataset) > 1:
            self.notes.append(f"the split 'train' was taken; split= takes any of {list(dataset)}")
        return dataset[chosen]

    def _values_of(self, row: Mapping[str, Any]) -> dict[str, Any] | ValueError:
        values = {}
        for name, keys, convert in self._fields:
            try:
                values[name] = convert(_cell_at(row, keys))
            except (OSError, TypeError, ValueError) as error:
                return ValueError(f"field '{name}': {error}")
        return values

    def _leaves(
        self, keys: tuple[str, ...], feature: Any, depth: int
    ) -> Iterator[tuple[tuple[str, ...], Any, int]]:
        """Each field of a column: its keys, its feature, and the number of lists around that."""
        has_type = self._types.get(".".join(keys)) in ("text", "skip")
        if has_type or (_has_text(feature) and not _has_annotations(keys[-1], feature)):
            yield keys, feature, depth
        elif isinstance(feature, Mapping):
            for key, inner in feature.items():
                yield from self._leaves((*keys, key), inner, depth)
        elif (element := _element_of(feature)) is not None:
            yield from self._leaves(keys, element, depth + 1)
        else:
            yield keys, feature, depth

    def _converter(self, name: str, feature: Any, depth: int) -> Callable[[Any], Any]:
        """What makes a field's value of a cell."""
        kind, given = _kind(feature), self._types.get(name)
        if given == "skip":
            return lambda cell: None
        if given == "text" or _has_text(feature):
            is_plain = depth == 0 and kind == "Value"
            return self._or_null(name, str if is_plain else to_json, "", "empty text")
        if kind == "Image" and depth == 0:
            return self._or_null(name, lambda cell: self._image_of(cell, feature), None)
        if kind == "ClassLabel" and depth == 0:
            self.labels[name] = tuple(feature.names)
            return self._or_null(name, int, UNLABELLED, "the label -1")
        if kind == "ClassLabel" and depth == 1 and "." in name:  # The labels of objects.
            self.labels[name] = tuple(feature.names)
        elif kind == "ClassLabel":
            self.notes.append(f"field '{name}' holds lists of labels, so their names were left out")

        dtype = str(getattr(feature, "dtype", ""))
        if kind.startswith("Array"):
            dtype, depth = feature.dtype, depth + len(feature.shape)
        if not dtype.startswith(_NUMBER_TYPES):
            return self._or_null(name, lambda cell: cell, None)
        number = np.dtype("float32" if dtype == "float" else dtype)
        if depth > 0:
            return self._or_null(name, lambda cell: _to_numbers(cell, number), [], "empty lists")
        null = number.type("nan") if number.kind == "f" else None
        return self._or_null(name, number.type, null, "NaN")

    def _or_null(
        self, name: str, convert: Callable[[Any], Any], null: Any, null_in_words: str = ""
    ) -> Callable[[Any], Any]:
        """`convert`, but a null cell gives `null`. If that is None, it makes its row a bad one."""

        def converted(cell: Any) -> Any:
            if cell is not None:
                return convert(cell)
            if null is None:
                raise ValueError(
                    "the cell is null. on_error='skip' leaves such rows out, and "
                    f"types={{{name!r}: 'skip'}} the field."
                )
            if name not in self._noted_nulls:
                self._noted_nulls.add(name)
                self.notes.append(f"field '{name}' has null cells, stored as {null_in_words}")
            return null

        return converted

    def _image_of(self, cell: Any, feature: Any) -> Any:
        if not isinstance(cell, Mapping):
            return cell  # It is decoded already.
        file = cell["bytes"] or Path(cell["path"] or "")
        if isinstance(file, Path) and not os.path.isfile(file):
            return replace(feature, decode=True).decode_example(cell)
        try:
            with EncodedImage(file).open() as image:
                own_mode, (width, height) = image.mode, image.size
                has_exif = "exif" in image.info or "xmp" in image.info
                is_turned = has_exif and image.getexif().get(ORIENTATION_TAG, 1) != 1
        except OSError:
            return EncodedImage(file)  # The writer will say what is wrong with it.
        mode = getattr(feature, "mode", None) or own_mode
        is_deep = own_mode[0] in "IF"
        needs_conversion = mode not in (own_mode, "RGB", "L") or (mode, own_mode) == ("L", "P")
        if is_deep or needs_conversion or (is_turned and not self._writer_turns_images):
            return replace(feature, decode=True).decode_example(cell)
        return EncodedImage(file, height, width, 1 if mode in GREY_MODES else 3, mode == "P")


def _kind(feature: Any) -> str:
    return type(feature).__name__


def _element_of(feature: Any) -> Any:
    """None unless the feature is a list."""
    return feature[0] if isinstance(feature, list) else getattr(feature, "feature", None)


def _has_text(feature: Any) -> bool:
    """No field holds a list of strings, so a feature that has any becomes JSON text."""
    if isinstance(feature, Mapping):
        return any(map(_has_text, feature.values()))
    if (element := _element_of(feature)) is not None:
        return _has_text(element)
    is_string = _kind(feature) == "Value" and "string" in feature.dtype
    return is_string or _kind(feature) in ("Json", "Translation", "TranslationVariableLanguages")


def _has_annotations(name: str, feature: Any) -> bool:
    """Whether it holds images, or numbers that may have to follow one."""
    if isinstance(feature, Mapping):
        return any(_has_annotations(key, inner) for key, inner in feature.items())
    if (element := _element_of(feature)) is not None:
        return _has_annotations(name, element)
    is_named_so = _core.role_suggested(name) in ("boxes", "keypoints")
    return _kind(feature) == "Image" or (is_named_so and not _has_text(feature))


def _runs_functions(stream: Any) -> bool:
    """Whether a streamed dataset, or any stream that it is made of, was mapped or filtered."""
    if stream is None:
        return False
    inner = [getattr(stream, "ex_iterable", None), *getattr(stream, "ex_iterables", ())]
    return hasattr(stream, "function") or any(map(_runs_functions, inner))


def _cell_at(value: Any, keys: tuple[str, ...]) -> Any:
    """Of a list of dicts, it takes the key from each."""
    if not keys or value is None:
        return value
    if isinstance(value, Mapping):
        return _cell_at(value[keys[0]], keys[1:])
    return [_cell_at(element, keys) for element in value]


def _to_numbers(cell: Any, dtype: np.dtype[Any]) -> Any:
    if len(cell) == 0:
        return []  # It fits any further axes.
    try:
        return np.array(cell, dtype)
    except (TypeError, ValueError):
        raise ValueError(
            "its lists differ in length or hold nulls. The type 'text' stores it as JSON."
        ) from None
