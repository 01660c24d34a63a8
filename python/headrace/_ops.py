"""Makes the core's ops from Python's arguments."""

import enum
import functools
import importlib
import inspect
import numbers
import reprlib
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ._checks import wrong_type
from ._core import Op

Parameters = ParamSpec("Parameters")
Made = TypeVar("Made")

SIGNATURES: dict[str, inspect.Signature] = {}

# By the numbers that Pillow gives them, such as Image.BICUBIC.
_PILLOW_FILTERS = dict(enumerate(("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")))

_MAX_REPR_LINE = 88


@dataclass(frozen=True, repr=False)
class Container:
    """An op that holds others. A Loader translates those, since it knows what comes before them."""

    name: str
    transforms: list[Any]
    arguments: dict[str, Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.transforms)

    def __call__(self, image: Any) -> Any:
        """Runs the ops on one PIL image, array or tensor."""
        return importlib.import_module("headrace._single_image").run_steps([self], image)

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        steps = [repr(step) for step in self.transforms]
        inner = ", ".join(steps)
        if len(inner) > _MAX_REPR_LINE or "\n" in inner:
            inner = "\n" + textwrap.indent("".join(f"{step},\n" for step in steps), "    ")
        arguments = "".join(f", {name}={value!r}" for name, value in self.arguments.items())
        return f"{self.name}([{inner}]{arguments})"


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
    if "interpolation" in arguments:
        arguments = {**arguments, "interpolation": filter_name(arguments["interpolation"])}
    given = {
        key: _argument(f"{name}: {key}", value)
        for key, value in arguments.items()
        if value is not None
    }
    return Op(name, given, transforms)


def filter_name(interpolation: Any) -> Any:
    """The name of one of Pillow's constants or torchvision's modes. All else stays as it is."""
    value = interpolation.value if isinstance(interpolation, enum.Enum) else interpolation
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        is_pillows = value is interpolation or type(interpolation).__module__.startswith("PIL.")
        return _PILLOW_FILTERS.get(int(value), value) if is_pillows else interpolation
    return value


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
