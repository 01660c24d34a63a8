"""A DataLoader's batch, column by column, while its images may still be in the making.

A column gives what torch would: the value of each sample, or what default_collate makes of those.
The second needs no Python object for each sample, and copies no image.
"""

import array
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data import default_collate

from ._makers import Request
from ._shared_buffers import outgoing


class Column:
    """Its methods wait for the native work, and raise Obstacle if that has failed."""

    def rows(self) -> Sequence[Any]:
        raise NotImplementedError

    def collated(self, holder: type = list) -> Any:
        """default_collate leaves text in the list or the tuple that it is given: the `holder`."""
        return default_collate(holder(self.rows()))


class Values(Column):
    """Python's objects. `convert` is applied to each, once, when they are first needed."""

    def __init__(self, values: Sequence[Any], convert: Callable[[Any], Any] | None = None) -> None:
        self._values = values
        self._convert = convert

    def rows(self) -> Sequence[Any]:
        if self._convert is not None:
            self._values = list(map(self._convert, self._values))
            self._convert = None
        return self._values

    def collated(self, holder: type = list) -> Any:
        values = self.rows()
        if type(values[0]) is int:
            try:
                return torch.frombuffer(array.array("q", values), dtype=torch.int64)
            except (TypeError, OverflowError):
                pass
        return super().collated(holder)


class Tensors(Column):
    """The rows of a tensor, or a list of tensors.

    Args:
        get: Gives them. It is called once.
        to_row: Turns one sample's tensor into its value, which must collate as the tensor does.
    """

    def __init__(
        self, get: Callable[[], Any], to_row: Callable[[torch.Tensor], Any] | None = None
    ) -> None:
        self._get = get
        self._to_row = to_row
        self._tensors: Any = None

    def _got(self) -> Any:
        if self._tensors is None:
            self._tensors = self._get()
        return self._tensors

    def rows(self) -> Sequence[Any]:
        return list(map(self._to_row, self._got()) if self._to_row else self._got())

    def collated(self, holder: type = list) -> Any:
        tensors = self._got()
        if isinstance(tensors, torch.Tensor):
            return outgoing(tensors.contiguous())
        return default_collate(tensors)


def loaded(
    request: Request,
    name: str,
    convert: Callable[[torch.Tensor], torch.Tensor] | None = None,
    to_row: Callable[[torch.Tensor], Any] | None = None,
) -> Tensors:
    """A field of numbers. `convert` must suit one sample and a stack of them alike."""

    def get() -> Any:
        tensors = request.column(name)
        if convert is None:
            return tensors
        return list(map(convert, tensors)) if isinstance(tensors, list) else convert(tensors)

    return Tensors(get, to_row)


class Rows(Column):
    """Values that a function gives, and that collate one by one."""

    def __init__(self, get: Callable[[], Sequence[Any]]) -> None:
        self._get = get

    def rows(self) -> Sequence[Any]:
        return self._get()


class Record(Column):
    """Samples that are a tuple, a named tuple, a list or, with `keys`, a dict."""

    def __init__(self, kind: type, columns: Sequence[Column], keys: Sequence[Any] = ()) -> None:
        self._kind = kind
        self._columns = columns
        self._keys = keys

    def rows(self) -> Sequence[Any]:
        rows = zip(*(column.rows() for column in self._columns), strict=True)
        return list(rows if self._kind is tuple else map(self._joined, rows))

    def collated(self, holder: type = list) -> Any:
        items = [column.collated(list if self._keys else tuple) for column in self._columns]
        return items if self._kind is tuple else self._joined(items)

    def _joined(self, items: Sequence[Any]) -> Any:
        if self._keys:
            return self._kind(zip(self._keys, items, strict=True))
        return list(items) if self._kind is list else self._kind(*items)


def merged(parts: Sequence[tuple[Sequence[int], Column]]) -> Column:
    """One column of several, each with the places of its samples in the batch."""
    if len(parts) == 1:
        return parts[0][1]

    def rows() -> list[Any]:
        by_place: dict[int, Any] = {}
        for places, column in parts:
            by_place.update(zip(places, column.rows(), strict=True))
        return [by_place[place] for place in range(len(by_place))]

    return Rows(rows)
