"""Turns Python's samples into plain values, and widens a field when a later one does not fit.

What each value is, such as an image or a mask, is for the core to say: this states the facts.
"""

import contextlib
import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._checks import path_of, wrong_type

ROLES = ("mask", "boxes", "keypoints")
TYPES = ("image", "array", "text", "bytes", *ROLES, "xywh", "skip")
VARIABLE = -1
UNLABELLED = -1
GREY_MODES = ("1", "L", "LA")

# NumPy has no bfloat16, so its bits travel under a type of their own.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])

# Up to this many pixels, an image loads much faster from pixels than from its file's bytes.
_SMALL_IMAGE = 128 * 128

_ROLES_OF_TV_TENSORS = {"Mask": "mask", "BoundingBoxes": "boxes", "KeyPoints": "keypoints"}


@dataclass(frozen=True)
class EncodedImage:
    """An image's file, with what its header says."""

    file: bytes | Path
    height: int = 0
    width: int = 0
    channels: int = 3
    has_palette: bool = False

    @property
    def nbytes(self) -> int:
        return len(self.file) if isinstance(self.file, bytes) else 0

    def open(self) -> Any:
        from PIL import Image  # Whatever makes an EncodedImage needs Pillow too.

        return Image.open(io.BytesIO(self.file) if isinstance(self.file, bytes) else self.file)


Value = NDArray[Any] | str | bytes | Path | EncodedImage


@dataclass(frozen=True)
class Facts:
    """One value of the first sample. See ValueFacts in formats/importers/sample_fields.h."""

    name: str
    is_positional: bool
    form: str = "array"
    dtype: str = ""
    shape: tuple[int, ...] = ()
    has_palette: bool = False
    file: bytes | Path = b""
    declared: str = ""
    has_other_box_format: bool = False


@dataclass(frozen=True)
class Slot:
    """What one field must be to hold the values seen so far. A number is an array of no axes."""

    name: str
    type: str
    dtype: np.dtype[Any] | None = None  # None: no value yet, or only empty lists.
    shape: tuple[int, ...] | None = None
    classes: tuple[str, ...] | None = None  # None: not a label.
    role: str = ""  # One of ROLES. It holds only if the values' shapes suit it.
    is_xywh: bool = False
    has_guessed_box_format: bool = False  # The role ends with a box that is not x1, y1, x2, y2.
    may_be_unlabelled: bool = False
    holds_deep_images: bool = False  # It is an array that stands in for an image field.

    def keeping_depth(self, first: Any, options: dict[str, Any]) -> "Slot":
        """This image slot, or an array in its place if 8-bit pixels are not to hold `first`."""
        file = _file_of(first)
        dtype = ""
        if file is not None:
            if options["depth"] == "keep" or self.role:
                try:
                    dtype = _core.array_dtype_for(file, bool(self.role), options)
                except OSError as error:
                    raise ValueError(str(error)) from None
        elif options["depth"] == "keep" and self.role:
            dtype = "float32" if _to_array(first).dtype.kind == "f" else "int32"
        elif options["depth"] == "keep" and (is_deep_picture(first) or not _is_pil(first)):
            bands = _to_bands(first)
            has_colours = len(bands) in (1, 3) or len(_to_array(first)) in (1, 3)  # At either end.
            dtype = "" if bands.dtype == np.uint8 and has_colours else bands.dtype.name
        if not dtype:
            return self
        return replace(self, type="array", dtype=np.dtype(dtype), holds_deep_images=True)

    def _read_deep_image(self, item: Any) -> NDArray[Any]:
        file = _file_of(item)
        if file is not None:
            data = file if isinstance(file, bytes) else file.read_bytes()
            array = _core.decode_samples(data, bool(self.role)).numpy()
        else:
            array = _to_bands(item)
            array = array[0] if self.role and len(array) == 1 else array
        if self.role:
            return array.astype(np.promote_types(array.dtype, self._dtype_name))
        if array.dtype != self.dtype or (self.shape and len(array) != self.shape[0]):
            raise ValueError(
                f"it is {array.dtype} of {array.shape}, unlike the field's first image. "
                "Store the two kinds apart."
            )
        return array

    def read(self, item: Any) -> Value:
        """The caller's object as a plain value, which later changes to the object do not reach."""
        if self.holds_deep_images:
            try:
                return self._read_deep_image(item)
            except OSError as error:
                raise ValueError(str(error)) from None
        if isinstance(item, EncodedImage) and self.type == "array":
            with item.open() as image:
                return _to_array(image)
        if isinstance(item, EncodedImage) and self.type != "text":
            return item
        if self.type == "array":
            return _to_corners(item, self.is_xywh) if self.role == "boxes" else _to_array(item)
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
        return _from_pil(item) if _is_pil(item) and not self.role else _to_pixels(item)

    def widened(self, value: Value) -> "Slot":
        if not isinstance(value, np.ndarray):
            return self._widened_for_file(value) if self.type == "image" else self
        slot = self
        lowest = UNLABELLED if self.may_be_unlabelled else 0
        if self.classes and not (value.shape == () and lowest <= value < len(self.classes)):
            slot = replace(slot, classes=())  # They are not these labels' names.
        if self.has_guessed_box_format and self.role and _has_inverted_box(value):
            slot = replace(slot, role="")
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

    def _widened_for_file(self, file: Value) -> "Slot":
        channels = file.channels if isinstance(file, EncodedImage) else 3
        earlier_channels = self.shape[2] if self.shape else 1
        shape = (VARIABLE, VARIABLE, 1 if self.role else max(channels, earlier_channels))
        return self if shape == self.shape else replace(self, shape=shape)

    @property
    def follows_image(self) -> bool:
        if not self.role or self.shape is None:
            return False
        return self.type == "image" or _core.shape_suits_role(self.shape, self.role)

    def field(self, fixed_images: bool) -> _core.Field:
        if not self.follows_image:
            return self._plain_field(fixed_images)
        loose = self.role == "mask" and self.type == "array" and not fixed_images
        slot = replace(self, shape=(VARIABLE,) * len(self.shape or ())) if loose else self
        field = slot._plain_field(fixed_images).with_role(self.role)
        return field.compressed() if self.holds_deep_images else field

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
        if isinstance(value, EncodedImage):
            return value.file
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


