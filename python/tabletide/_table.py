"""Tables of an update graph, and their operations."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from . import _display, _native, agg
from ._data import Data, capsules, to_batches
from ._errors import ClosedError, InvalidError
from ._graph import UpdateGraph, count
from ._lifetime import Closing
from ._listener import Listener, Update, to_batch
from ._options import table_columns
from ._values import names
from .agg import Aggregation, Columns
from .column import InputColumn

if TYPE_CHECKING:
    import pyarrow as pa


class SortDirection(enum.Enum):
    """For `Table.sort`."""

    ASCENDING = enum.auto()
    DESCENDING = enum.auto()


def _names(given: Columns) -> list[str]:
    return names(given or [])


class Table(Closing):
    """A table that is kept up to date, or one that never changes.

    Each operation gives a new table, which follows this one. Expressions are SQL over the columns'
    names as they are spelled. A table is released when nothing holds it or listens to it.
    """

    def __init__(self, native: _native.Table, graph: UpdateGraph | None) -> None:
        self._inner = native
        self.update_graph = graph
        """The graph that it belongs to, unless it never changes."""

    def _then(self, native: _native.Table, *others: Table) -> Table:
        graphs = (table.update_graph for table in (self, *others))
        return Table(native, next(filter(None, graphs), None))

    @property
    def is_blink(self) -> bool:
        """Whether it has only the rows of the current cycle."""
        return self._inner.is_blink

    @property
    def is_refreshing(self) -> bool:
        """Whether it can change."""
        return self._inner.is_refreshing

    @property
    def is_failed(self) -> bool:
        """Whether it has stopped for good. It keeps the rows that it had."""
        return self.failure is not None

    @property
    def failure(self) -> str | None:
        """Why it has failed, if it has."""
        return self._inner.failure()

    @property
    def size(self) -> int:
        """How many rows it has now."""
        return self._inner.size()

    @property
    def schema(self) -> pa.Schema:
        """Its columns."""
        import pyarrow as pa

        return pa.schema(self._inner.columns())

    @property
    def column_names(self) -> list[str]:
        """The names of its columns."""
        return list(self.schema.names)

    def to_arrow(self) -> pa.Table:
        """The rows that it has now."""
        return self._rows(latest=False)

    def _rows(self, latest: bool) -> pa.Table:
        import pyarrow as pa

        return pa.Table.from_batches(map(to_batch, self._inner.batches(latest)))

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def listen(
        self,
        on_update: Callable[[Update], object],
        on_error: Callable[[BaseException], object] | None = None,
        replay: bool = False,
    ) -> Listener:
        """Calls `on_update` after each cycle that changes the table, once all tables have moved.

        Args:
            on_error: Called once if the table fails or `on_update` raises, which ends the listener.
                Without it, the error is logged.
            replay: First calls `on_update`, at once, with the rows that there are.
        """
        return Listener(self._inner, self.update_graph, on_update, on_error, replay)

    def close(self) -> None:
        """Stops its listeners and lets go of it. Tables that were derived from it go on."""
        self._inner.close()

    def where(self, filters: Columns = None) -> Table:
        """The rows that pass every condition, such as `"V > 2"`."""
        native = self._inner
        for condition in _names(filters) or ["true"]:
            native = native.filter(condition)
        return self._then(native)

    def update(self, formulas: Columns) -> Table:
        """Adds or replaces columns, as in `"W = V * 2"`. Each formula can use those before it."""
        return self._then(self._inner.update(_names(formulas)))

    def view(self, formulas: Columns) -> Table:
        """Only the columns that are named, or that formulas give."""
        return self._then(self._inner.view(_names(formulas)))

    def select_distinct(self, formulas: Columns = None) -> Table:
        """The distinct values of columns or formulas, or else the distinct rows."""
        return self._then(self._inner.select_distinct(_names(formulas)))

    def sort(
        self, order_by: Columns, order: SortDirection | Iterable[SortDirection] | None = None
    ) -> Table:
        """Orders its rows, with null the least. A blink table is sorted within each cycle."""
        by, order = _names(order_by), order or SortDirection.ASCENDING
        each = [order] * len(by) if isinstance(order, SortDirection) else list(order)
        if len(each) != len(by) or not all(isinstance(one, SortDirection) for one in each):
            raise InvalidError("order must be a SortDirection, or one for each column")
        descending = (one is SortDirection.DESCENDING for one in each)
        return self._then(self._inner.sort(list(zip(by, descending, strict=True))))

    def sort_descending(self, order_by: Columns) -> Table:
        """As `sort`, from the greatest."""
        return self.sort(order_by, SortDirection.DESCENDING)

    def head(self, num_rows: int) -> Table:
        """The first rows. Like aggregates, it covers all of a blink table's cycles from now on."""
        return self.head_by(num_rows)

    def tail(self, num_rows: int) -> Table:
        """The last rows."""
        return self.tail_by(num_rows)

    def head_by(self, num_rows: int, by: Columns = None) -> Table:
        """The first rows of each key."""
        return self._then(self._inner.head_by(count("num_rows", num_rows), _names(by)))

    def tail_by(self, num_rows: int, by: Columns = None) -> Table:
        """The last rows of each key."""
        return self._then(self._inner.tail_by(count("num_rows", num_rows), _names(by)))

    def remove_blink(self) -> Table:
        """The same rows as an ordinary table, whose aggregates cover only the current cycle."""
        return self._then(self._inner.remove_blink())

    def agg_by(
        self,
        aggs: Aggregation | Iterable[Aggregation],
        by: Columns = None,
        preserve_empty: bool = False,
    ) -> Table:
        """One row for each key. Over a blink table it covers every cycle from this one on.

        With no keys and `preserve_empty`, there is a row even while this table has none.
        """
        aggs = [aggs] if isinstance(aggs, Aggregation) else aggs
        given = [(each.function, each.other, each.columns) for each in aggs]
        return self._then(self._inner.agg_by(given, _names(by), preserve_empty))

    def last_by(self, by: Columns = None) -> Table:
        """The last row of each key."""
        return self.agg_by(agg.last(), by)

    def first_by(self, by: Columns = None) -> Table:
        """The first row of each key."""
        return self.agg_by(agg.first(), by)

    def sum_by(self, by: Columns = None) -> Table:
        """The sum of every other column."""
        return self.agg_by(agg.sum_(), by)

    def avg_by(self, by: Columns = None) -> Table:
        """The mean of every other column."""
        return self.agg_by(agg.avg(), by)

    def min_by(self, by: Columns = None) -> Table:
        """The least value of every other column."""
        return self.agg_by(agg.min_(), by)

    def max_by(self, by: Columns = None) -> Table:
        """The greatest value of every other column."""
        return self.agg_by(agg.max_(), by)

    def count_by(self, col: str, by: Columns = None) -> Table:
        """The number of rows of each key, in a column named `col`."""
        return self.agg_by(agg.count_(col), by)

    def natural_join(self, table: Table, on: Columns, joins: Columns = None) -> Table:
        """Adds columns of the one row of `table` with the same keys, or nulls if there is none.

        Two such rows fail the result. A blink table stays one, and each row is joined once.

        Args:
            on: Each is `"K"`, or `"Left=Right"`.
            joins: Each is `"V"`, or `"New=V"`. By default, all the other columns.
        """
        return self._then(self._inner.join(table._inner, _names(on), _names(joins), False), table)

    def aj(self, table: Table, on: Columns, joins: Columns = None) -> Table:
        """As `natural_join`, with the row whose time is the greatest at or before this row's.

        The last of `on` is the time: `"Ts"`, `"Left>=Right"` or `"Left>Right"`. On a tie, the
        latest row is taken.
        """
        return self._then(self._inner.join(table._inner, _names(on), _names(joins), True), table)

    def _show(self, style: Callable[[str, pa.Table], str]) -> str:
        try:
            rows, failure = self._rows(latest=True), self.failure
        except ClosedError:
            return "A closed table"
        size = f"{len(rows):,} row{'s' * (len(rows) != 1)}"
        title = f"Blink table: {size} in its last cycle with any" if self.is_blink else size
        return style(title if failure is None else f"{title}; failed: {failure}", rows)

    def __repr__(self) -> str:
        return self._show(_display.as_text)

    def _repr_html_(self) -> str:
        return self._show(_display.as_html)


def new_table(cols: list[InputColumn] | Data) -> Table:
    """A table that never changes, of columns from `tabletide.column` or of any Arrow data."""
    import pyarrow as pa

    if isinstance(cols, list | tuple):
        types = [(column.name, column.data_type) for column in cols]
        table_columns(dict(types))
        data = {column.name: column.input_data for column in cols}
        batches = to_batches(data, lambda: _native.Table.parse_columns(types))
        return Table(_native.Table(types, capsules(batches)), None)
    # With no types to go by, pyarrow chooses them.
    table = pa.table(dict(cols) if isinstance(cols, Mapping) else cols)
    batches = table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
    return Table(_native.Table(None, capsules(batches)), None)


def ring_table(parent: Table, capacity: int, initialize: bool = True) -> Table:
    """The newest rows of a blink or append-only table, with `initialize` from those it has now."""
    return parent._then(parent._inner.ring(count("capacity", capacity), initialize))


def merge(tables: Iterable[Table]) -> Table:
    """The rows of tables with the same columns, in order of arrival. It blinks if they all do."""
    tables = list(tables)
    merged = _native.Table.merge([table._inner for table in tables])
    return tables[0]._then(merged, *tables)
