"""Blink tables that a program adds rows to."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from .. import _native
from .._data import Data, capsules, to_batches
from .._graph import UpdateGraph, callback, count, current, interruptible
from .._lifetime import Closing, log
from .._options import table_columns
from .._table import Table
from ..dtypes import DType

if TYPE_CHECKING:
    import pyarrow as pa

__all__ = ["TablePublisher", "table_publisher"]


class _Answer(int):
    """True or false, whether it is called or not."""

    def __call__(self) -> bool:
        return bool(self)

    def __repr__(self) -> str:
        return repr(bool(self))


class TablePublisher(Closing):
    """Adds rows to a blink table, from any thread. It does not keep the table alive."""

    _inner: _native.Publisher

    def __init__(self, name: str, graph: UpdateGraph) -> None:
        self.name, self.update_graph = name, graph

    def add(self, table: Table | Data) -> None:
        """Queues a copy of the rows, which all come in one cycle.

        They need every column of the blink table, in any order, and others are ignored. If cycles
        have fallen behind it waits, or raises `LimitError` where waiting would never end.
        """
        inner = self._inner
        if isinstance(table, Table):
            inner.add_table(table._inner)
        elif not (type(table) is dict and inner.add_lists(table)):
            inner.add_arrow(capsules(to_batches(table, inner.columns)))

    @property
    def is_alive(self) -> _Answer:
        """Whether it still takes rows. `is_alive()` gives the same answer."""
        return _Answer(self._inner.is_alive())

    def publish_failure(self, failure: BaseException | str) -> None:
        """Fails the table and all that are derived from it, after the rows that have been added."""
        self._inner.publish_failure(str(failure) or type(failure).__name__)

    def close(self) -> None:
        """Ends the rows without a failure. Those that have been added still come."""
        with interruptible():
            self._inner.close()

    def __repr__(self) -> str:
        return f"<TablePublisher of {self.name!r}{'' if self.is_alive else ', shut down'}>"


def table_publisher(
    name: str,
    col_defs: Mapping[str, DType | pa.DataType] | pa.Schema | str,
    on_flush_callback: Callable[[TablePublisher], object] | None = None,
    on_shutdown_callback: Callable[[], object] | None = None,
    update_graph: UpdateGraph | None = None,
    chunk_size: int = 2048,
) -> tuple[Table, TablePublisher]:
    """Makes a blink table, and the publisher that adds its rows.

    Args:
        name: A label for errors.
        col_defs: The columns, as `create_table` takes them.
        on_flush_callback: Called at the start of each cycle, which has the rows that it adds. If it
            raises, the table fails.
        on_shutdown_callback: Called once, when the table fails or is released, or the publisher is
            closed.
        update_graph: By default that of the innermost `with graph:`, or else the process's own.
        chunk_size: Smaller adds are joined into batches of so many rows. It changes only speed.
    """
    publisher = TablePublisher(name, current(update_graph))

    def flush(native: _native.Publisher) -> None:
        # A cycle can begin before this function has returned.
        vars(publisher).setdefault("_inner", native)
        if on_flush_callback:
            on_flush_callback(publisher)

    def report(error: BaseException) -> None:
        log.error("a callback of %r has failed", name, exc_info=error)

    table, publisher._inner = _native.Publisher.create(
        name,
        table_columns(col_defs),
        callback(flush, report) if on_flush_callback else None,
        callback(lambda _: on_shutdown_callback(), report) if on_shutdown_callback else None,
        publisher.update_graph._inner,
        count("chunk_size", chunk_size),
    )
    return Table(table, publisher.update_graph), publisher
