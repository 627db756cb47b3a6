"""Closing things: at the end of a block, with their client, and when the interpreter exits."""

import atexit
import contextlib
import logging
import os
import sys
import threading
from types import TracebackType
from typing import Self
from weakref import WeakValueDictionary

from ._errors import Error
from ._native import note_fork

GRACE = 1.0
"""Seconds that a program on its way out waits for what may never finish."""

log = logging.getLogger("tabletide")
exiting = threading.Event()


class Closing:
    """Something that `with` closes."""

    _client: object = None
    _closes_late = False

    def _belong_to(self, client: object) -> None:
        """Keeps the client's embedded server running, and has this closed with it, or at exit."""
        self._client = client
        _open[id(self)] = self

    def close(self) -> None:
        raise NotImplementedError

    def _leave(self, interrupted: bool) -> None:
        """Closes it at the end of a block. After Ctrl-C that should not take long."""
        self.close()

    def _at_exit(self, interrupted: bool) -> None:
        """Saves what the end of the process would lose."""

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            self._leave(isinstance(error, KeyboardInterrupt))
        except Exception as failure:
            if error is None:
                raise
            # The first error is the one that the caller is ready to catch.
            if str(failure) != str(error):
                error.add_note(f"closing {self!r} then failed: {failure}")


class Flushing(Closing):
    """A writer or a sender, which has rows in flight."""

    _closes_late = True
    _closed = False

    def _flush(self) -> object:
        raise NotImplementedError

    def _close(self, timeout: float | None) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Flushes, and ends it even if that fails."""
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


_open: WeakValueDictionary[int, Closing] = WeakValueDictionary()


def open_things() -> list[Closing]:
    """In the order in which to close them."""
    # Taking the references is one step, so other threads may go on opening things.
    things = filter(None, (thing() for thing in _open.valuerefs()))
    return sorted(things, key=lambda thing: thing._closes_late)


@atexit.register
def _exit() -> None:
    exiting.set()
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for thing in open_things():
        try:
            thing._at_exit(interrupted)
        except Exception as error:
            log.error("%r at exit: %s", thing, error)


def _forked() -> None:
    note_fork()
    _open.clear()


os.register_at_fork(after_in_child=_forked)
