"""The user's own functions as ops, and their values on the way to and from the core."""

import copy
import importlib
import inspect
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _arrays, _core
from ._checks import wrong_type
from ._dataset import Field


@dataclass(frozen=True)
class UserOp:
    """A user's function as one step of a pipeline."""

    function: Callable[..., Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise wrong_type(f"{type(self).__name__}: function", "a callable", self.function)

    def __call__(self, value: Any) -> Any:
        """So that it also works in torchvision's Compose, where its `rng` has no seed."""
        return _with_stream(self.function)(value, np.random.default_rng)


class Lambda(UserOp):
    """Runs `function(value)` on each sample's value in its field, and takes what it returns.

    As in torchvision, an image is a PIL image before ToTensor and a tensor after. If the function
    has a parameter `rng`, that is a NumPy Generator which the loader's seed fixes. Workers call it,
    several at a time.
    """


class SampleLambda(UserOp):
    """The same for a dict of all of a sample's fields, as NumPy arrays. Images are H×W×C.

    It also takes an Albumentations pipeline, and seeds it for each sample.
    """


class BatchLambda(UserOp):
    """The same for a batch, as a dict by field name. It may replace, add and remove items."""


Stream = Callable[[], np.random.Generator]


def _with_stream(function: Any) -> Callable[[Any, Stream], Any]:
    """`function` with a second argument, which makes its random stream if it wants one."""
    if hasattr(function, "set_random_seed"):
        return _albumentations(function)
    try:
        takes_rng = "rng" in inspect.signature(function).parameters
    except (TypeError, ValueError):
        takes_rng = False
    if takes_rng:
        return lambda value, stream: function(value, rng=stream())
    return lambda value, stream: function(value)


def _albumentations(pipeline: Any) -> Callable[[Any, Stream], Any]:
    idle: list[Any] = []  # A pipeline holds its random state, so each worker needs a copy.

    def run(sample: Any, stream: Stream) -> Any:
        if not isinstance(sample, Mapping):
            raise TypeError("an Albumentations pipeline takes a dict; put it in a SampleLambda")
        try:
            own = idle.pop()
        except IndexError:
            own = copy.deepcopy(pipeline)
        own.set_random_seed(int(stream().integers(2**32)))
        result = own(**sample)
        idle.append(own)
        return result

    return run


class _Failure:
    """What a function raised on a worker. The core hands it to the thread that takes the batch."""

    def __init__(self, error: BaseException) -> None:
        self._error = error
        self.text = f"{type(error).__name__}: {error}".encode(errors="backslashreplace").decode()

    def raise_as(self, message: str) -> None:
        """Raises the same type where it can, but none that would end a loop in silence."""
        kind = type(self._error)
        if not issubclass(kind, Exception) or issubclass(kind, StopIteration):
            kind = RuntimeError
        try:
            again = kind(message)
        except Exception:  # Its constructor takes other arguments.
            again = RuntimeError(message)
        raise again from self._error


class UserCall:
    """What a worker calls. The core's op refers to it weakly, so its Loader must hold it."""

    def __init__(
        self, user_op: UserOp, name: str, fields: Mapping[str, Field], torch: bool
    ) -> None:
        kinds = (Lambda, SampleLambda, BatchLambda)
        self.kind = next(kind for kind in kinds if isinstance(user_op, kind))
        self.image_form: str | None = None
        """How the function takes 8-bit pixels: "pil" or "planes". None if it gets other values."""
        self._name = name
        self._fields = fields
        self._torch = importlib.import_module("torch") if torch else None
        self._convert = _arrays.torch_converter() if torch else _arrays.to_numpy
        self._functions: list[Callable[[Any, Stream], Any]] = []
        self._names: list[str] = []
        self.add(user_op.function)

    def add(self, function: Any) -> None:
        """Lambdas in a row hand each other Python's objects, as in torchvision."""
        self._functions.append(_with_stream(function))
        self._names.append(str(getattr(function, "__name__", type(function).__name__)))

    def op(self) -> _core.Op:
        return _core.user_op(self.kind.__name__, weakref.proxy(self), ", ".join(self._names))

    def __call__(self, given: Any, seed: int) -> Any:
        generator: np.random.Generator | None = None

        def stream() -> np.random.Generator:  # Making one takes longer than many a function.
            nonlocal generator
            if generator is None:
                generator = np.random.default_rng(seed)
            return generator

        def run(value: Any) -> Any:
            for function in self._functions:
                value = function(value, stream)
            return value

        try:
            if self.kind is BatchLambda:
                return self._on_batch(given, run)
            if self.kind is SampleLambda:
                return self._on_sample(given, run)
            return self._on_value(given, run)
        except BaseException as error:
            return _Failure(error)

    def _on_value(self, array: _core.Array, run: Callable[[Any], Any]) -> _core.Array:
        field = self._fields[self._name]
        if self.image_form is None or array.numpy().ndim != 3:
            return _to_core(run(_from_core(array, field, self._convert)), field)
        if self.image_form == "pil":
            image = run(_arrays.to_pil(array.numpy()))
        else:
            planes = np.ascontiguousarray(array.numpy().transpose(2, 0, 1))
            image = run(self._torch.from_numpy(planes) if self._torch else planes)
        return _to_core(_as_pixels(image, self.image_form == "planes"), field)

    def _on_sample(self, given: dict[str, Any], run: Callable[[Any], Any]) -> dict[str, Any]:
        sample = {
            name: _from_core(array, self._fields[name], _arrays.to_numpy)
            for name, array in given.items()
        }
        result = dict(_checked_dict(run(sample)))
        if self.image_form and self._name in result:
            result[self._name] = _as_pixels(result[self._name], planes=False)
        return {str(name): _to_core(v, self._fields.get(name)) for name, v in result.items()}

    def _on_batch(self, columns: list[Any], run: Callable[[Any], Any]) -> list[Any]:
        batch: dict[str, Any] = {}
        for name, kind, values, shapes in columns:
            if kind in ("text", "bytes"):
                rows = zip(values.numpy(), shapes.numpy(), strict=True)
                batch[name] = [_string(row[: length[0]], kind) for row, length in rows]
            else:
                item = self._convert(values)
                padded = shapes.numpy().size > 0
                batch[name] = _arrays.Padded(item, self._convert(shapes)) if padded else item
        kinds = {name: kind for name, kind, *_ in columns if kind == "image"}
        return [
            _to_column(str(name), kinds.get(name, "array"), item)
            for name, item in _checked_dict(run(batch)).items()
        ]


def _checked_dict(result: Any) -> Mapping[Any, Any]:
    if not isinstance(result, Mapping):
        raise wrong_type("what it returns", "a dict by field name", result)
    return result


def _string(values: Any, kind: str) -> Any:
    return values.tobytes().decode(errors="surrogateescape") if kind == "text" else values.tobytes()


def _bytes_of(string: str | bytes) -> Any:
    data = string.encode(errors="surrogateescape") if isinstance(string, str) else string
    return np.frombuffer(data, np.uint8)


def _from_core(array: _core.Array, field: Field, convert: Callable[[_core.Array], Any]) -> Any:
    values = array.numpy()
    if field.type in ("text", "bytes") and (array.dtype, values.ndim) == ("uint8", 1):
        return _string(values, field.type)
    return convert(array).item() if values.ndim == 0 else convert(array)


def _as_pixels(image: Any, planes: bool) -> Any:
    """H×W×C, if it is an 8-bit image. A tensor has its channels first."""
    is_tensor = hasattr(image, "detach")
    if hasattr(image, "getbands") and image.mode not in ("L", "RGB", "I", "F"):
        raise ValueError(f"it returned a PIL image of mode {image.mode}; convert that to RGB or L")
    if (is_tensor or planes) and str(getattr(image, "dtype", "")).endswith("uint8"):
        pixels = np.asarray(image)
        return pixels.transpose(1, 2, 0) if pixels.ndim == 3 and len(pixels) in (1, 3) else pixels
    return image


def _to_core(value: Any, field: Field | None = None) -> _core.Array:
    if isinstance(value, str | bytes) and field and field.type in ("text", "bytes"):
        value = _bytes_of(value)
    if hasattr(value, "detach"):
        array = _core.new_array(str(value.dtype).removeprefix("torch."), value.shape)
        if array.dtype == "bfloat16":
            value = value.view(importlib.import_module("torch").uint16)
        array.numpy()[...] = value.detach().cpu().numpy()
        return array
    values = np.asarray(value)
    if values.dtype.kind not in "biuf" and values.dtype.name != "bfloat16":
        raise wrong_type("what it returns", "an image, a number or an array of numbers", value)
    array = _core.new_array(values.dtype.name, values.shape)
    _arrays.to_numpy(array)[...] = values
    return array


def _to_column(name: str, kind: str, item: Any) -> tuple[str, str, _core.Array, _core.Array]:
    """One item of what a BatchLambda returns, as (name, field type, values, shapes)."""
    if isinstance(item, _arrays.Padded):
        return name, "array", _to_core(item.values), _to_core(np.asarray(item.shapes, np.int64))
    if isinstance(item, list) and item and all(isinstance(each, str | bytes) for each in item):
        rows = [_bytes_of(each) for each in item]
        values = np.zeros((len(rows), max(map(len, rows))), np.uint8)
        for padded, row in zip(values, rows, strict=True):
            padded[: len(row)] = row
        kind = "text" if isinstance(item[0], str) else "bytes"
        return name, kind, _to_core(values), _to_core([[len(row)] for row in rows])
    return name, kind, _to_core(item), _core.new_array("uint8", [0])
