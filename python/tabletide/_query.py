"""Queries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from ._data import capsules
from ._errors import InvalidError
from ._lifetime import Closing

if TYPE_CHECKING:
    import pyarrow as pa


class Query(Closing):
    """A query's batches. Dropping it cancels the query."""

    def __init__(self, client: object, native: _native.Query) -> None:
        self._inner = native
        self._belong_to(client)

    def __iter__(self) -> Query:
        return self

    def __next__(self) -> pa.RecordBatch:
        import pyarrow as pa

        if (batch := self._inner.next()) is None:
            raise StopIteration
        return pa.record_batch(batch)

    def reader(self) -> pa.RecordBatchReader:
        import pyarrow as pa

        return pa.RecordBatchReader.from_batches(pa.schema(self._inner.empty()), self)

    def close(self) -> None:
        self._inner.close()


def parameters(values: Sequence[Any] | None) -> list[_native.Capsules] | None:
    """One row, with a column for each parameter."""
    import pyarrow as pa

    if values is not None and (isinstance(values, str | bytes) or not isinstance(values, Sequence)):
        raise TypeError("params must be a list or tuple of the values of $1, $2 and so on")
    if not values:
        return None
    try:
        columns = {f"${nth}": _array(value) for nth, value in enumerate(values, 1)}
    except (pa.ArrowException, OverflowError) as error:
        raise InvalidError(f"a parameter is not a SQL value: {error}") from error
    return capsules([pa.record_batch(columns)])


def _array(value: Any) -> pa.Array:
    import pyarrow as pa

    # pyarrow would cut a pandas time to microseconds, and refuse the upper half of uint64.
    if getattr(value, "nanosecond", 0) > 0:
        return pa.array([value], pa.timestamp("ns", value.tzinfo))
    if getattr(value, "nanoseconds", 0) > 0:
        return pa.array([value], pa.duration("ns"))
    return pa.array([value], pa.uint64() if isinstance(value, int) and value >= 2**63 else None)
