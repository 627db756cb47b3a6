"""Deliveries, and the ways of waiting for them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from . import _native
from ._errors import ClosedError
from ._lifetime import Closing, exiting

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

    import pyarrow as pa

# An iterator lets go of its source this often, so that other threads can seek.
_TURN = 0.2


class Delivery:
    """Some rows of one table, or a message. `polars.DataFrame` and `pyarrow.table` take it."""

    __slots__ = ("_data", "_inner", "_offsets")

    def __init__(self, native: _native.Delivery) -> None:
        self._inner = native
        self._data: pa.RecordBatch | None = None
        self._offsets: Sequence[int] | None = None

    @property
    def subject(self) -> str:
        """The table's absolute name, or the subject that the message was sent to."""
        return self._inner.subject()

    @property
    def subjects(self) -> pa.DictionaryArray | None:
        """Each row's subject, for messages with `gather_messages`. `subject` is then the first."""
        import pyarrow as pa

        batch = self._inner.subjects()
        return None if batch is None else pa.record_batch(batch).column(0)

    @property
    def action(self) -> str | None:
        """The action or group of the subscription or push."""
        return self._inner.action()

    @property
    def data(self) -> pa.RecordBatch:
        """At least one row, except at either end of a snapshot. Symbols are dictionary arrays."""
        if self._data is None:
            import pyarrow as pa

            self._data = pa.record_batch(self._inner.data())
        return self._data

    @property
    def offsets(self) -> Sequence[int] | None:
        """Each row's offset, as a range or a list. Messages and rows with `ids` have none."""
        if self._offsets is None:
            self._offsets = self._inner.offsets()
        return self._offsets

    @property
    def times(self) -> list[int] | None:
        """Each row's time in nanoseconds since 1970, in a replay or with `with_times`."""
        return self._inner.times()

    @property
    def kind(self) -> Literal["append", "snapshot", "upsert", "remove"]:
        """What the rows do to their table."""
        return self._inner.kind()

    @property
    def ids(self) -> list[int] | None:
        """For a view that has no offsets, each row's id, which stays when the row is replaced."""
        return self._inner.ids()

    @property
    def starts_again(self) -> bool:
        """Whether it begins a snapshot, which takes the place of all that came before."""
        return self._inner.starts_again()

    @property
    def ends_cycle(self) -> bool:
        """Whether it is the last of a cycle, or of a snapshot."""
        return self._inner.ends_cycle()

    @property
    def caught_up(self) -> bool:
        """Whether the table had no more rows when these were sent."""
        return self._inner.caught_up()

    @property
    def attempt(self) -> int:
        """1, and one more for each time that it may have been delivered before."""
        return self._inner.attempt()

    def ack(self) -> None:
        """Says that it has been processed. A saved position passes it once all before it are."""
        self._inner.ack()

    def nack(self) -> None:
        """Says that processing it failed, so that it comes again with the next `attempt`.

        It goes to some member of its group or pool, or else to this subscriber at its next poll.
        """
        self._inner.nack()

    def __len__(self) -> int:
        return self._inner.rows()

    def __arrow_c_array__(self, requested_schema: Any = None) -> _native.Capsules:
        return self._inner.data().__arrow_c_array__(requested_schema)

    def __repr__(self) -> str:
        rows = "1 row" if len(self) == 1 else f"{len(self)} rows"
        which = f"{self.offsets[0]} to {self.offsets[-1]}" if self.offsets else self.kind
        return f"<Delivery of {self.subject}: {rows}, {which}>"


class Source(Closing):
    """Deliveries for one reader, which polls, iterates, or iterates with `async for`."""

    _inner: Any
    _poller: ThreadPoolExecutor | None = None
    # A poll that a cancelled task began. The next reader gets its result, so none is lost.
    _begun: Future[_native.Delivery | None] | None = None

    def poll(self, timeout: float | None = 1.0) -> Delivery | None:
        """The next delivery, or `None` if none comes in `timeout` seconds.

        It goes on after a `GapError`. At the end it raises `ClosedError`.
        """
        try:
            native = (self._begun and self._finish_begun()) or self._inner.poll(timeout)
        except ClosedError:
            if exiting.is_set() and threading.current_thread().daemon:
                raise SystemExit from None
            raise
        return None if native is None else Delivery(native)

    def close(self) -> None:
        """Ends it. Any thread may call this."""
        self._begun = None
        self._inner.close()

    def _finish_begun(self) -> _native.Delivery | None:
        if (begun := self._begun) is None or begun.cancelled():
            return None
        # Ctrl-C during this wait leaves the poll for the next reader.
        begun.exception()
        self._begun = None
        return begun.result()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Delivery:
        try:
            while (delivery := self.poll(_TURN)) is None:
                pass
        except ClosedError:
            raise StopIteration from None
        return delivery

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Delivery:
        try:
            while (native := await self._poll_elsewhere()) is None:
                pass
        except ClosedError:
            raise StopAsyncIteration from None
        return Delivery(native)

    async def _poll_elsewhere(self) -> _native.Delivery | None:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        begun = self._begun
        # A cancellation reaches a poll only if that has yet to start.
        if begun is None or begun.cancelled():
            self._poller = self._poller or ThreadPoolExecutor(1, "tabletide-poller")
            begun = self._begun = self._poller.submit(self._inner.poll, _TURN)
        with contextlib.suppress(Exception):
            await asyncio.wrap_future(begun)
        return self._finish_begun() if self._begun is begun else None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *raised: Any) -> None:
        import asyncio

        await asyncio.to_thread(self.__exit__, *raised)
