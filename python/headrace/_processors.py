"""Translates Hugging Face's image processors. It does not import transformers.

Since transformers 5, most processors are settings for one of two backends, which resize, crop,
rescale and normalize. A processor is native if it replaces no method of a class that is known here.
"""

import importlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ._known_ops import is_unchanged
from ._model_ops import conversion_to
from ._ops import filter_name, make_op

_ON_TENSORS = "TorchvisionBackend"
_DETR = ("DetrImageProcessor", "DetrImageProcessorPil")
_CONVNEXT = ("ConvNextImageProcessor", "ConvNextImageProcessorPil")
_KNOWN_CLASSES = (_ON_TENSORS, "PilBackend", *_DETR, *_CONVNEXT)

# From this size on, ConvNeXt's processor resizes to a square, and crops nothing.
_CONVNEXT_SQUARE_SIDE = 384


def _class_names(value: Any) -> list[str]:
    """Of those of its classes that transformers defines, the nearest first."""
    kinds = type(value).__mro__
    return [kind.__name__ for kind in kinds if kind.__module__.startswith("transformers.")]


def is_processor(value: Any) -> bool:
    """An image processor, or a processor of several kinds of input that has one."""
    names = _class_names(value)
    has_one = "ProcessorMixin" in names and hasattr(value, "image_processor")
    return has_one or "ImageProcessingMixin" in names


@dataclass(frozen=True)
class PixelValues:
    """A call of a processor on one image, and the C×H×W pixel values of its result."""

    processor: Any
    keywords: Mapping[str, Any] = field(default_factory=dict)
    is_picked: bool = False  # The user's function takes only these values from the result.

    @property
    def __name__(self) -> str:
        return type(self.processor).__name__

    def __call__(self, image: Any) -> Any:
        result = dict(self.processor(images=image, **self.keywords))
        if np.all(np.asarray(result.get("pixel_mask", 0)) == 1):  # It tells nothing.
            del result["pixel_mask"]
        if not self.is_picked and list(result) != ["pixel_values"]:
            raise ValueError(
                f"it gives {list(result)}, and only pixel_values can go in the image's field. Call "
                "it in a BatchLambda, which can add items, or in a function that picks that one."
            )
        return result["pixel_values"][0]


def steps_of_processor(call: PixelValues, is_pil: bool, channels: int) -> list[Any]:
    """Our ops that do what `call` does. Raises ValueError with the reason if there are none."""
    processor = _image_processor_in(call.processor)
    known = _known_class(processor, _KNOWN_CLASSES)
    if not is_pil:
        raise ValueError("it is native only on a PIL image")
    settings = _settings_of(processor, call.keywords)
    on_tensors = _ON_TENSORS in _class_names(processor)
    rounding = "truncate" if on_tensors else "floor"

    ops = []
    # On tensors, three means make three channels of one.
    spreads_grey = on_tensors and settings["do_normalize"] and np.size(settings["image_mean"]) == 3
    if settings["do_convert_rgb"] or spreads_grey:
        ops += conversion_to("RGB", channels)
    if settings["do_resize"]:
        size = _size_in(settings, "size")
        resampling = _resampling_in(settings, on_tensors)
        if known in _CONVNEXT:
            ops += _convnext_resize(size, settings["crop_pct"], resampling, rounding)
        else:
            ops.append(_resize(size, resampling))
    if settings["do_center_crop"] and known not in _DETR:
        size = _size_in(settings, "crop_size")
        sides = (size.get("height"), size.get("width"))
        ops.append(make_op("CenterCrop", {"size": sides, "rounding": rounding}))
    return ops + _conversions(settings)


def _known_class(value: Any, names: tuple[str, ...]) -> str:
    """The name of its nearest class among `names`, none of whose methods may have been replaced."""
    kinds = type(value).__mro__
    name = next((name for name in _class_names(value) if name in names), None)
    if name is None:
        raise ValueError("it has neither of the backends of transformers 5")
    known = next(
        kind
        for kind in kinds
        if kind.__name__ == name and kind.__module__.startswith("transformers.")
    )
    for kind in kinds[: kinds.index(known)]:
        for member, own in vars(kind).items():
            is_method = inspect.isroutine(own) or (callable(own) and not isinstance(own, type))
            if is_method and member != "__init__" and hasattr(known, member):
                raise ValueError(f"{kind.__name__} has its own {member}()")
    if not is_unchanged(value):
        raise ValueError("it has a method replaced")
    return name


