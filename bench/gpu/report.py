"""How a stage tells the runner what it found: as named checks, in a JSON file."""

import faulthandler
import json
import os
import signal
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

CHECKS_VARIABLE = "HEADRACE_CHECKS_FILE"
BUNDLE = Path(__file__).resolve().parents[2]

Figures = dict[str, Any]


def save_json(path: Path, value: Any) -> None:
    """A kill at any moment leaves either the old file or the new one."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(value, indent=2) + "\n")
    partial.replace(path)


class Report:
    """Saves each check at once, so that a stage that is stopped keeps what it has measured."""

    def __init__(self) -> None:
        self._path = Path(os.environ[CHECKS_VARIABLE])
        self._checks: dict[str, Figures] = {}
        faulthandler.enable()
        faulthandler.register(signal.SIGTERM, chain=True)  # The log then shows where a stage hung.

    def add(self, name: str, status: str, **figures: Any) -> None:
        self._checks[name] = {"status": status, **figures}
        save_json(self._path, self._checks)
        print(f"{name}: {json.dumps(self._checks[name])}", flush=True)

    def skip(self, name: str, reason: str) -> None:
        self.add(name, "skipped", reason=reason)

    def check(self, name: str, function: Callable[..., Figures], *arguments: Any) -> None:
        """Records the figures that the function returns, or its exception as a failure."""
        try:
            figures = function(*arguments)
        except Exception as error:
            traceback.print_exc()
            self.add(name, "failed", reason=f"{type(error).__name__}: {error}")
        else:
            self.add(name, "passed", **figures)
