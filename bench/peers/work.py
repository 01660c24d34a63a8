"""What launch.py tells a peer's worker."""

import json
import runpy
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

PROTOCOL = Path(__file__).parents[2] / "python" / "headrace" / "_bench_protocol.py"

Made = tuple[Iterable[tuple[Any, Any]], int]


class Work:
    def __init__(self) -> None:
        self.name, self.folder, spec = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])
        self.jpegs = sorted(map(str, self.folder.glob("*.jpg")))
        self.batch_size: int = spec["batch_size"]
        self.threads: int = spec["threads"]
        self.seed: int = spec["seed"]
        self.ops: dict[str, Any] = {op["name"]: op["arguments"] for op in spec["ops"]}
        self.training = "RandomResizedCrop" in self.ops
        self.mean, self.std = (255 * np.array(self.ops["Normalize"][k]) for k in ("mean", "std"))

    def size(self, op: str) -> int:
        return int(self.ops[op]["size"][0])

    def serve(self, make: Callable[[], Made]) -> None:
        """`make` gives the loader, and how many batches it runs ahead."""
        runpy.run_path(str(PROTOCOL))["serve"](self.name, make)
