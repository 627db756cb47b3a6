"""Filters on a table's filter column."""

from collections.abc import Iterable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from ._errors import InvalidError
from ._values import text


@dataclass(frozen=True)
class Range:
    """A filter that passes values from `low`, up to but not including `high`."""

    low: Any
    high: Any


@dataclass(frozen=True)
class Buckets:
    """A filter that passes one bucket, or a range of them, out of `of`.

    An integer's bucket is its remainder; any other value's is that of the CRC-32C of its bytes.
    """

    buckets: int | range
    of: int


Filter = Range | Buckets | Iterable[Any] | int
"""A `Range`, some `Buckets`, a list of values, or one value."""


def to_native(given: Filter | None) -> SimpleNamespace | None:
    match given:
        case None:
            return None
        case Range(low, high):
            return SimpleNamespace(low=_spelled(low), high=_spelled(high))
        case Buckets(range(start=first, stop=end, step=1), of):
            return SimpleNamespace(of=of, first=first, end=end)
        case Buckets(int(only), of):
            return SimpleNamespace(of=of, first=only, end=only + 1)
        case Buckets():
            raise InvalidError("give one bucket, or a range of them with no step")
        case Iterable() if not isinstance(given, str | bytes):
            return SimpleNamespace(values=[_spelled(value) for value in given])
    return SimpleNamespace(values=[_spelled(given)])


def _spelled(value: Any) -> str:
    if value is None:
        raise InvalidError("null passes no filter; use where='COLUMN is null'")
    return text(value)