def _image_processor_in(processor: Any) -> Any:
    if "ProcessorMixin" not in _class_names(processor):
        return processor
    _known_class(processor, ("ProcessorMixin",))
    defaults = getattr(getattr(processor, "valid_processor_kwargs", None), "_defaults", {})
    own = getattr(processor, "images_kwargs", None)
    if (
        own
        or defaults.get("images_kwargs")
        or set(defaults.get("common_kwargs", ())) - {"return_tensors"}
    ):
        raise ValueError("it changes the settings of its image processor")
    return processor.image_processor


def _settings_of(processor: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """As transformers takes them: from the call, or else from the processor."""
    names = processor.valid_kwargs.__annotations__
    if unknown := sorted(keywords.keys() - names.keys()):
        raise ValueError(f"it is given {unknown}")
    settings = {name: keywords.get(name, getattr(processor, name, None)) for name in names}
    for name in ("device", "input_data_format", "annotations"):
        if settings.get(name) is not None:
            raise ValueError(f"it is given {name}")
    if settings.get("data_format") not in (None, "channels_first"):
        raise ValueError("it is given data_format")
    if settings["do_pad"] and settings["pad_size"] is not None:
        raise ValueError("it pads to a pad_size")
    return settings


def _size_in(settings: Mapping[str, Any], name: str) -> dict[str, int]:
    size = settings[name]
    if not isinstance(size, Mapping) and "SizeDict" not in _class_names(size):
        utilities = importlib.import_module("transformers.image_processing_utils")
        is_square = name == "crop_size" or settings.get("default_to_square")
        size = utilities.get_size_dict(size, default_to_square=is_square)
    return {key: side for key, side in dict(size).items() if side}


def _resampling_in(settings: Mapping[str, Any], on_tensors: bool) -> dict[str, Any]:
    """As arguments of Resize."""
    name = "bilinear" if settings["resample"] is None else filter_name(settings["resample"])
    if on_tensors and name not in ("bilinear", "bicubic"):
        raise ValueError(f"torchvision's {name} is not Pillow's")
    return {"interpolation": name, "torch_weights": on_tensors}


def _resize(size: Mapping[str, int], resampling: Mapping[str, Any]) -> Any:
    arguments: dict[str, Any]
    if "shortest_edge" in size:
        limit = size.get("longest_edge")
        arguments = {"size": size["shortest_edge"], "max_size": limit, "rounding": "detr"}
    elif size.keys() == {"height", "width"}:
        arguments = {"size": (size["height"], size["width"])}
    else:
        raise ValueError(f"its size has {' and '.join(size)}")
    return make_op("Resize", {**arguments, **resampling})


def _convnext_resize(
    size: Mapping[str, int], crop_share: float, resampling: Mapping[str, Any], rounding: str
) -> list[Any]:
    if "shortest_edge" not in size:
        raise ValueError("its size has no shortest_edge")
    side = size["shortest_edge"]
    if side >= _CONVNEXT_SQUARE_SIDE:
        return [_resize({"height": side, "width": side}, resampling)]
    return [
        _resize({"shortest_edge": int(side / crop_share)}, resampling),
        make_op("CenterCrop", {"size": side, "rounding": rounding}),
    ]


def _conversions(settings: Mapping[str, Any]) -> list[Any]:
    ops = []
    factor = settings["rescale_factor"] if settings["do_rescale"] else 1
    if factor == 1 / 255:
        ops.append(make_op("ToTensor", {}))
    elif settings["do_rescale"] or settings["do_normalize"]:
        ops.append(make_op("ToDtype", {"dtype": "float32"}))
        ops.append(make_op("Normalize", {"mean": 0, "std": 1 / factor}))
    if settings["do_normalize"]:
        normalize = {"mean": settings["image_mean"], "std": settings["image_std"]}
        ops.append(make_op("Normalize", normalize))
    return ops
