"""Notices edits to a transform, in a few microseconds, so that each batch can ask."""

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

_MAX_OBJECTS = 10_000
_MAX_ARRAY_SIZE = 1024  # An edit in place to a larger array goes unnoticed.


class Watch:
    """Remembers all that can be reached from `root`: attributes, items and functions' variables."""

    def __init__(self, root: Any) -> None:
        self.objects: dict[int, Any] = {}
        """What it has reached, by id."""
        self._containers: list[Any] = []
        self._copies: list[Any] = []
        self._readers: list[Callable[[], Any]] = []
        waiting = [root]
        while waiting and len(self.objects) < _MAX_OBJECTS:
            value = waiting.pop()
            if id(value) not in self.objects:
                self.objects[id(value)] = value
                waiting += self._note(value)
        self._readings = [read() for read in self._readers]

    def has_changed(self) -> bool:
        # Lists and dicts compare their items by identity first, so this looks into none of them.
        try:
            readings = [read() for read in self._readers]
            return self._containers != self._copies or readings != self._readings
        except (ValueError, RuntimeError):  # An array has been replaced.
            return True

    def _note(self, value: Any) -> list[Any]:
        """Returns what `value` refers to."""
        if isinstance(value, list | dict):
            self._containers.append(value)
            self._copies.append(value.copy())
            return list(value.values() if isinstance(value, dict) else value)
        if isinstance(value, tuple):
            return list(value)
        if isinstance(value, np.ndarray | torch.Tensor):
            if np.prod(value.shape) <= _MAX_ARRAY_SIZE:
                self._readers.append(value.tolist)
            return []
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, types.MethodType):
            return [value.__self__, value.__func__]
        if isinstance(value, types.FunctionType):
            return self._note_variables(value)
        if isinstance(value, type | types.ModuleType):
            return []
        call = type(value).__call__
        return [getattr(value, "__dict__", None), call if callable(value) else None]

    def _note_variables(self, function: types.FunctionType) -> list[Any]:
        scope = function.__globals__
        if scope.get("__name__", "").partition(".")[0] in ("torch", "torchvision", "headrace"):
            return []
        readers = [functools.partial(scope.get, name) for name in names_in(function.__code__)]
        for cell in function.__closure__ or ():
            readers.append(functools.partial(contents_of, cell))
        self._readers += readers
        return [function.__defaults__, *(read() for read in readers)]


def names_in(code: types.CodeType) -> set[str]:
    """The globals and attributes that it names, also in its lambdas and comprehensions."""
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*map(names_in, inner))


def contents_of(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # Its variable has no value yet.
        return None
