"""How a user's own dataset leaves its images to a DataLoader."""

import contextlib
import importlib
import io
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NoReturn

from ._checks import wrong_type
from ._sample import is_pil


class DeferredImage:
    """Stands in a sample for what `transform` will make of the image.

    Any question about it raises an error, even that of isinstance. Otherwise the ops of torchvision
    v2 would pass it through as they do a label, and the image would silently miss them.
    """

    __slots__ = ("_channels", "_source", "_transform")

    def __init__(self, source: str | bytes, channels: int, transform: Any) -> None:
        self._source = source  # A path, or the file's bytes.
        self._channels = channels
        self._transform = transform

    def __getattr__(self, name: str) -> NoReturn:
        raise TypeError("a deferred image cannot be used before its batch is made")

    __class__ = property(lambda self: self.__getattr__("__class__"))


class Undecoded:
    """A PIL image that knows its file."""

    mode: str

    def undecoded_source(self) -> str | bytes | None:
        """None once it has been decoded, or if its mode is neither L nor RGB."""
        raise NotImplementedError


_collected: ContextVar[list[DeferredImage] | None] = ContextVar("deferred images", default=None)


def defer_image(image: Any, transform: Callable[[Any], Any]) -> Any:
    """`transform(PIL.Image.open(image).convert("RGB"))`, for the `__getitem__` of your dataset.

    Under a `headrace.DataLoader` it returns a placeholder at once, and the loader makes the batch's
    images natively. Put it into the sample as it is. Anywhere else it returns the image itself.

    Args:
        image: The path of an image's file, or that file's bytes. In the `with_transform` of a
            Hugging Face dataset, also one of the batch's images.
        transform: Such as a torchvision Compose. Build it once, and not for each sample.
    """
    if not callable(transform):
        raise wrong_type("transform", "a callable, such as a torchvision Compose", transform)
    if is_pil(image):
        return deferred(image.convert("RGB"), transform)
    if isinstance(image, bytes | bytearray | memoryview):
        source: str | bytes = bytes(image)
    elif isinstance(image, str | os.PathLike):
        source = os.fsdecode(image)
    else:
        raise wrong_type("image", "a path, or the bytes of an image's file", image)
    if (collected := _collected.get()) is not None:
        collected.append(DeferredImage(source, 3, transform))
        return collected[-1]
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    with importlib.import_module("PIL.Image").open(file) as opened:
        return transform(opened.convert("RGB"))


def deferred(image: Any, transform: Any) -> Any:
    """`transform(image)`, or a placeholder for it if the image has not been decoded."""
    source = image.undecoded_source() if isinstance(image, Undecoded) else None
    collected = _collected.get()
    if source is None or collected is None:
        return transform(image)
    collected.append(DeferredImage(source, 1 if image.mode == "L" else 3, transform))
    return collected[-1]


@contextlib.contextmanager
def collecting() -> Iterator[list[DeferredImage]]:
    """Meanwhile, on this thread, images are deferred, and their placeholders added to the list."""
    collected: list[DeferredImage] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
