"""Makes the core's ops from Python's arguments."""

import enum
import functools
import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec

import numpy as np

from ._checks import wrong_type
from ._core import Op

Parameters = ParamSpec("Parameters")

SIGNATURES: dict[str, inspect.Signature] = {}


def native(declaration: Callable[Parameters, Op]) -> Callable[Parameters, Op]:
    """Turns a signature into the function that makes the core's op of that name."""
    name = declaration.__name__
    signature = SIGNATURES[name] = inspect.signature(declaration)

    @functools.wraps(declaration)
    def maker(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Op:
        declaration(*args, **kwargs)  # For Python's own words on a missing or unknown argument.
        return make_op(name, signature.bind(*args, **kwargs).arguments)

    return maker


def make_op(name: str, arguments: Mapping[str, Any]) -> Op:
    """An argument that is None takes its default."""
    given = {key: value for key, value in arguments.items() if value is not None}
    return Op(name, {key: _argument(f"{name}: {key}", value) for key, value in given.items()})


def _argument(name: str, value: Any) -> list[float] | str:
    if isinstance(value, enum.Enum):
        value = value.value if isinstance(value.value, str) else value.name.lower()
    elif type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        value = str(value).removeprefix("torch.")
    elif isinstance(value, np.dtype) or (isinstance(value, type) and hasattr(value, "dtype")):
        value = getattr(value, "__name__", str(value))
    elif hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    values = value if isinstance(value, list | tuple) else [value]
    try:
        if all(isinstance(item, numbers.Real) or hasattr(item, "item") for item in values):
            return [float(item) for item in values]
    except (TypeError, ValueError, OverflowError, RuntimeError):
        pass
    raise wrong_type(name, "a number, a list of numbers or a name", value)
