"""Reads a Hugging Face dataset without decoding its images."""

import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any


def is_hugging_face(source: Any) -> bool:
    library = sys.modules.get("datasets")
    kinds = ("Dataset", "IterableDataset", "DatasetDict", "IterableDatasetDict")
    return isinstance(source, tuple(getattr(library, k) for k in kinds if hasattr(library, k)))


class HuggingFaceSamples:
    """Its rows, with each image as its file, and the name of the first."""

    def __init__(self, dataset: Any, split: str | None, part: tuple[int, int] | None) -> None:
        if isinstance(dataset, Mapping):
            split = split or ("train" if len(dataset) > 1 else next(iter(dataset)))
            if split not in dataset:
                raise ValueError(f"split: {split!r} is not one of {list(dataset)}")
            dataset = dataset[split]
        elif split is not None:
            raise ValueError("split: this Hugging Face dataset is a single split already")
        if part is not None:
            dataset = dataset.shard(part[1], part[0], contiguous=True)
        library = sys.modules["datasets"]
        # A transform of the user's own expects decoded images, and may give any columns.
        is_plain = getattr(dataset, "format", {}).get("type") != "custom"
        features = (dataset.features or {}) if is_plain else {}
        self.images = [name for name, kind in features.items() if isinstance(kind, library.Image)]
        self.labels = {
            name: tuple(kind.names)
            for name, kind in features.items()
            if isinstance(kind, library.ClassLabel)
        }
        # No field holds a list of strings, so such a column becomes JSON text.
        self.as_json = [
            name
            for name, kind in features.items()
            if "string'" in repr(kind) and not isinstance(kind, library.Value)
        ]
        for name in self.images:
            dataset = dataset.cast_column(name, library.Image(decode=False))
        self.dataset = dataset.with_format(None) if is_plain else dataset

    def __iter__(self) -> Iterator[tuple[Any, str]]:
        for row in self.dataset:
            files = {name: row[name] or {} for name in self.images}
            row.update(
                {name: file.get("bytes") or file.get("path") for name, file in files.items()}
            )
            row.update({name: json.dumps(row[name], ensure_ascii=False) for name in self.as_json})
            path = next((file.get("path") for file in files.values()), None)
            yield row, Path(path or "").name
