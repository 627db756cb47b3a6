"""Subscriptions: those that are polled, and those that call a handler."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import TYPE_CHECKING

from . import _native
from ._delivery import Delivery, Source
from ._errors import Error, InvalidError
from ._lifetime import GRACE, Closing, log
from ._values import names

if TYPE_CHECKING:
    import pyarrow as pa


def log_command(command: str, refusal: str | None) -> None:
    """Is told of each CONTROL message."""
    if refusal is None:
        log.info("a CONTROL message ran %r", command)
    else:
        log.warning("the CONTROL message %r was refused: %s", command, refusal)


class _Subscribed(Closing):
    _inner: _native.Subscription

    def __init__(self, client: object, native: _native.Subscription) -> None:
        self._inner = native
        self._belong_to(client)

    @property
    def topic(self) -> str:
        """Its name: `host:port:alias/table/action`."""
        return self._inner.topic

    @property
    def start_offset(self) -> int | None:
        """Where it really started, if it is to one table."""
        return None if self._inner.by_pattern else self._inner.start_offset

    @property
    def skipped(self) -> range | None:
        """The offsets that `reset_offset` passed over."""
        return self._inner.skipped()

    @property
    def schema(self) -> pa.Schema | None:
        """The columns of every delivery, if it is to one table. Otherwise each has its own."""
        import pyarrow as pa

        return None if self._inner.by_pattern else pa.schema(self._inner.columns())

    @property
    def patterns(self) -> list[str]:
        """Its subjects and patterns, as absolute names in order."""
        return self._inner.patterns()

    def add(self, patterns: str | Iterable[str], load_balancing: bool = True) -> None:
        """Adds all these subjects and patterns, or none. Any thread may call this.

        What is sent or published after it returns is delivered. A pattern that it has already only
        gets the new `load_balancing`. A subscription to one table's name, not in a list, cannot be
        changed.
        """
        self._inner.add(names(patterns), load_balancing)

    def remove(self, patterns: str | Iterable[str]) -> None:
        """Removes exactly these patterns, if it has them. What is on its way still arrives."""
        self._inner.remove(names(patterns))

    def __repr__(self) -> str:
        start = "" if self.start_offset is None else f" from offset {self.start_offset}"
        return f"<{type(self).__name__} {self.topic}{start}>"


class Subscription(_Subscribed, Source):
    """The rows of one table, or of all the tables and messages that meet some patterns.

    Outside a group, each table's come in order, with no repeat and no gap that is not reported.

    With `auto_ack`, asking for a delivery acknowledges the last. `close` keeps the saved position,
    and a delivery that has not been acknowledged will come again.
    """

    @property
    def scanned(self) -> int | None:
        """Every selected row before this offset has been received, if it is to one table."""
        return None if self._inner.by_pattern else self._inner.progress()[0]

    @property
    def caught_up(self) -> bool:
        """Whether its tables had no more rows when the server last spoke."""
        return self._inner.progress()[1]

    @property
    def connected(self) -> bool:
        """False from when its connection is lost until the server has taken it back."""
        return self._inner.progress()[2]

    def seek(self, offset: int) -> None:
        """Goes on from another offset, and moves the saved position there."""
        with contextlib.suppress(Error):
            self._finish_begun()
        self._inner.seek(offset)

    def set_processed(self, offset: int) -> None:
        """Counts exactly the rows before `offset` as processed, whatever has been acknowledged."""
        if self._inner.by_pattern:
            raise InvalidError("under a pattern an offset names no row; acknowledge deliveries")
        self._inner.set_processed(offset)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # Or a delivery that always raises would never reach its group's dead-letter table.
        if isinstance(error, Exception) and self._begun is None:
            with contextlib.suppress(Error):
                self._inner.fail_last()
        super().__exit__(kind, error, traceback)

    def _at_exit(self, interrupted: bool) -> None:
        self.close()


class Handling(_Subscribed):
    """A subscription that calls a handler on its own thread, until it is closed or Python exits.

    If the handler raises, that delivery is not acknowledged and the subscription ends. `wait` or
    `close` raises the exception again, and it is logged at once if no thread is in either.
    """

    def __init__(
        self,
        client: object,
        native: _native.Subscription,
        handler: Callable[[Delivery], object],
        on_gap: Callable[[range], object] | None,
        batch_size: int,
        throttle: float,
    ) -> None:
        self._failure: BaseException | None = None
        self._ended, self._awaited = threading.Event(), False
        arguments = (lambda native: handler(Delivery(native)), on_gap, batch_size, throttle)
        self._thread = threading.Thread(
            target=self._run, args=(lambda: native.handle(*arguments),), daemon=True
        )
        super().__init__(client, native)
        self._thread.start()

    def _run(self, handle: Callable[[], None]) -> None:
        for step in (handle, self._inner.close):
            try:
                step()
            except BaseException as error:
                self._failure = self._failure or error
        if self._failure and not self._awaited:
            log.error("%r has ended", self, exc_info=self._failure)
        self._ended.set()

    @property
    def finished(self) -> bool:
        """Whether it has ended, so that `wait` returns at once."""
        return self._ended.is_set()

    def wait(self, timeout: float | None = None) -> bool:
        """Returns whether it ended within `timeout` seconds. Raises the reason if it failed."""
        self._awaited = True
        try:
            ended = self._ended.wait(timeout)
        finally:
            self._awaited = False
        if ended and self._failure:
            failure, self._failure = self._failure, None
            raise failure
        return ended

    def close(self) -> None:
        """Stops it, and waits until any call of the handler has returned and its position is saved.

        The handler itself may call this.
        """
        self._stop(None)

    def _stop(self, timeout: float | None) -> None:
        self._inner.stop()
        elsewhere = self._thread is not threading.current_thread()
        # In the child of a fork the thread is gone, and will never say that it has ended.
        if elsewhere and not self.wait(timeout if self._thread.is_alive() else 0):
            self._inner.close()

    def _leave(self, interrupted: bool) -> None:
        self._stop(GRACE if interrupted else None)

    def _at_exit(self, interrupted: bool) -> None:
        if not self.finished:
            self._stop(GRACE)
