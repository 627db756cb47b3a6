"""Keyword arguments, and the form in which the native module takes them."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

from . import _filters
from ._errors import InvalidError
from ._filters import Filter
from ._values import Time, names, time

Start = int | Literal["earliest", "latest"]
Balance = Literal["round_robin", "weighted", "sorted"]


class Options(TypedDict, total=False):
    name: str | None
    user: str | None
    password: str | None
    tls: bool | None
    tls_ca: str | os.PathLike[str] | None
    zone: str | None
    connect_timeout: float | None
    publish_timeout: float | None
    silence_timeout: float | None


def client_options(
    project: str,
    name: str | None = None,
    user: str | None = None,
    password: str | None = None,
    tls: bool | None = None,
    tls_ca: str | os.PathLike[str] | None = None,
    zone: str | None = None,
    connect_timeout: float | None = None,
    publish_timeout: float | None = None,
    silence_timeout: float | None = None,
) -> dict[str, Any]:
    if (user is None) != (password is None):
        raise InvalidError("give both a user and a password, or neither")
    return locals()


def with_environment(options: Options) -> Options:
    """Fills in what the command would take from the environment."""
    filled, variable = options.copy(), os.environ.get
    if options.get("user") is None:
        filled["user"] = variable("TABLETIDE_USER") or None
    if filled["user"] is not None and options.get("password") is None:
        filled["password"] = variable("TABLETIDE_PASSWORD")
    if options.get("tls") is None:
        modes, mode = {"auto": None, "on": True, "off": False}, variable("TABLETIDE_TLS", "auto")
        if mode not in modes:
            raise InvalidError(f"TABLETIDE_TLS is {mode!r}; use auto, on or off")
        filled["tls"] = modes[mode]
    if options.get("tls_ca") is None:
        filled["tls_ca"] = variable("TABLETIDE_TLS_CA") or None
    return filled


def table_columns(columns: Any) -> Any:
    pairs = list(columns.items()) if isinstance(columns, Mapping) else None
    for part in [columns] if pairs is None else columns.values():
        if not (isinstance(part, str) or hasattr(part, "__arrow_c_schema__")):
            raise InvalidError(
                f'{part!r} is not a type or a schema; give columns as {{"price": "float64"}}'
            )
    return columns if pairs is None else pairs


class SubscribeOptions(TypedDict, total=False):
    reset_offset: bool
    follow: bool
    stop: int | None
    since: Time | None
    until: Time | None
    filter: Filter | None
    where: str | None
    columns: str | Iterable[str] | None
    with_times: bool
    auto_ack: bool
    reconnect: bool
    conflate: bool
    group: str | None
    balance: Balance | Literal["key"] | None
    ack_timeout: float | None
    max_attempts: int | None
    dead_letter: str | None
    load_balancing: bool
    gather_messages: bool


def subscribe_options(
    action: str | None,
    offset: Start | None,
    reset_offset: bool = False,
    follow: bool = True,
    stop: int | None = None,
    since: Time | None = None,
    until: Time | None = None,
    filter: Filter | None = None,
    where: str | None = None,
    columns: str | Iterable[str] | None = None,
    with_times: bool = False,
    auto_ack: bool = True,
    reconnect: bool = True,
    conflate: bool = False,
    group: str | None = None,
    balance: Balance | Literal["key"] | None = None,
    ack_timeout: float | None = None,
    max_attempts: int | None = None,
    dead_letter: str | None = None,
    load_balancing: bool = True,
    gather_messages: bool = False,
) -> dict[str, Any]:
    settings = {
        "balance": balance,
        "ack_timeout": ack_timeout,
        "max_attempts": max_attempts,
        "dead_letter": dead_letter,
    }
    for setting, value in settings.items():
        if group is None and value is not None:
            raise InvalidError(f"{setting} needs a group; the sender of a message balances it")
    if group is not None and action is not None:
        raise InvalidError("a group saves its position under its own name, so give no action")
    return locals() | {
        "group": None if group is None else settings | {"name": group},
        "offset": None if offset is None else str(offset),
        "since": time(since),
        "until": time(until),
        "filter": _filters.to_native(filter),
        "columns": None if columns is None else names(columns),
    }
