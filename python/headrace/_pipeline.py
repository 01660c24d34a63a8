"""Turns what a caller passes as `transform` into the core's ops, translating torchvision's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ._callables import Call, Lambda, Own
from ._checks import wrong_type
from ._core import Op
from ._dataset import Dataset
from ._ops import SIGNATURES, Container, make_op

# These change only the Python type that holds the pixels. True: to a tensor.
_WRAPPERS = {"ToImage": True, "PILToTensor": True, "ToPureTensor": None, "ToPILImage": False}


_RESIZES = ("Resize", "RandomResize", "RandomResizedCrop")
_ON_THE_BATCH = ("MixUp", "CutMix")
_CONTAINERS = ("RandomApply", "RandomChoice")


@dataclass
class _State:
    """What torchvision would hold at one point of a field's list."""

    field: str
    is_pixels: bool
    is_pil: bool
    in_python: bool = False  # A Lambda has had the converted values, so no native op can follow.
    depth: int = 0


class Pipelines:
    """The core's ops for each field. The workers can call the Lambdas only while it lives."""

    def __init__(self, transform: Any, dataset: Dataset, torch: bool) -> None:
        if not isinstance(transform, Mapping):
            steps = list(_flattened(transform))
            if steps and dataset._image is None:
                raise ValueError(
                    f"transform: {dataset.path} has no image field. "
                    f"Give a dict by field name; its fields are {list(dataset.fields)}."
                )
            transform = {dataset._image: steps} if steps else {}
        self._fields, self._torch = dataset.fields, torch
        self._calls: list[Call] = []
        self.views: dict[str, str] = {}
        """The field of each column that is a view."""
        self.ops: dict[str, list[Op]] = {}
        for name, steps in transform.items():
            if name not in dataset.fields:
                fields = list(dataset.fields)
                raise ValueError(f"transform: {name!r} is not one of the fields {fields}")
            is_image = dataset.fields[name].type == "image" and dataset.fields[name].role != "mask"
            self.ops[name] = self._list(steps, _State(name, is_image, is_image))

    def _list(self, steps: Any, state: _State) -> list[Op]:
        ops: list[Op | Call] = []
        for step in _flattened(steps):
            name = _torchvision_name(step)
            if state.in_python and name and not _works_on_batches(step):
                step = Lambda(step)
            if isinstance(step, Own):
                last = ops[-1] if ops else None
                if isinstance(step, Lambda) and isinstance(last, Call) and last.kind is Lambda:
                    last.add(step.function)
                else:
                    ops.append(self._call(step, state))
            elif name in _WRAPPERS:
                if name == "ToPILImage" and not state.is_pixels:
                    raise _untranslatable(step, "follows a conversion of the pixels")
                state.is_pil = state.is_pil if _WRAPPERS[name] is None else not _WRAPPERS[name]
            elif isinstance(step, Container) or name in _CONTAINERS:
                ops.append(self._container(step, state))
            else:
                op = step if isinstance(step, Op) else _translated(step, state.is_pil)
                ops.append(op)
                if op.name in ("ToTensor", "Mask") or op.arguments.get("dtype", "uint8") != "uint8":
                    state.is_pixels = state.is_pil = False
        return [op.op() if isinstance(op, Call) else op for op in ops]

    def _call(self, own: Own, state: _State) -> Call:
        call = Call(own, state.field, self._fields, self._torch)
        if state.is_pixels:
            call.image_form = "pil" if state.is_pil else "planes"
        state.in_python |= not state.is_pixels and self._fields[state.field].type == "image"
        self._calls.append(call)
        return call

    def _container(self, step: Any, state: _State) -> Op:
        if state.depth > 32:
            raise ValueError("transform contains itself")
        if not isinstance(step, Container):
            step = Container(_torchvision_name(step), list(step.transforms), {"p": step.p})
        held, start = [], replace(state, depth=state.depth + 1)
        for branch in [step.transforms] if step.name == "RandomApply" else step.transforms:
            after = replace(start)
            ops = self._list(branch, after)
            as_they_are = len(ops) == 1 or (ops and step.name == "RandomApply")
            held += ops if as_they_are else [Op("Compose", {}, ops)]
            vars(state).update(vars(after), depth=state.depth)
        if step.name == "Views":
            self.views |= {f"{state.field}.{i}": state.field for i in range(len(held))}
        return make_op(step.name, step.arguments, held)


def _works_on_batches(step: Any) -> bool:
    name = _torchvision_name(step)
    held = step.transforms if name in (*_CONTAINERS, "Compose") else []
    return name in _ON_THE_BATCH or any(map(_works_on_batches, held))


def _flattened(transform: Any, depth: int = 0) -> Iterator[Any]:
    kind = type(transform)
    module = kind.__name__ if kind.__module__.startswith("torch.nn.") else None
    is_ours = isinstance(transform, Container)
    if (transform.name if is_ours else _torchvision_name(transform)) == "Compose":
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
    elif isinstance(transform, Op | Container) or callable(transform):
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
    arguments = {key: getattr(step, key) for key in SIGNATURES[name].parameters if key != "labels"}
    getter = getattr(step, "_labels_getter", None)
    if getter is not None and getattr(getter, "__name__", "") != "_find_labels_default_heuristic":
        raise ValueError(
            f"transform: {name} has a labels_getter. Use headrace.transforms.{name}, "
            "and name the field as `labels`."
        )
    if name == "RandomErasing" and step.value is None:  # v2's word for it.
        arguments["value"] = "random"

    if name == "RandomCrop" and ".v2" in type(step).__module__ and step.padding:
        left, right, top, bottom = step.padding  # v2 reorders what it was given.
        arguments["padding"] = [left, top, right, bottom]
    if name in _RESIZES:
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
        "The other ops stay native."
    )
