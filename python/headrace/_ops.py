"""Makes the core's ops from Python's arguments."""

import enum
import functools
import inspect
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ._checks import wrong_type
from ._core import Op

Parameters = ParamSpec("Parameters")
Made = TypeVar("Made")

SIGNATURES: dict[str, inspect.Signature] = {}


@dataclass(frozen=True)
class Container:
    """An op that holds others. A Loader translates those, since it knows what comes before them."""

    name: str
    transforms: list[Any]
    arguments: dict[str, Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.transforms)


def native(declaration: Callable[Parameters, Made]) -> Callable[Parameters, Made]:
    """Turns a signature into the function that makes the core's op of that name."""
    name = declaration.__name__
    signature = SIGNATURES[name] = inspect.signature(declaration)

    @functools.wraps(declaration)
    def maker(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        declaration(*args, **kwargs)  # Python reports a missing or unknown argument.
        arguments = signature.bind(*args, **kwargs).arguments
        if "transforms" not in arguments:
            return make_op(name, arguments)
        inner = arguments.pop("transforms")
        if not isinstance(inner, Iterable) or isinstance(inner, str | bytes | Mapping):
            raise wrong_type(f"{name}: transforms", "a list of ops", inner)
        container = Container(name, list(inner), arguments)
        if name != "Compose":  # Checks the arguments now, with stand-ins for the inner ops.
            make_op(name, arguments, [Op("ToTensor", {})] * len(container.transforms))
        return container

    return maker


def make_op(name: str, arguments: Mapping[str, Any], transforms: Sequence[Op] = ()) -> Op:
    """An argument that is None takes its default."""
    if arguments.get("sizes") is not None:
        arguments = {**arguments, "sizes": _flat_pairs(f"{name}: sizes", arguments["sizes"])}
    if arguments.get("flip_pairs") is not None:
        pairs = _flat_pairs(f"{name}: flip_pairs", arguments["flip_pairs"], "(left, right)")
        arguments = {**arguments, "flip_pairs": pairs or None}
    given = {
        key: _argument(f"{name}: {key}", value)
        for key, value in arguments.items()
        if value is not None
    }
    return Op(name, given, transforms)


def _flat_pairs(name: str, pairs: Any, pair: str = "(height, width)") -> list[Any]:
    try:
        return [item for first, second in pairs for item in (first, second)]
    except (TypeError, ValueError):
        raise wrong_type(name, f"a list of {pair}", pairs) from None


def _argument(name: str, value: Any) -> list[float] | str:
    """An enum or a dtype becomes its name. A number, an array or a tensor becomes a list."""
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
