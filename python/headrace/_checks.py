"""Checks of callers' arguments. Each error names the argument."""

import os
import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Progress: TypeAlias = Callable[[int, int], object]


def wrong_type(name: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {reprlib.repr(value)}")


def path_of(name: str, value: PathLike) -> Path:
    if not isinstance(value, str | bytes | os.PathLike):
        raise wrong_type(name, "a path", value)
    text = os.fsdecode(value)
    try:
        if text and b"\0" not in os.fsencode(text):
            return Path(text)
    except UnicodeError:
        pass
    raise ValueError(f"{name} cannot be a file's name: {text!r}")


def progress_of(progress: Progress | None) -> Progress:
    if progress is not None and not callable(progress):
        raise wrong_type("progress", "a callable", progress)
    return progress or (lambda done, total: None)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise wrong_type(name, "True or False", value)
    return value
