"""The ops that a Loader fuses, with torchvision's names, arguments and random distributions.

Each function checks its arguments and returns a description. Without ToTensor or ToDtype, images
stay uint8. A Loader also takes torchvision's own ops of these names, v1 or v2.
"""

# An op needs only its signature here. The core's table checks the values, and the signature's
# names say which attributes to read from torchvision's op of the same name.
# mypy: disable-error-code="empty-body"

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ._checks import wrong_type
from ._core import Op
from ._ops import native as _native

__all__ = [
    "CenterCrop",
    "ChannelsLast",
    "Compose",
    "Lambda",
    "Normalize",
    "Op",
    "Pad",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Resize",
    "ToDtype",
    "ToTensor",
]


def Compose(transforms: Iterable[Any]) -> list[Any]:
    """The ops as a list, which is all that a Loader needs."""
    if not isinstance(transforms, Iterable):
        raise wrong_type("transforms", "a list of ops", transforms)
    return list(transforms)


@dataclass(frozen=True)
class Lambda:
    """Runs a Python callable on each sample, in the thread that iterates, at Python's speed.

    The ops before it stay native. Those after it run in Python too, so they must be callables, such
    as torchvision's. As in torchvision, it gets a PIL image before ToTensor and a tensor after. The
    loader's seed does not reach its random draws.
    """

    function: Callable[[Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise wrong_type("Lambda: function", "a callable", self.function)

    def __call__(self, value: Any) -> Any:
        return self.function(value)


@_native
def RandomCrop(
    size: int | Sequence[int],
    padding: int | Sequence[int] | None = None,
    pad_if_needed: bool = False,
    fill: float | Sequence[float] = 0,
    padding_mode: str = "constant",
) -> Op:
    """Pads as Pad does, then crops at a random place. `size` is a side, or (height, width)."""


@_native
def CenterCrop(size: int | Sequence[int]) -> Op:
    """Crops the middle. `size` is a side, or (height, width)."""


@_native
def Pad(
    padding: int | Sequence[int], fill: float | Sequence[float] = 0, padding_mode: str = "constant"
) -> Op:
    """Pads all sides, (left and right, top and bottom), or (left, top, right, bottom).

    `padding_mode` is "constant", "edge", "reflect" or "symmetric".
    """


@_native
def RandomHorizontalFlip(p: float = 0.5) -> Op:
    """Swaps left and right, with probability `p`."""


@_native
def RandomVerticalFlip(p: float = 0.5) -> Op:
    """Swaps top and bottom, with probability `p`."""


@_native
def Resize(
    size: int | Sequence[int], interpolation: Any = "bilinear", max_size: int | None = None
) -> Op:
    """Resizes to (height, width), or so that the shorter side is `size`, with Pillow's pixels.

    `interpolation` is "bilinear", "bicubic" or "nearest", or torchvision's InterpolationMode.
    `max_size` limits the longer side.
    """


@_native
def RandomResizedCrop(
    size: int | Sequence[int],
    scale: Sequence[float] = (0.08, 1.0),
    ratio: Sequence[float] = (3 / 4, 4 / 3),
    interpolation: Any = "bilinear",
) -> Op:
    """Crops a random share of the area (`scale`) and aspect (`ratio`), and resizes to `size`."""


@_native
def ToTensor() -> Op:
    """Converts to float32 on the 0..1 scale."""


@_native
def Normalize(mean: float | Sequence[float], std: float | Sequence[float]) -> Op:
    """Subtracts `mean` and divides by `std`, per channel. It follows ToTensor."""


@_native
def ToDtype(dtype: Any, scale: bool = False) -> Op:
    """Converts to a dtype of torch's or NumPy's, or to one named as "bfloat16" is.

    With `scale`, uint8 images go to the 0..1 scale.
    """


@_native
def ChannelsLast() -> Op:
    """Gives batches of N×H×W×C. Their permute(0, 3, 1, 2) is PyTorch's channels_last."""
