"""Sees through a function that only hands an image from one known step to the next, such as

    lambda image: processor(image.convert("RGB"), return_tensors="pt")["pixel_values"][0]

A copy of the function is run once, on a stand-in for the image. It has no builtins, and stand-ins
for its globals, closure and defaults too, so it can reach no real object and has no effect. Only
code without a branch is run, so that one run shows what every call would do. A stand-in raises an
error for whatever it does not know, and then the function is not plain.
"""

import dis
import functools
import inspect
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ._known_ops import function_in_lambda
from ._processors import PixelValues, is_processor

_BRANCHES = {*dis.hasjrel, *dis.hasjabs}
_EFFECTS = ("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL", "DELETE_", "IS_OP", "MAKE_FUNCTION")


@dataclass(frozen=True)
class Convert:
    """A PIL image's convert(mode)."""

    mode: str

    def __call__(self, image: Any) -> Any:
        return image.convert(self.mode)


class Squeeze:
    """squeeze() with no axis, which also takes away the channel of a grey image."""

    def __call__(self, image: Any) -> Any:
        return image.squeeze()


class _NotPlain(Exception):
    pass


def steps_of_function(function: Any, is_step: Callable[[Any], bool]) -> list[Any] | None:
    """The steps that `function` takes an image through. None if it may do anything else.

    Args:
        is_step: Whether a callable is a step as it is, and need not be looked into.
    """
    trace = _Trace(is_step)
    try:
        result = trace.call(function, (_Image(trace),), {})
    except Exception:  # The function has asked a stand-in for something that it does not have.
        return None
    is_whole = isinstance(result, _Image | _Features) and result._number == len(trace.steps)
    return trace.steps if is_whole else None


class _Trace:
    def __init__(self, is_step: Callable[[Any], bool]) -> None:
        self.steps: list[Any] = []
        self._is_step = is_step

    def add(self, step: Any, image: Any) -> None:
        """Each step must take the result of the one before it."""
        if not isinstance(image, _Image) or image._number != len(self.steps):
            raise _NotPlain
        self.steps.append(step)

    def call(self, target: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        target = function_in_lambda(target)
        if isinstance(target, functools.partial):
            given = {name: self.stand_in(value) for name, value in target.keywords.items()}
            args = (*map(self.stand_in, target.args), *args)
            return self.call(target.func, args, {**given, **keywords})
        owner = target.__self__ if inspect.ismethod(target) else target
        if is_processor(owner) and (owner is target or target.__name__ == "preprocess"):
            (image,) = args or (keywords.pop("images"),)
            self.add(PixelValues(owner, _real(keywords)), image)
            return _Features(self)
        if self._is_step(target) and not keywords:
            self.add(target, *args)
            return _Image(self)
        if inspect.isfunction(target):
            return self._copy_of(target)(*args, **keywords)
        method = target.__func__ if inspect.ismethod(target) else type(target).__call__
        if not inspect.isfunction(method):
            raise _NotPlain
        return self._copy_of(method)(self.stand_in(owner), *args, **keywords)

    def stand_in(self, value: Any) -> Any:
        is_constant = type(value) in (bool, int, float, str, types.NoneType)
        return value if is_constant else _Object(self, value)

    def _copy_of(self, function: types.FunctionType) -> types.FunctionType:
        code = function.__code__
        for instruction in dis.get_instructions(code):
            is_handler = instruction.opname == "PUSH_EXC_INFO"
            if (
                instruction.opcode in _BRANCHES
                or is_handler
                or instruction.opname.startswith(_EFFECTS)
            ):
                raise _NotPlain
        used = (name for name in code.co_names if name in function.__globals__)
        names = {name: self.stand_in(function.__globals__[name]) for name in used}
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        copy = types.FunctionType(
            code,
            {**names, "__builtins__": {}},
            argdefs=tuple(map(self.stand_in, function.__defaults__ or ())),
            closure=tuple(types.CellType(self.stand_in(value)) for value in cells),
        )
        defaults = function.__kwdefaults__ or {}
        copy.__kwdefaults__ = {name: self.stand_in(value) for name, value in defaults.items()}
        return copy


class _StandIn:
    def __init__(self, trace: _Trace) -> None:
        self._trace = trace
        self._number = len(trace.steps)  # How many steps it has been through.

    def __eq__(self, other: object) -> bool:
        raise _NotPlain

    def __bool__(self) -> bool:
        raise _NotPlain

    def __iter__(self) -> Any:
        raise _NotPlain


class _Object(_StandIn):
    """Anything that the function refers to."""

    def __init__(self, trace: _Trace, value: Any) -> None:
        super().__init__(trace)
        self._value = value

    def __getattr__(self, name: str) -> Any:
        stored = inspect.getattr_static(self._value, name)
        if hasattr(type(stored), "__get__") and not inspect.isroutine(stored):  # A property.
            raise _NotPlain
        return self._trace.stand_in(getattr(self._value, name))

    def __getitem__(self, key: Any) -> Any:
        if type(self._value) not in (dict, list, tuple):
            raise _NotPlain
        return self._trace.stand_in(self._value[key])

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._trace.call(self._value, args, keywords)


class _Image(_StandIn):
    def convert(self, mode: str) -> "_Image":
        self._trace.add(Convert(_real(mode)), self)
        return _Image(self._trace)


class _Features(_StandIn):
    """What a processor returns."""

    def __getitem__(self, key: str) -> "_BatchOfOne":
        if key != "pixel_values" or self._number != len(self._trace.steps):
            raise _NotPlain
        self._trace.steps[-1] = replace(self._trace.steps[-1], is_picked=True)
        return _BatchOfOne(self._trace)

    @property
    def pixel_values(self) -> "_BatchOfOne":
        return self["pixel_values"]


class _BatchOfOne(_StandIn):
    def __getitem__(self, index: int) -> _Image:
        if index != 0 or self._number != len(self._trace.steps):
            raise _NotPlain
        return _Image(self._trace)

    def squeeze(self, dim: int | None = None) -> _Image:
        if dim is None:
            self._trace.add(Squeeze(), self[0])
            return _Image(self._trace)
        return self[dim]


def _real(value: Any) -> Any:
    """An argument, with the objects in the place of their stand-ins."""
    if isinstance(value, _Object):
        return value._value
    if isinstance(value, _StandIn):
        raise _NotPlain
    if isinstance(value, Mapping):
        return {key: _real(item) for key, item in value.items()}
    return type(value)(map(_real, value)) if isinstance(value, list | tuple) else value
