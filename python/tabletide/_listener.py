"""Listeners of tables."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from . import _native
from ._graph import UpdateGraph, callback, interruptible
from ._lifetime import Closing, log

if TYPE_CHECKING:
    import pyarrow as pa


def to_batch(native: _native.Batch) -> pa.RecordBatch:
    import pyarrow as pa

    return pa.record_batch(native)


class Update:
    """What a table did in one cycle. It may be kept, and read later."""

    def __init__(self, native: _native.Update) -> None:
        self._inner = native

    @cached_property
    def added(self) -> pa.RecordBatch:
        """The rows that are new."""
        return to_batch(self._inner.added())

    @cached_property
    def removed(self) -> pa.RecordBatch:
        """The rows that have left, as they were."""
        return to_batch(self._inner.removed())

    @cached_property
    def modified(self) -> pa.RecordBatch:
        """The rows that have changed, as they are now."""
        return to_batch(self._inner.modified())

    @cached_property
    def modified_before(self) -> pa.RecordBatch:
        """The same rows as `modified`, as they were."""
        return to_batch(self._inner.modified_before())

    @property
    def is_replay(self) -> bool:
        """Whether it has the rows that the table had when the listener came."""
        return self._inner.is_replay()

    def __repr__(self) -> str:
        counts = len(self.added), len(self.removed), len(self.modified)
        return "<Update: {} added, {} removed, {} modified>".format(*counts)


class Listener(Closing):
    """From `Table.listen`. It keeps its table alive, and goes on until it is stopped or fails."""

    def __init__(
        self,
        table: _native.Table,
        graph: UpdateGraph | None,
        on_update: Callable[[Update], object],
        on_error: Callable[[BaseException], object] | None,
        replay: bool,
    ) -> None:
        raised: list[BaseException] = []

        # It holds the graph, so that the graph is still known, and stopped, at exit.
        def update(native: _native.Update, _: object = graph) -> None:
            on_update(Update(native))

        def end(failure: BaseException) -> None:
            (on_error or _report)(raised.pop() if raised else failure)

        with interruptible():
            self._inner = table.listen(
                callback(update, raised.append), callback(end, _report), replay
            )

    @property
    def is_listening(self) -> bool:
        """Whether it has neither been stopped nor failed."""
        return self._inner.is_listening()

    def stop(self) -> None:
        """Ends it. A call that has begun on another thread still finishes."""
        self._inner.stop()

    close = stop


def _report(error: BaseException) -> None:
    log.error("a listener has ended: %s", error, exc_info=error)
