"""Update graphs, and how they call users' code."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Self
from weakref import WeakValueDictionary

from . import _native
from ._errors import Error, InvalidError
from ._lifetime import GRACE

_entered: ContextVar[tuple[UpdateGraph, ...]] = ContextVar("update graphs", default=())
_graphs: WeakValueDictionary[int, UpdateGraph] = WeakValueDictionary()
_default: dict[int, UpdateGraph] = {}
_interruption = threading.local()


class UpdateGraph:
    """Tables that move together: each at most once in a cycle, and after its parents.

    Inside `with graph:`, it is the graph of new tables.

    Args:
        manual: Only `step` runs cycles. Otherwise one starts as soon as rows wait.
        interval: Seconds from one cycle to the next while no rows come.
        pending_bytes: When so much waits for a cycle, `add` waits too.
    """

    def __init__(
        self, manual: bool = False, interval: float = 0.1, pending_bytes: int = 64 << 20
    ) -> None:
        self._inner = _native.Graph(manual, interval, count("pending_bytes", pending_bytes))
        _graphs[id(self)] = self

    def step(self) -> None:
        """Runs one cycle on this thread, after which every earlier add has been seen."""
        with interruptible():
            self._inner.step()

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        """Keeps cycles from starting, so that tables stand still and adds land together."""
        hold = self._inner.hold()
        try:
            yield
        finally:
            hold.release()

    def stop(self) -> None:
        """Delivers the rows that wait, unless it is manual, and shuts every publisher down."""
        with interruptible():
            self._inner.stop(None)

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])


def current(given: UpdateGraph | None) -> UpdateGraph:
    """The graph that was given, or else that of the innermost `with`, or else the process's own."""
    if given is not None:
        return given
    if entered := _entered.get():
        return entered[-1]
    return _default.get(os.getpid()) or _default.setdefault(os.getpid(), UpdateGraph())


def count(name: str, value: int) -> int:
    if value < 0:
        raise InvalidError(f"{name} cannot be negative")
    return value


def callback(
    function: Callable[[Any], object], failed: Callable[[BaseException], object]
) -> Callable[[Any], None]:
    """Shows `failed` whatever `function` raises, of which the native module keeps only the text."""

    def call(argument: Any) -> None:
        try:
            function(argument)
        except BaseException as error:
            if not isinstance(error, Exception):
                _interruption.raised = error
            failed(error)
            raise

    return call


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Passes on a Ctrl-C that came in a callback on this thread."""
    _interruption.raised = None
    yield
    raised, _interruption.raised = _interruption.raised, None
    if raised:
        raise raised


# Registered after the clients' handler, so it runs first, while listeners can still publish.
@atexit.register
def _exit() -> None:
    for graph in filter(None, (graph() for graph in _graphs.valuerefs())):
        with contextlib.suppress(Error):
            graph._inner.stop(GRACE)
