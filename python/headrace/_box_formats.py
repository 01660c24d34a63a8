"""Tells from their numbers whether boxes that declare no format are corners, or COCO's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._values import BFLOAT16

# People do draw a little beyond the edge.
_SLACK = 1.05

# A format holds if the other has this many times as many boxes against it.
_MAJORITY = 10


def inverted_boxes(boxes: NDArray[Any]) -> int:
    """How many cannot be x1, y1, x2, y2."""
    if boxes.ndim != 2 or boxes.shape[1] < 4 or boxes.dtype == BFLOAT16:
        return 0
    return int((boxes[:, 2:4] < boxes[:, :2]).any(axis=1).sum())


@dataclass
class BoxEvidence:
    """The boxes so far that speak against each reading."""

    boxes: int = 0
    against_corners: int = 0
    against_xywh: int = 0
    in_pixels: bool = False  # Some number is above 1, so they are no shares of the sides.

    def observe(self, boxes: NDArray[Any], size: tuple[int, int] | None, areas: Any) -> None:
        """`size` is the image's, and `areas` are the objects' own, where those are known."""
        if boxes.ndim != 2 or boxes.shape[1] < 4 or boxes.dtype == BFLOAT16:
            return
        starts, rest = boxes[:, :2].astype(float), boxes[:, 2:4].astype(float)
        not_corners = (rest < starts).any(axis=1)
        not_xywh = np.zeros(len(boxes), bool)
        if size is not None:  # The longer side, since EXIF may exchange the two.
            not_xywh = (starts + rest > max(size) * _SLACK).any(axis=1)
        if np.shape(areas) == (len(boxes),):
            is_area_of_corners = np.isclose(areas, (rest - starts).prod(axis=1), rtol=0.01)
            is_area_of_xywh = np.isclose(areas, rest.prod(axis=1), rtol=0.01)
            not_corners |= is_area_of_xywh & ~is_area_of_corners
            not_xywh |= is_area_of_corners & ~is_area_of_xywh & ~not_corners
        self.boxes += len(boxes)
        self.against_corners += int(not_corners.sum())
        self.against_xywh += int(not_xywh.sum())
        self.in_pixels |= bool((boxes[:, :4] > 1).any())

    @property
    def format(self) -> str:
        """Empty while both readings are plausible, or neither is."""
        if self.against_corners > _MAJORITY * self.against_xywh and self.in_pixels:
            return "XYWH"
        if self.against_xywh > _MAJORITY * self.against_corners:
            return "XYXY"
        # With no boxes at all, any format will do.
        return "" if self.boxes else "XYXY"
