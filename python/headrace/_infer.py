"""Infers a schema from Python's samples, and widens it when a later sample does not fit."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._checks import path_of, wrong_type

ROLES = ("mask", "boxes", "keypoints")
TYPES = ("image", "array", "text", "bytes", *ROLES)
VARIABLE = -1

# NumPy has no bfloat16, so its bits travel under a type of their own.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])

_IMAGE_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0", re.DOTALL
)
# Up to this many pixels, an image loads much faster from pixels than from its file's bytes.
_SMALL_IMAGE = 128 * 128

Value = NDArray[Any] | str | bytes | Path


@dataclass(frozen=True)
class Slot:
    """What one field must be to hold the values seen so far. A number is an array of no axes."""

    name: str
    type: str
    dtype: np.dtype[Any] | None = None  # None: no value yet, or only empty lists.
    shape: tuple[int, ...] | None = None
    classes: tuple[str, ...] | None = None  # None: not a label.
    role: str = ""  # One of ROLES. It holds only if the values' shapes suit it.

    def read(self, item: Any) -> Value:
        """The caller's object as a plain value, which later changes to the object do not reach."""
        if self.type == "array":
            return _to_array(item)
        if self.type == "text":
            if not isinstance(item, str):
                raise wrong_type("it", "text", item)
            item.encode()  # Refuses lone surrogates.
            return str(item)
        if isinstance(item, bytes | bytearray | memoryview):
            return bytes(item)
        if isinstance(item, os.PathLike) or (self.type == "image" and isinstance(item, str)):
            return path_of("it", item)
        if self.type == "bytes":
            raise wrong_type("it", "bytes or a path", item)
        return _from_pil(item) if _is_pil(item) else _to_pixels(item)

    def widened(self, value: Value) -> "Slot":
        if not isinstance(value, np.ndarray):
            encoded = (VARIABLE, VARIABLE, 1 if self.role else 3)
            unchanged = self.type != "image" or self.shape == encoded
            return self if unchanged else replace(self, shape=encoded)
        slot = self
        if self.classes and not (value.shape == () and 0 <= value < len(self.classes)):
            slot = replace(slot, classes=())  # They are not these labels' names.
        if (value.dtype, value.shape) == (self.dtype, self.shape):
            return slot
        if _is_empty_list(value) and self.shape != ():
            # It fits any type and any further axes, as a sample with no boxes must.
            return replace(slot, shape=(VARIABLE, *(self.shape or ())[1:]))
        shape = self.shape
        if shape is not None and self.dtype is None and self.type == "array" and value.ndim:
            shape = (VARIABLE, *value.shape[1:])
        if shape is not None and len(shape) != value.ndim:
            raise ValueError(f"it has {value.ndim} axes, and earlier samples have {len(shape)}")
        old_and_new = list(zip(shape or value.shape, value.shape, strict=True))
        shape = tuple(old if old == new else VARIABLE for old, new in old_and_new)
        if self.type == "image" and VARIABLE in shape:
            shape = (VARIABLE, VARIABLE, max(old_and_new[2]))
        dtype = value.dtype if self.dtype is None else self.dtype
        if dtype != value.dtype:
            if BFLOAT16 in (dtype, value.dtype):
                raise ValueError("some samples are bfloat16 and some are not; convert them")
            dtype = np.promote_types(dtype, value.dtype)
        return replace(slot, dtype=dtype, shape=shape)

    @property
    def follows_image(self) -> bool:
        shape = self.shape or ()
        if not self.role or len(shape) < 2:
            return False
        if self.role == "mask":
            return self.type == "image" or len(shape) == 2 or shape[-1] not in (1, 3)
        return shape[1:] == (4,) if self.role == "boxes" else shape[-1] >= 2

    def field(self, fixed_images: bool) -> _core.Field:
        if not self.follows_image:
            return self._plain_field(fixed_images)
        loose = self.role == "mask" and self.type == "array" and not fixed_images
        slot = replace(self, shape=(VARIABLE,) * len(self.shape or ())) if loose else self
        return slot._plain_field(fixed_images).with_role(self.role)

    def _plain_field(self, fixed_images: bool) -> _core.Field:
        shape = self.shape or ()
        if self.type == "image":
            if fixed_images and VARIABLE not in shape:
                return _core.Field.pixels(self.name, *shape)
            return _core.Field.image(self.name, shape[2])
        if self.type != "array":
            return (_core.Field.text if self.type == "text" else _core.Field.bytes)(self.name)
        if not self._is_number:
            return _core.Field.array(self.name, self._dtype_name, shape)
        if self.dtype != np.int64:
            return _core.Field.floating(self.name, self._dtype_name)
        if self.classes is None:
            return _core.Field.integer(self.name)
        return _core.Field.label(self.name, self.classes)

    def to_core(self, value: Value) -> int | float | str | bytes | Path | _core.Array:
        """Requires a value that this slot has been widened for."""
        if not isinstance(value, np.ndarray):
            return value
        exact = 2**53
        rounds = value.dtype.kind in "iu" and self.dtype == np.float64 and value.size > 0
        if rounds and not -exact <= int(value.min()) <= int(value.max()) <= exact:
            raise ValueError(
                f"field '{self.name}': its samples share no type but float64, which would round "
                "its large integers. Give them all one dtype."
            )
        if self._is_number:
            return int(value) if self.dtype == np.int64 else float(value)
        if _is_empty_list(value):
            shape = [max(extent, 0) for extent in self.shape or ()]
            return _core.Array(self._dtype_name, shape, b"")
        data = value.astype(self.dtype, copy=False).tobytes()
        return _core.Array(self._dtype_name, value.shape, data)

    @property
    def _is_number(self) -> bool:
        return self.shape == () and self.dtype in (np.int64, np.float32, np.float64)

    @property
    def _dtype_name(self) -> str:
        return "bfloat16" if self.dtype == BFLOAT16 else np.dtype(self.dtype).name


