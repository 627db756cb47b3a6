"""Aggregates, for `Table.agg_by`.

A column is given as `"V"`, or as `"S=V"` to name the result. With no columns, an aggregate takes
all that are not keys. All but `count_`, `first` and `last` leave nulls out.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from ._values import names

Columns = str | Iterable[str] | None


@dataclass(frozen=True, slots=True)
class Aggregation:
    """Some columns of an aggregate."""

    function: str
    columns: list[str]
    other: str = ""


def _of(function: str, cols: Columns, other: str = "") -> Aggregation:
    return Aggregation(function, names(cols or []), other)


def count_(col: str) -> Aggregation:
    """The number of rows, in a column of that name."""
    return _of("count", None, col)


def count_distinct(cols: Columns = None) -> Aggregation:
    """The number of different values. It keeps each of them."""
    return _of("count_distinct", cols)


def sum_(cols: Columns = None) -> Aggregation:
    """The sum. One of integers has 64 bits, and fails its table rather than wrap around."""
    return _of("sum", cols)


def avg(cols: Columns = None) -> Aggregation:
    """The mean."""
    return _of("avg", cols)


def weighted_avg(wcol: str, cols: Columns = None) -> Aggregation:
    """The mean, weighted by the column `wcol`."""
    return _of("weighted_avg", cols, wcol)


def min_(cols: Columns = None) -> Aggregation:
    """The least value."""
    return _of("min", cols)


def max_(cols: Columns = None) -> Aggregation:
    """The greatest value."""
    return _of("max", cols)


def first(cols: Columns = None) -> Aggregation:
    """The value in the first row."""
    return _of("first", cols)


def last(cols: Columns = None) -> Aggregation:
    """The value in the last row."""
    return _of("last", cols)


def std(cols: Columns = None) -> Aggregation:
    """The sample standard deviation, which is null for one value."""
    return _of("std", cols)


def var(cols: Columns = None) -> Aggregation:
    """The sample variance, which is null for one value."""
    return _of("var", cols)
