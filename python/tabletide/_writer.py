"""The pipelined writer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import _native
from ._data import Data, capsules, to_batches
from ._lifetime import Flushing

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, slots=True)
class Written:
    """What the server has acknowledged of all that a writer was given."""

    rows: int
    """How many rows, counting duplicates."""
    duplicates: int
    """How many of them were dropped because their key was already in the table."""
    offsets: range | None
    """From the first row's offset to after the last's. Other writers' rows may lie between."""


class Writer(_native.Writer, Flushing):
    """Publishes rows in order, each exactly once, without waiting for each acknowledgement.

    If the server is away it reconnects, and writes wait once its buffer is full. When rows go
    unacknowledged for `publish_timeout`, or the server refuses them, it fails for good, and the
    error's `rows` are those that were not acknowledged.
    """

    def __init__(
        self, client: _native.Client, table: str, name: str | None, buffer_bytes: int | None
    ) -> None:
        self._table, self._name = table, name

    @property
    def schema(self) -> pa.Schema:
        """The columns that the table had when the writer was opened."""
        import pyarrow as pa

        return pa.schema(self._columns())

    @property
    def written(self) -> Written:
        """What has been acknowledged so far."""
        return Written(*self._written())

    def write(self, data: Data, position: int | str | bytes | None = None) -> None:
        """Writes rows, all of which are stored or none. Columns match by name.

        A writer with a name stores `position` at one stroke with them. If their columns or values
        are refused, the writer goes on as if they had not been given.
        """
        batches = to_batches(data, self._columns)
        self._write(capsules(batches), position)

    def flush(self) -> Written:
        """Waits until all that has been written is acknowledged."""
        return Written(*self._flush())

    def unacknowledged(self) -> list[pa.RecordBatch]:
        """The rows that await acknowledgement; after a failure, those that never got it."""
        import pyarrow as pa

        return [pa.record_batch(batch) for batch in self._unacknowledged()]

    def __repr__(self) -> str:
        return f"<Writer {f'{self._name!r} ' if self._name else ''}to {self._table}>"