def items_of(sample: Any) -> dict[str | int, Any]:
    """A sample's values, by name where it has names and else by position."""
    if hasattr(sample, "_asdict"):
        sample = sample._asdict()
    if isinstance(sample, Mapping):
        parts: Any = ((str(key), item) for key, item in sample.items())
    elif isinstance(sample, tuple) or (isinstance(sample, list) and not _is_numbers(sample)):
        parts = enumerate(sample)
    else:
        return {0: sample}
    items: dict[str | int, Any] = {}
    for key, item in parts:
        # A dict inside a sample, such as a detection target, gives a field for each of its keys.
        prefix = f"{key}." if isinstance(key, str) else ""
        inner = isinstance(item, Mapping)
        for name, value in item.items() if inner else [(key, item)]:
            name = f"{prefix}{name}" if inner else name
            if name in items:
                raise ValueError(f"it has two fields named '{name}'")
            items[name] = value
    return items


def first_slots(
    items: dict[str | int, Any],
    names: list[str] | None,
    types: Mapping[str, str],
    classes: tuple[str, ...],
) -> list[Slot]:
    """A slot for each of the first sample's items, before any value has widened it."""
    if names is not None and len(names) != len(items):
        raise ValueError(f"names has {len(names)} names, but a sample has {len(items)} fields")
    slots: list[Slot] = []
    given = names or [key if isinstance(key, str) else "" for key in items]
    has_image = any(
        types.get(name, _type_of(item, name, after_image=False)) == "image" and not _is_mask(name)
        for name, item in zip(given, items.values(), strict=True)
    )
    for position, (key, item) in enumerate(items.items()):
        beside_image = any(slot.type == "image" and not slot.role for slot in slots) or (
            has_image and _names_a_role(given[position])
        )
        kind = _type_of(item, given[position], beside_image)
        is_integer = kind == "array" and _is_integer(item)
        if names is not None:
            name = names[position]
        elif isinstance(key, str):
            name = key
        else:
            stem = "label" if is_integer and position > 0 else "data" if kind == "array" else kind
            taken = {slot.name for slot in slots} | set(items)
            name = f"{stem}{position}" if stem in taken else stem
        is_label = is_integer and ((isinstance(key, int) and position > 0) or name in _LABELS)
        is_label &= all(slot.classes is None for slot in slots)
        follows = name not in types and beside_image
        role = _role_of(name, item, kind) if follows else types.get(name, "")
        if role in ROLES:
            is_image = isinstance(item, str | bytes | os.PathLike) or _channels_last(item) == 1
            slots.append(Slot(name, "image" if is_image and role == "mask" else "array", role=role))
        else:
            slots.append(Slot(name, types.get(name, kind), classes=classes if is_label else None))
    if unknown := set(types) - {slot.name for slot in slots}:
        fields = [slot.name for slot in slots]
        raise ValueError(f"types: {unknown.pop()!r} is not one of the fields {fields}")
    return slots


_LABELS = ("label", "labels", "target", "class", "cls", "y")


def _is_of_tokens(name: str) -> bool:
    return re.search("attention|attn|token|causal", name.lower()) is not None


def _is_mask(name: str) -> bool:
    return name.lower().endswith(("mask", "masks")) and not _is_of_tokens(name)


def _names_a_role(name: str) -> bool:
    return _is_mask(name) or name.rpartition(".")[2].lower() in ROLES


def _is_row(item: Any) -> bool:
    """Such as 1×77, as a tokenizer gives for one text."""
    shape: tuple[int, ...] = (
        np.shape(item) if isinstance(item, list) else getattr(item, "shape", ())
    )
    return len(shape) == 2 and shape[0] == 1


