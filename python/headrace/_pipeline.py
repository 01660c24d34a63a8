"""Translates what a caller passes as `transform` into the core's ops.

Only Python's objects are dealt with here: lists, torchvision's ops and callables. What an op or a
field means is asked of the core.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from . import _core
from ._callables import Lambda, UserCall, UserOp
from ._checks import wrong_type
from ._core import Op
from ._dataset import Dataset
from ._ops import SIGNATURES, Container, make_op
from ._torchvision_ops import (
    PIL_IMAGE,
    TENSOR,
    TV_IMAGE,
    TypeName,
    torchvision_name,
    translated,
    untranslatable,
)

# These ops of torchvision change only the Python type that holds the pixels.
_TYPE_CHANGES = ("ToImage", "PILToTensor", "ToPureTensor", "ToPILImage")

# The type that each of these gives an image.
_IMAGE_TYPES = {
    "ToImage": TV_IMAGE,
    "PILToTensor": TENSOR,
    "ToTensor": TENSOR,
    "ToPureTensor": TENSOR,
    "ToPILImage": PIL_IMAGE,
}

_ON_THE_BATCH = ("MixUp", "CutMix")
_CONTAINERS = ("RandomApply", "RandomChoice")

# Nothing is nested deeper than these, unless it contains itself.
_MAX_CONTAINER_DEPTH = 32
_MAX_LIST_DEPTH = 100


@dataclass
class _Value:
    """What torchvision would hold at one point of a field's list."""

    field: str
    is_pixels: bool
    is_pil: bool
    image_type: TypeName | None = None  # If one of its ops has chosen it.
    is_in_python: bool = False  # A Lambda has had the converted image, so no native op can follow.


class Pipelines:
    """The core's ops for each field. The workers can call the Lambdas only while it lives.

    Args:
        fields: The names of the fields that are loaded. Empty for all.
    """

    def __init__(
        self, transform: Any, dataset: Dataset, torch: bool, fields: Sequence[object] = ()
    ) -> None:
        if not isinstance(transform, Mapping):
            transform = _for_first_image(list(_unpacked(transform)), dataset, fields)
        self._fields = dataset.fields
        self._torch = torch
        self._calls: list[UserCall] = []
        self.views: dict[str, str] = {}
        """The field of each column that is a view."""
        self.ops: dict[str, list[Op]] = {}
        names = list(dataset.fields)
        for name, steps in transform.items():
            if name not in dataset.fields:
                raise ValueError(f"transform: {name!r} is not one of the fields {names}")
            is_picture = _core.is_picture(dataset._core, names.index(name))
            value = _Value(name, is_pixels=is_picture, is_pil=is_picture)
            self.ops[name] = self._translate_list(steps, value, depth=0)

    def _translate_list(self, steps: Any, value: _Value, depth: int) -> list[Op]:
        """Also brings `value` up to date."""
        ops: list[Op | UserCall] = []
        for step in _unpacked(steps):
            name = torchvision_name(step)
            if value.is_in_python and name and not _works_on_batches(step):
                step = Lambda(step)
            if isinstance(step, UserOp):
                last = ops[-1] if ops else None
                if isinstance(step, Lambda) and isinstance(last, UserCall) and last.kind is Lambda:
                    last.add(step.function)
                else:
                    ops.append(self._new_call(step, value))
            elif name in _TYPE_CHANGES:
                _change_type(step, value)
            elif isinstance(step, Container) or name in _CONTAINERS:
                ops.append(self._translate_container(step, value, depth))
            else:
                if isinstance(step, Op):
                    native = [step]
                else:
                    native = translated(step, value.is_pil, value.image_type, list(self._fields))
                ops.extend(native)
                if any(map(_core.ends_pixels, native)):
                    value.is_pixels = False
                    value.is_pil = False
            value.image_type = _IMAGE_TYPES.get(name, value.image_type)
        return [op.op() if isinstance(op, UserCall) else op for op in ops]

    def _new_call(self, user_op: UserOp, value: _Value) -> UserCall:
        call = UserCall(user_op, value.field, self._fields, self._torch)
        if value.is_pixels:
            call.image_form = "pil" if value.is_pil else "planes"
        elif self._fields[value.field].type == "image":
            value.is_in_python = True
        self._calls.append(call)
        return call

    def _translate_container(self, step: Any, value: _Value, depth: int) -> Op:
        if depth > _MAX_CONTAINER_DEPTH:
            raise ValueError("transform contains itself")
        if not isinstance(step, Container):
            step = Container(torchvision_name(step), list(step.transforms), {"p": step.p})
        if step.name == "RandomApply":  # Its ops are one branch.
            ops = self._translate_list(step.transforms, value, depth + 1)
            return make_op(step.name, step.arguments, ops or [Op("Compose", {}, [])])

        before = replace(value)
        branches = []
        for steps in step.transforms:
            vars(value).update(vars(before))
            ops = self._translate_list(steps, value, depth + 1)
            branches.append(ops[0] if len(ops) == 1 else Op("Compose", {}, ops))
        if step.name == "Views":
            for field in self._fields:  # Those that follow the image get views too.
                names = (_core.view_name(field, view) for view in range(len(branches)))
                self.views.update({name: field for name in names if name not in self._fields})
        return make_op(step.name, step.arguments, branches)


def _for_first_image(
    steps: list[Any], dataset: Dataset, fields: Sequence[object]
) -> dict[str, list[Any]]:
    if not steps:
        return {}
    # If no image is among `fields`, the core refuses the ops for the one that is left out.
    image = dataset._first_image(fields) or dataset._image
    if (index := _core.first_array_image(dataset._core)) is not None:
        array = list(dataset.fields)[index]
        if image is None or not fields or array in fields:  # Else a mask stands in for it.
            image = array
    if image is None:
        raise ValueError(
            f"transform: {dataset.path} has no image field. "
            f"Give a dict by field name; its fields are {list(dataset.fields)}."
        )
    return {image: steps}


def _change_type(step: Any, value: _Value) -> None:
    name = torchvision_name(step)
    if name in ("ToImage", "PILToTensor"):
        value.is_pil = False
    elif name == "ToPILImage":
        if not value.is_pixels:
            raise untranslatable(step, "follows a conversion of the pixels")
        value.is_pil = True


def _works_on_batches(step: Any) -> bool:
    name = torchvision_name(step)
    if name in (*_CONTAINERS, "Compose"):
        return any(map(_works_on_batches, step.transforms))
    return name in _ON_THE_BATCH


def _unpacked(transform: Any, depth: int = 0) -> Iterator[Any]:
    """The steps in a list, a Compose or a torch.nn.Sequential, at any depth."""
    kind = type(transform)
    torch_name = kind.__name__ if kind.__module__.startswith("torch.nn.") else ""
    name = transform.name if isinstance(transform, Container) else torchvision_name(transform)
    if name == "Compose":
        transform = transform.transforms
    if isinstance(transform, list | tuple) or torch_name == "Sequential":
        if depth > _MAX_LIST_DEPTH:
            raise ValueError("transform contains itself")
        for step in transform:
            yield from _unpacked(step, depth + 1)
    elif getattr(transform, "__name__", None) in SIGNATURES:
        raise TypeError(
            f"transform: {transform.__name__} must be called, as {transform.__name__}(...)"
        )
    elif isinstance(transform, Op | Container) or callable(transform):
        if "Identity" not in (torch_name, name):
            yield transform
    elif transform is not None:
        raise wrong_type("transform", "ops, a torchvision Compose, or a dict of those", transform)