def facts_of(item: Any, name: str, is_positional: bool) -> Facts:
    facts = Facts(name, is_positional)
    if isinstance(item, str):
        return replace(facts, form="text")
    if isinstance(item, os.PathLike):
        return replace(facts, form="file", file=path_of("it", item))
    if isinstance(item, bytes | bytearray | memoryview):
        return replace(facts, form="file", file=bytes(item))
    if isinstance(item, EncodedImage):
        shape = (item.height, item.width, item.channels)
        facts = replace(facts, form="encoded image", has_palette=item.has_palette)
        return replace(facts, dtype="uint8", shape=shape)
    if _is_pil(item):
        dtype = {"I": "int32", "F": "float32"}.get(item.mode[0], "uint8")
        shape = (item.height, item.width, len(item.getbands()))
        return replace(
            facts, form="picture", dtype=dtype, shape=shape, has_palette=item.mode == "P"
        )
    with contextlib.suppress(TypeError, ValueError):  # Reading the value will name the fault.
        array = _to_array(item)
        dtype = "bfloat16" if array.dtype == BFLOAT16 else array.dtype.name
        facts = replace(facts, dtype=dtype, shape=array.shape)
    box_format = getattr(getattr(item, "format", None), "name", "XYXY")
    declared = _ROLES_OF_TV_TENSORS.get(type(item).__name__, "")
    return replace(facts, declared=declared, has_other_box_format=box_format != "XYXY")


def is_deep_picture(item: Any) -> bool:
    return _is_pil(item) and item.mode[0] in "IF"


def _file_of(item: Any) -> bytes | Path | None:
    if isinstance(item, EncodedImage):
        return item.file
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item)
    return path_of("it", item) if isinstance(item, os.PathLike | str) else None


def _to_bands(item: Any) -> NDArray[Any]:
    """As C×H×W. A tensor has its bands first, and anything else has them last."""
    array = _to_array(item)
    if array.ndim not in (2, 3):
        raise ValueError(f"an image has 2 or 3 axes, but this has the shape {array.shape}")
    if array.ndim == 2:
        return array[None]
    return array if hasattr(item, "detach") else array.transpose(2, 0, 1)


def _is_pil(item: Any) -> bool:
    return hasattr(item, "getbands")


def _is_numbers(items: list[Any]) -> bool:
    return all(isinstance(item, int | float | np.number) for item in items)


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


def _to_corners(item: Any, is_xywh: bool) -> NDArray[Any]:
    """As N×4, if it is boxes at all."""
    boxes = _to_array(item)
    if boxes.shape == (4,):
        boxes = boxes[None]
    if is_xywh and boxes.shape[-1:] == (4,):
        if boxes.dtype.kind != "f":
            boxes = boxes.astype(np.int64)  # A narrow type might not hold the sums.
        boxes = np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], axis=-1)
    return boxes


def _has_inverted_box(boxes: NDArray[Any]) -> bool:
    if boxes.shape[-1:] != (4,) or boxes.dtype == BFLOAT16:
        return False
    return bool((boxes[..., 2:] < boxes[..., :2]).any())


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
            "To store such values as they are, give depth='keep', or make the field's type "
            "'array' with types=."
        )
    return array


def _from_pil(image: Any) -> Value:
    # Until something loads or changes it, an opened image is just what its file holds.
    unread = getattr(image, "tile", None) and not getattr(image, "decoderconfig", None)
    keepable = unread and image.format in ("JPEG", "PNG") and image.mode != "L" and not image.tell()
    if keepable and image.width * image.height > _SMALL_IMAGE and os.path.isfile(image.filename):
        return Path(os.fsdecode(image.filename)).read_bytes()
    mode = "L" if image.mode in GREY_MODES else "RGB"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