def _role_of(name: str, item: Any, kind: str) -> str:
    """For what comes with an image. The names are those of torchvision's references."""
    word = name.rpartition(".")[2].lower()
    if word in ("boxes", "keypoints") or type(item).__name__ in ("BoundingBoxes", "KeyPoints"):
        corners = getattr(getattr(item, "format", None), "name", "XYXY") == "XYXY"
        role = "boxes" if word == "boxes" or hasattr(item, "format") else "keypoints"
        return role if kind == "array" and corners else ""
    named = _is_mask(name) and not _is_row(item)
    if _is_pil(item):
        return (
            "mask"
            if item.mode == "P" or (named and item.mode[0] in "1LI" and len(item.getbands()) == 1)
            else ""
        )
    is_colour = kind == "image" and _channels_last(item) == 3
    suits = kind in ("image", "array") and not is_colour
    return "mask" if suits and (named or type(item).__name__ == "Mask") else ""


def _channels_last(item: Any) -> int:
    """Of a uint8 array of three axes; else 0."""
    is_bytes = str(getattr(item, "dtype", "")).endswith("uint8")
    return int(item.shape[2]) if is_bytes and item.ndim == 3 else 0


def _type_of(item: Any, name: str, after_image: bool) -> str:
    if isinstance(item, str):
        return "text"
    if isinstance(item, os.PathLike):
        with open(item, "rb") as file:
            item = file.read(16)
    if isinstance(item, bytes | bytearray | memoryview):
        return "image" if _IMAGE_SIGNATURE.match(bytes(item)) else "bytes"
    if _is_pil(item):
        # Deep images keep their values, and so does a palette mask beside an image.
        is_array = item.mode[0] in "IF" or (after_image and item.mode == "P")
        return "array" if is_array else "image"
    if str(getattr(item, "dtype", "")).removeprefix("torch.") != "uint8" or 0 in item.shape:
        return "array"
    if _is_row(item) or (_is_of_tokens(name) and "mask" in name.lower()):
        return "array"
    has_channels = item.ndim == 3 and bool({item.shape[0], item.shape[2]} & {1, 3})
    return "image" if has_channels or (item.ndim == 2 and not after_image) else "array"


def _is_pil(item: Any) -> bool:
    return hasattr(item, "getbands")


def _is_numbers(items: list[Any]) -> bool:
    return all(isinstance(item, int | float | np.number) for item in items)


def _is_integer(item: Any) -> bool:
    dtype = str(getattr(item, "dtype", ""))
    return type(item) is not bool and (
        isinstance(item, int) or ("int" in dtype and getattr(item, "ndim", None) == 0)
    )


def _is_empty_list(value: NDArray[Any]) -> bool:
    return value.shape == (0,) and value.dtype == np.float64


def _to_array(item: Any) -> NDArray[Any]:
    is_bfloat16 = str(getattr(item, "dtype", "")).endswith("bfloat16")
    if hasattr(item, "detach"):  # A torch tensor.
        item = item.detach().cpu()
        item = item.float().numpy() if is_bfloat16 else item.numpy()
    if is_bfloat16:
        bits = np.array(item, np.float32).view(np.uint32) >> 16
        return np.array(bits, np.uint16).view(BFLOAT16)
    array = np.array(item)
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise wrong_type("it", "a number of at most 64 bits, or an array of those", item)
    if array.ndim == 0 and array.dtype.kind in "iu" and array.dtype != np.uint64:
        return array.astype(np.int64)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _to_pixels(item: Any) -> NDArray[Any]:
    """As H×W×C. Where both ends could be the channels, a tensor's come first."""
    array = _to_array(item)
    if array.ndim == 2:
        array = array[:, :, None]
    elif array.ndim == 3 and array.shape[0] in (1, 3):
        first = hasattr(item, "detach") or array.shape[2] not in (1, 3)
        array = array.transpose(1, 2, 0) if first else array
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] not in (1, 3):
        raise ValueError(
            f"an image is uint8 with 1 or 3 channels, but this is {array.dtype} of {array.shape}. "
            "To store such values as they are, make the field's type 'array' with types=."
        )
    return array


def _from_pil(image: Any) -> Value:
    # Until something loads or changes it, an opened image is just what its file holds.
    unread = getattr(image, "tile", None) and not getattr(image, "decoderconfig", None)
    keepable = unread and image.format in ("JPEG", "PNG") and image.mode != "L" and not image.tell()
    if keepable and image.width * image.height > _SMALL_IMAGE and os.path.isfile(image.filename):
        return Path(os.fsdecode(image.filename)).read_bytes()
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
