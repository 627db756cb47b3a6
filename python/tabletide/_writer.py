"""The pipelined writer."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import _native
from ._data import Data, capsules, to_batches
from ._errors import Error
from ._lifetime import GRACE, Closing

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


class Writer(_native.Writer, Closing):
    """Publishes rows in order, each exactly once, without waiting for each acknowledgement.

    If the server is away it reconnects, and writes wait once its buffer is full. When rows go
    unacknowledged for `publish_timeout`, or the server refuses them, it fails for good, and the
    error's `rows` are those that were not acknowledged.
    """

    _closes_late = True
    _closed = False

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

    def close(self) -> None:
        """Flushes, and ends the writer even if that fails."""
        self._leave(interrupted=False)

    def _leave(self, interrupted: bool) -> None:
        if not self._closed:
            self._closed = True
            self._close(GRACE if interrupted else None)

    def _at_exit(self, interrupted: bool) -> None:
        if not (interrupted or self._closed):
            # It stays open if it can, for the threads and exit functions that still use it.
            with contextlib.suppress(Error, KeyboardInterrupt):
                self._flush()
                return
        self._leave(interrupted=True)

    def __del__(self) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Writer {f'{self._name!r} ' if self._name else ''}to {self._table}>"
