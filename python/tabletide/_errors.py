"""The exceptions. A code that has no class of its own is raised as a plain `Error`."""

from typing import Literal

Outcome = Literal["not_written", "unknown"]


class Error(Exception):
    """Anything that Tabletide refuses or fails to do. The message says what to do next."""

    code: str
    """A stable name for the kind of error, such as `"no_such_table"`."""
    outcome: Outcome | None = None
    """For a failed publish, what became of its rows."""
    offsets: range | None = None
    """The offsets that were lost or damaged, or that are valid."""
    rows: range | None = None
    """The caller's rows: the one that was refused, or those that were not acknowledged."""
    leader: str | None = None
    """The address of the node to ask instead."""


class InvalidError(Error, ValueError):
    """A name, type or option makes no sense."""

    code = "invalid"


class LimitError(Error):
    """Input passed a stated limit."""

    code = "limit"


class SchemaError(Error, ValueError):
    """The columns of the data are not those of the table."""

    code = "schema"


class BadValueError(Error, ValueError):
    """A value cannot be held by its column unchanged."""

    code = "value"


class NoSuchTableError(Error):
    """No table has that name."""

    code = "no_such_table"


class TableExistsError(Error):
    """A table already has that name."""

    code = "table_exists"


class TableChangedError(Error):
    """The table was dropped, made again, or emptied by a restart."""

    code = "table_changed"


class OffsetTrimmedError(Error):
    """The offset has been trimmed. `offsets` is the valid range."""

    code = "offset_trimmed"
    offsets: range


class GapError(Error):
    """Something was lost before it was delivered. The subscription goes on.

    For trimmed rows, `offsets` says which. It is `None` for messages that were sent while the
    connection was lost, and for a table that a pattern meets but that cannot be followed.
    """

    code = "gap"


class UnavailableError(Error):
    """The server cannot be reached, or is stopping."""

    code = "unavailable"


class DeniedError(Error):
    """The user lacks a right, or the server's rules forbid it."""

    code = "denied"


class UnauthenticatedError(Error):
    """The server has users, and the name and password are missing or wrong."""

    code = "unauthenticated"


class ClosedError(Error):
    """The client, writer or subscription has ended."""

    code = "closed"


class SqlError(Error):
    """A query or a `where` expression is wrong, or failed on a row."""

    code = "sql"


class FailedError(Error):
    """A view or live table has failed, or one that it is made from has."""

    code = "failed"


class NotLeaderError(Error):
    """This node does not lead the Raft group, or no node does."""

    code = "not_leader"


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def from_native(
    message: str,
    code: str,
    outcome: Outcome | None,
    offsets: range | None,
    rows: range | None,
    leader: str | None = None,
) -> Error:
    error = _BY_CODE.get(code, Error)(message)
    error.code, error.outcome, error.offsets, error.rows = code, outcome, offsets, rows
    error.leader = leader
    return error


def refusal(code: str, message: str) -> Error:
    """For data that never reached the client."""
    return from_native(f"{message} (not written) [{code}]", code, "not_written", None, None)
