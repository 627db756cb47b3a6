"""The links between an update graph and a server. Each lasts until it or its client is closed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _native
from ._lifetime import Closing, log
from ._table import Table

if TYPE_CHECKING:
    from ._client import Client


class Link(Closing):
    """Its client holds it, so that the caller need not."""

    def __init__(self, native: _native.Source | _native.Shared, client: Client) -> None:
        self._inner, self._links = native, client._links
        self._belong_to(client)
        self._links.add(self)

    def close(self) -> None:
        """Ends it."""
        self._links.discard(self)
        self._inner.close()

    def _at_exit(self, interrupted: bool) -> None:
        self.close()


class Shared(Link):
    """From `Client.share`. Closing it takes the table off the server."""

    _inner: _native.Shared

    def __init__(self, client: Client, table: Table, name: str) -> None:
        def lost(error: BaseException) -> None:
            log.error("%s is no longer shared: %s", name, error)

        super().__init__(_native.Shared(client._inner, table._inner, name, lost), client)
        self.name, self._graph = name, table.update_graph

    def flush(self) -> None:
        """Waits until the server has every cycle that has ended."""
        self._inner.flush()

    def __repr__(self) -> str:
        return f"<Shared table {self.name}>"
