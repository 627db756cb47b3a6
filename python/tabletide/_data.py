"""Whatever users call data, as Arrow capsules.

pyarrow is imported only when it is needed, here and elsewhere, so that the command starts quickly.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

from ._errors import refusal
from ._values import loaded

if TYPE_CHECKING:
    import pyarrow as pa

    from ._native import Batch, Capsules, Client, Columns


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class ArrowArray(Protocol):
    def __arrow_c_array__(self, requested_schema: Any = None) -> Any: ...


Data = ArrowStream | ArrowArray | Mapping[str, Any]
"""A pyarrow, pandas or polars table, anything else that exports Arrow, or a dict of columns."""


Read = Callable[[str, list[Any]], "Batch | None"]
"""Reads the Python values of the column with this name."""


def to_batches(data: Data, columns: Callable[[], Columns]) -> list[pa.RecordBatch]:
    """At least one batch. `columns` is asked for only if there are Python values to read."""
    columns = cache(columns)
    return _batches(data, lambda name, values: columns().read(name, values))


def to_message(data: Data, client: Client, columns: Columns | None) -> list[Capsules]:
    """Without `columns`, Python values are given the type that pyarrow sees in them."""

    def guess(name: str, values: list[Any]) -> Batch | None:
        import pyarrow as pa

        try:
            # Text among numbers would be read as a number, if one came first.
            has_text = any(isinstance(value, str) for value in values)
            seen = pa.string() if has_text else pa.infer_type(values, from_pandas=False)
        except pa.ArrowException as error:
            raise refusal("schema", f"column {name!r}: {error}; name the columns' types") from error
        return client.message_columns([(name, seen)]).read(name, values)

    return capsules(_batches(data, columns.read if columns else guess))


def _batches(data: Data, read: Read) -> list[pa.RecordBatch]:
    import pyarrow as pa

    if isinstance(data, pa.RecordBatch):
        return [data]
    pandas = loaded("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        table = _table(_frame_columns(data), read)
    elif isinstance(data, Mapping):
        table = _table(list(data.items()), read)
    elif hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        try:
            table = pa.table(data)
        except pa.ArrowException as error:
            raise refusal("schema", f"the data cannot be read as a table: {error}") from error
    else:
        raise TypeError(
            f"data must be a pyarrow, pandas or polars table or a dict of columns, not {type(data)}"
        )
    return table.to_batches() or [
        pa.record_batch([pa.nulls(0)] * table.num_columns, table.column_names)
    ]


def capsules(batches: list[pa.RecordBatch]) -> list[Capsules]:
    return [batch.__arrow_c_array__() for batch in batches]


def _frame_columns(frame: Any) -> list[tuple[Any, Any]]:
    """A level of the index counts as a column if it has a name that no column has."""
    levels = [
        (name, frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    return [*levels, *frame.items()]


def _table(given: list[tuple[Any, Any]], read: Read) -> pa.Table:
    import pyarrow as pa

    names = [str(name) for name, _ in given]
    arrays = [_array(str(name), values, read) for name, values in given]
    if len({len(array) for array in arrays}) > 1:
        lengths = ", ".join(f"{n} has {len(a)}" for n, a in zip(names, arrays, strict=True))
        raise refusal("schema", f"the columns differ in length: {lengths}")
    return pa.Table.from_arrays(arrays, names=names)


def _array(name: str, values: Any, read: Read) -> pa.Array | pa.ChunkedArray:
    import pyarrow as pa

    if isinstance(values, str | bytes | Mapping | Set) or not hasattr(values, "__iter__"):
        raise refusal("schema", f"column {name!r} must be a list or an array, not {type(values)}")
    dtype = getattr(values, "dtype", None)
    if str(dtype).startswith(("period", "interval")):
        raise refusal("schema", f"no column type holds {dtype}; convert column {name!r}")
    if str(dtype) != "object" and getattr(values, "ndim", 1) == 1:
        try:
            if hasattr(dtype, "kind") or hasattr(values, "__arrow_c_array__"):
                return pa.array(values)
            if hasattr(values, "__arrow_c_stream__"):
                return pa.chunked_array(values)
        except pa.ArrowException as error:
            raise refusal("schema", f"column {name!r}: {error}") from error
    if hasattr(values, "isna"):
        values = values.to_numpy(na_value=None, copy=True)
    # pyarrow would guess one type for them all, and round or shift those that are of another.
    values = list(values)
    batch = read(name, values)
    return pa.nulls(len(values)) if batch is None else pa.record_batch(batch).column(0)
