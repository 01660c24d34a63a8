"""Turns what a caller passes as `transform` into the core's ops, translating torchvision's."""

import reprlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ._checks import wrong_type
from ._core import Op
from ._dataset import Dataset
from ._ops import SIGNATURES, make_op
from .transforms import Lambda

# These change only the Python type that holds the pixels. True: to a tensor.
_WRAPPERS = {"ToImage": True, "PILToTensor": True, "ToPureTensor": None, "ToPILImage": False}


@dataclass
class Pipeline:
    """One field's native ops, and the callables that follow them."""

    ops: list[Op] = field(default_factory=list)
    callables: list[Callable[[Any], Any]] = field(default_factory=list)
    is_pil: bool = False  # Whether torchvision would hold a PIL image after the native ops.

    def add(self, step: Any) -> None:
        if self.callables or isinstance(step, Lambda):
            if not callable(step):
                raise ValueError(
                    f"transform: {reprlib.repr(step)} follows a Lambda, so it must be a callable. "
                    "Use torchvision's op there, or put the Lambda last."
                )
            self.callables.append(step)
        elif (name := _torchvision_name(step)) in _WRAPPERS:
            if self.is_pil or name != "ToPILImage":
                self.is_pil = self.is_pil and not _WRAPPERS[name]
            elif any(op.name in ("ToTensor", "ToDtype") for op in self.ops):
                raise _untranslatable(step, "follows a conversion of the pixels")
            else:
                self.is_pil = True
        else:
            op = step if isinstance(step, Op) else _translated(step, self.is_pil)
            self.ops.append(op)
            self.is_pil &= op.name not in ("ToTensor", "ToDtype", "ChannelsLast")


def pipelines_of(transform: Any, dataset: Dataset) -> dict[str, Pipeline]:
    if not isinstance(transform, Mapping):
        steps = list(_flattened(transform))
        if steps and dataset._image is None:
            raise ValueError(
                f"transform: {dataset.path} has no image field. "
                f"Give a dict by field name; its fields are {list(dataset.fields)}."
            )
        transform = {dataset._image: steps} if steps else {}
    pipelines = {}
    for name, steps in transform.items():
        if name not in dataset.fields:
            raise ValueError(f"transform: {name!r} is not one of the fields {list(dataset.fields)}")
        pipelines[name] = Pipeline(is_pil=dataset.fields[name].type == "image")
        for step in _flattened(steps):
            pipelines[name].add(step)
    return pipelines


def _flattened(transform: Any, depth: int = 0) -> Iterator[Any]:
    kind = type(transform)
    module = kind.__name__ if kind.__module__.startswith("torch.nn.") else None
    if _torchvision_name(transform) == "Compose":
        transform = transform.transforms
    if isinstance(transform, list | tuple) or module == "Sequential":
        if depth > 100:
            raise ValueError("transform contains itself")
        for step in transform:
            yield from _flattened(step, depth + 1)
    elif getattr(transform, "__name__", None) in SIGNATURES:
        raise TypeError(
            f"transform: {transform.__name__} must be called, as {transform.__name__}(...)"
        )
    elif isinstance(transform, Op) or callable(transform):
        if "Identity" not in (module, _torchvision_name(transform)):
            yield transform
    elif transform is not None:
        raise wrong_type("transform", "ops, a torchvision Compose, or a dict of those", transform)


def _torchvision_name(step: Any) -> str:
    """Empty for all else. That includes a user's subclass, which may do anything."""
    kind = type(step)
    return kind.__name__ if kind.__module__.startswith("torchvision.transforms.") else ""


def _translated(step: Any, is_pil: bool) -> Op:
    name = _torchvision_name(step)
    if name == "ConvertImageDtype":
        return make_op("ToDtype", {"dtype": step.dtype, "scale": True})
    if name not in SIGNATURES:
        raise _untranslatable(step, "has no native version")
    arguments = {key: getattr(step, key) for key in SIGNATURES[name].parameters}

    if name == "RandomCrop" and ".v2" in type(step).__module__ and step.padding:
        left, right, top, bottom = step.padding  # v2 reorders what it was given.
        arguments["padding"] = [left, top, right, bottom]
    if "interpolation" in arguments:
        # Our pixels are Pillow's. On tensors, torchvision has two other ways to resize.
        mode = getattr(step.interpolation, "value", step.interpolation)
        if not is_pil and mode == "nearest":
            raise _untranslatable(step, "on a tensor is native only with NEAREST_EXACT")
        if not is_pil and mode != "nearest-exact" and not getattr(step, "antialias", True):
            raise _untranslatable(step, "on a tensor is native only with antialias=True")
        arguments["interpolation"] = "nearest" if mode == "nearest-exact" else mode
    try:
        return make_op(name, arguments)
    except (TypeError, ValueError) as error:
        raise _untranslatable(step, f"is not native with these arguments ({error})") from None


def _untranslatable(step: Any, reason: str) -> ValueError:
    name = getattr(step, "__name__", type(step).__name__)
    return ValueError(
        f"transform: {name} {reason}. To run it as a callable, wrap it: "
        f"headrace.transforms.Lambda({name if hasattr(step, '__name__') else name + '(...)'}). "
        "The ops before it stay native."
    )
