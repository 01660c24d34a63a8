"""Serves one Python loader to `headrace bench`: python -m headrace._bench_worker pytorch|headrace

The command adds a JSON description of the work.
"""

import importlib
import io
import json
import sys
import warnings
from typing import Any

import numpy as np

from . import Dataset, Loader, _arrays
from ._bench_protocol import Ahead, Batches, Maker, answer, serve
from ._core import Op


class HeldImages:
    """A dataset as torchvision's hold theirs: small images as pixels, others as files' bytes."""

    def __init__(self, dataset: Dataset, field: str, transform: Any) -> None:
        self.dataset, self.field, self.transform = dataset, field, transform
        shape = dataset.fields[field].shape
        self.mode = "RGB" if shape[2] == 3 else "L"
        self.pixels = None
        if -1 not in shape:
            self.pixels = np.stack([dataset.stored(i, field) for i in range(len(dataset))])
        self.open = importlib.import_module("PIL.Image").open

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        held = self.dataset.stored(index, self.field) if self.pixels is None else self.pixels[index]
        if isinstance(held, bytes):
            return self.transform(self.open(io.BytesIO(held)).convert(self.mode)), index
        return self.transform(_arrays.to_pil(held)), index


def torchvision_op(name: str, arguments: dict[str, Any]) -> Any:
    transforms = importlib.import_module("torchvision.transforms")
    keywords = dict(arguments)
    for key, value in arguments.items():
        if key == "interpolation":
            keywords[key] = transforms.InterpolationMode(value)
        elif key in ("size", "padding", "fill", "max_size"):
            whole = [int(number) for number in value]
            keywords[key] = whole[0] if len(whole) == 1 else tuple(whole)
        elif key in ("p", "pad_if_needed"):
            keywords[key] = value[0]
    if keywords.get("max_size") == 0:
        del keywords["max_size"]
    return getattr(transforms, name)(**keywords)


def pytorch_rival(spec: dict[str, Any], dataset: Dataset) -> Maker:
    torch = importlib.import_module("torch")
    compose = importlib.import_module("torchvision.transforms").Compose
    transform = compose([torchvision_op(op["name"], op["arguments"]) for op in spec["ops"]])
    images = HeldImages(dataset, spec["field"], transform)
    torch.manual_seed(spec["seed"])
    # The command also tries one worker more than there are cores.
    warnings.filterwarnings("ignore", "This DataLoader will create")

    def make() -> tuple[Batches, Ahead]:
        loader = torch.utils.data.DataLoader(
            images,
            spec["batch_size"],
            shuffle=True,
            drop_last=len(dataset) >= spec["batch_size"],
            num_workers=spec["threads"],
            persistent_workers=True,
            multiprocessing_context="fork",
        )
        return loader, loader.prefetch_factor * spec["threads"]

    return make


def headrace_rival(spec: dict[str, Any], dataset: Dataset) -> Maker:
    if _arrays.has_torch():
        importlib.import_module("torch")  # Not a part of the time to the first batch.

    def make() -> tuple[Batches, Ahead]:
        loader = Loader(
            Dataset(spec["file"], **spec["options"]),
            spec["batch_size"],
            shuffle=True,
            transform={spec["field"]: [Op(op["name"], op["arguments"]) for op in spec["ops"]]},
            seed=spec["seed"],
            drop_last=len(dataset) >= spec["batch_size"],
            threads=spec["threads"],
            fields=[spec["field"]],
            with_index=True,
        )
        return loader, lambda: loader._core.options()["prefetch"]

    return make


RIVALS = {
    "pytorch": ("PyTorch DataLoader", pytorch_rival),
    "headrace": ("Headrace through Python", headrace_rival),
}


def main() -> None:
    if len(sys.argv) != 3 or sys.argv[1] not in RIVALS:
        sys.exit(__doc__)
    (name, rival), spec = RIVALS[sys.argv[1]], json.loads(sys.argv[2])
    try:
        make = rival(spec, Dataset(spec["file"], **spec["options"]))
    except ImportError as error:
        answer(name=name, skipped=f"{error}; pip install torch torchvision")
        return
    serve(name, make)


if __name__ == "__main__":
    main()
