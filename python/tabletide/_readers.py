"""Receivers of pushes, and replays."""

from __future__ import annotations

from . import _native
from ._delivery import Source


class Receiver(Source):
    """The end that `Client.publish_table` pushes to. The next poll acknowledges a delivery."""

    _inner: _native.Receiver

    def __init__(self, native: _native.Receiver) -> None:
        self._inner = native

    @property
    def address(self) -> str:
        """Where it listens, as `HOST:PORT`."""
        return self._inner.address

    @property
    def port(self) -> int:
        """The port that it listens on."""
        return self._inner.port

    def __repr__(self) -> str:
        return f"<Receiver at {self.address}>"


def receiver(address: str = "127.0.0.1:0") -> Receiver:
    """Listens for pushes at `HOST:PORT`. Port 0 picks a free one."""
    return Receiver(_native.Receiver(address))


class Replay(Source):
    """Some tables' rows in order of time, as a delivery for each stretch from one table."""

    def __init__(self, client: object, native: _native.Replay, tables: list[str]) -> None:
        self._inner, self._tables = native, tables
        self._belong_to(client)

    def __repr__(self) -> str:
        return f"<Replay of {', '.join(self._tables)}>"
