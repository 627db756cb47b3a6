"""Python values in the terms that the native module reads: built-in scalars, lists and text."""

import datetime as dt
import sys
from collections.abc import Iterable
from decimal import Decimal
from typing import Any
from uuid import UUID

Time = str | int | dt.date
"""ISO 8601 text, a datetime or date, or nanoseconds since 1970."""

# A value goes as text only to the column types that read it back as the same value.
_SPELLED_FOR: list[tuple[type, tuple[str, ...]]] = [
    (dt.date, ("timestamp", "date")),
    (dt.time, ("time",)),
    (dt.timedelta, ("duration",)),
    (Decimal, ("decimal", "int", "uint")),
    (UUID, ("uuid",)),
    (int, ("decimal",)),
]


def text(value: Any) -> str:
    """A value as the server reads it."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, dt.timedelta):
        micros = (value.days * 86_400 + value.seconds) * 1_000_000 + value.microseconds
        return f"{micros * 1000 + getattr(value, 'nanoseconds', 0)}ns"
    if isinstance(value, bytes | bytearray | memoryview):
        return "0x" + value.hex()
    return str(value)


def time(value: Time | None) -> str | int | None:
    return value if value is None or isinstance(value, int) else text(value)


def names(given: str | Iterable[str]) -> list[str]:
    """One name is not a list of its letters."""
    return [given] if isinstance(given, str) else list(given)


def loaded(name: str) -> Any:
    """A module, if the program uses it. One that another thread is importing is waited for."""
    return __import__(name) if sys.modules.get(name) else None


def simplify(value: Any, column_type: str) -> Any:
    """The same value in a built-in type, if there is one that the column reads it from."""
    pandas, numpy, pyarrow = map(loaded, ("pandas", "numpy", "pyarrow"))
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    for kind, column_types in _SPELLED_FOR:
        if isinstance(value, kind) and column_type.startswith(column_types):
            return text(value)
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return _from_numpy(value, column_type)
    if pyarrow and isinstance(value, pyarrow.Scalar):
        return simplify(value.as_py(), column_type)
    if isinstance(value, Decimal) and not value.is_snan():
        return float(value) if Decimal(repr(float(value))) == value else value
    if isinstance(value, str):
        return text(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return int(value) if isinstance(value, int) else float(value)
    return value


def _from_numpy(value: Any, column_type: str) -> Any:
    if value.ndim > 0:
        return list(value)
    if value.dtype.kind not in "mM":
        return simplify(value.item(), column_type)
    # `item` would give nanoseconds as a bare number, which a column reads in its own unit.
    if value != value:
        return None
    if value.dtype.kind == "M":
        return str(value) if column_type.startswith(("timestamp", "date")) else value
    unit, step = sys.modules["numpy"].datetime_data(value.dtype)
    exact = column_type.startswith("duration") and unit in ("D", "h", "m", "s", "ms", "us", "ns")
    return f"{int(value.view('int64')) * step}{unit.lower()}" if exact else value
