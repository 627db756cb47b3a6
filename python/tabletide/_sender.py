"""The pipelined sender."""

from dataclasses import dataclass

from . import _native
from ._data import Data, to_message
from ._lifetime import Flushing
from ._options import Balance


@dataclass(frozen=True, slots=True)
class Sent:
    """What the server has answered for, of all that a sender was given."""

    messages: int
    """How many messages."""
    received: int
    """How many copies of them subscribers got."""


class Sender(_native.Sender, Flushing):
    """Sends messages in order, without waiting for each answer.

    A message is sent at most once. If the server refuses some, or the connection is lost with some
    in flight, a later call raises once to say so, and the sender goes on.
    """

    def __init__(
        self, client: _native.Client, columns: _native.Columns | None, balance: Balance | None
    ) -> None:
        self._native_client, self._columns = client, columns

    def send(self, subject: str, data: Data, balance: Balance | None = None) -> None:
        """Sends rows as one message. `balance` is the sender's own unless it is given."""
        self._send(subject, to_message(data, self._native_client, self._columns), balance)

    def flush(self) -> Sent:
        """Waits until all that has been sent is answered."""
        return Sent(*self._flush())

    def __repr__(self) -> str:
        return f"<Sender of {self._client!r}>"
