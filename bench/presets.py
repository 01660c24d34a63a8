"""The training presets of torchvision's reference scripts for detection and segmentation.

bench/detection.py times them, and tests/python/test_presets.py compares their results.
"""

from collections import defaultdict
from typing import Any

import torch
from headrace import transforms as T
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

DETECTION = ("hflip", "lsj", "multiscale", "ssd", "ssdlite")
MEAN_LEVELS = (123.0, 117.0, 104.0)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IGNORED = 255


class PadIfSmaller(v2.Transform):
    """The scripts define this op and the next themselves."""

    def __init__(self, side: int, image_fill: Any, mask_fill: int) -> None:
        super().__init__()
        self.side = side
        self.image_fill = image_fill
        self.mask_fill = mask_fill

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"size": v2.query_size(flat_inputs)}

    def transform(self, value: Any, params: dict[str, Any]) -> Any:
        bottom, right = (max(self.side - length, 0) for length in params["size"])
        if bottom == right == 0:
            return value
        fill = self.mask_fill if isinstance(value, tv_tensors.Mask) else self.image_fill
        return F.pad(value, [0, 0, right, bottom], fill)

    def native(self) -> Any:
        return T.PadIfSmaller(self.side, self.image_fill)


class FixedSizeCrop(PadIfSmaller):
    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        size = v2.query_size(flat_inputs)
        kept = [min(length, self.side) for length in size]
        if kept == list(size):
            return {"size": kept}
        share = torch.rand(1)
        return {
            "size": kept,
            "corner": [int(max(length - self.side, 0) * share) for length in size],
        }

    def transform(self, value: Any, params: dict[str, Any]) -> Any:
        if "corner" in params:
            value = F.crop(value, *params["corner"], *params["size"])
        return super().transform(value, params)

    def native(self) -> Any:
        return T.FixedSizeCrop(self.side, self.image_fill)


def detection(name: str, on_tensors: bool = False, scale: float = 1) -> list[Any]:
    """`scale` shrinks the preset's sizes, for small images."""
    side = int(1024 * scale)
    short_sides = [int(length * scale) for length in range(480, 801, 32)]
    fills = defaultdict(lambda: MEAN_LEVELS, {tv_tensors.Mask: 0})
    geometry = {
        "hflip": [],
        "lsj": [v2.ScaleJitter((side, side)), FixedSizeCrop(side, MEAN_LEVELS, 0)],
        "multiscale": [v2.RandomShortestSize(short_sides, int(1333 * scale))],
        "ssd": [v2.RandomPhotometricDistort(), v2.RandomZoomOut(fills), v2.RandomIoUCrop()],
        "ssdlite": [v2.RandomIoUCrop()],
    }
    ops = [*geometry[name], v2.RandomHorizontalFlip()]
    ops.insert(0 if on_tensors else len(ops), v2.ToImage())
    return [
        *ops,
        v2.ToDtype(torch.float, scale=True),
        v2.ConvertBoundingBoxFormat(tv_tensors.BoundingBoxFormat.XYXY),
        v2.SanitizeBoundingBoxes(),
        v2.ToPureTensor(),
    ]


def segmentation(on_tensors: bool = False, scale: float = 1) -> list[Any]:
    base, crop = int(520 * scale), int(480 * scale)
    ops = [
        v2.RandomResize(base // 2, base * 2),
        v2.RandomHorizontalFlip(),
        PadIfSmaller(crop, 0, IGNORED),
        v2.RandomCrop(crop),
    ]
    ops = [v2.ToImage(), *ops] if on_tensors else [*ops, v2.PILToTensor()]
    image_type = tv_tensors.Image if on_tensors else torch.Tensor
    dtypes = {image_type: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
    return [*ops, v2.ToDtype(dtypes, scale=True), v2.Normalize(MEAN, STD), v2.ToPureTensor()]


def for_headrace(ops: list[Any], mask: str | None = None) -> dict[str, list[Any]]:
    """The same list, but for the scripts' own two ops. `mask` names a field of class numbers."""
    lists = {"image": [op.native() if isinstance(op, PadIfSmaller) else op for op in ops]}
    if mask is not None:
        lists[mask] = [T.Mask(fill=IGNORED)]
    return lists
