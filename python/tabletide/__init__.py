"""Tabletide's streaming tables, on a server or in this process.

>>> import tabletide as tt
>>> with tt.open() as c:
...     _ = c.create_table("trades", {"sym": "symbol", "price": "float64"})
...     c.publish("trades", {"sym": ["TIDE"], "price": [10.5]}).offsets
range(0, 1)
"""

from . import agg, column, dtypes, stream
from ._client import Ack, Archived, Client, connect, open
from ._delivery import Delivery
from ._errors import (
    BadValueError,
    ClosedError,
    DeniedError,
    Error,
    FailedError,
    GapError,
    InvalidError,
    LimitError,
    NoSuchTableError,
    NotLeaderError,
    OffsetTrimmedError,
    SchemaError,
    SqlError,
    TableChangedError,
    TableExistsError,
    UnauthenticatedError,
    UnavailableError,
)
from ._filters import Buckets, Range
from ._graph import UpdateGraph
from ._listener import Listener, Update
from ._native import VERSION as __version__
from ._readers import Receiver, Replay, receiver
from ._remote import Shared
from ._sender import Sender, Sent
from ._subscription import Handling, Subscription
from ._table import SortDirection, Table, merge, new_table, ring_table
from ._writer import Writer, Written

__all__ = [
    "Ack",
    "Archived",
    "BadValueError",
    "Buckets",
    "Client",
    "ClosedError",
    "Delivery",
    "DeniedError",
    "Error",
    "FailedError",
    "GapError",
    "Handling",
    "InvalidError",
    "LimitError",
    "Listener",
    "NoSuchTableError",
    "NotLeaderError",
    "OffsetTrimmedError",
    "Range",
    "Receiver",
    "Replay",
    "SchemaError",
    "Sender",
    "Sent",
    "Shared",
    "SortDirection",
    "SqlError",
    "Subscription",
    "Table",
    "TableChangedError",
    "TableExistsError",
    "UnauthenticatedError",
    "UnavailableError",
    "Update",
    "UpdateGraph",
    "Writer",
    "Written",
    "__version__",
    "agg",
    "column",
    "connect",
    "dtypes",
    "merge",
    "new_table",
    "open",
    "receiver",
    "ring_table",
    "stream",
]
