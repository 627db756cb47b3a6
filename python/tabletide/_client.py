"""The client."""

from __future__ import annotations

import contextlib
import datetime as dt
import inspect
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack, overload

from . import _filters, _native, _query
from ._data import Data, capsules, to_batches, to_message
from ._delivery import Delivery
from ._errors import InvalidError
from ._filters import Filter
from ._graph import UpdateGraph, current
from ._lifetime import Closing, open_things
from ._options import (
    Balance,
    Options,
    Start,
    SubscribeOptions,
    client_options,
    subscribe_options,
    table_columns,
    with_environment,
)
from ._readers import Replay
from ._remote import Link, Shared
from ._sender import Sender
from ._subscription import Handling, Subscription
from ._table import Table
from ._values import Time, names, text, time
from ._writer import Writer

if TYPE_CHECKING:
    import pyarrow as pa

Info = dict[str, Any]
Columns: TypeAlias = "Mapping[str, str | pa.DataType] | pa.Schema | str"


@dataclass(frozen=True, slots=True)
class Ack:
    """The server's word that a publish is in the table."""

    offsets: range
    """The offsets that its rows were given."""
    duplicates: int
    """How many of its rows were dropped because their key was already there."""


@dataclass(frozen=True, slots=True)
class Archived:
    """What `Client.archive` did."""

    offsets: range
    """The retained rows that the folder is now known to hold."""
    files: list[Path]
    """The files that this run wrote."""


def connect(
    address: str | Iterable[str] | None = None, project: str = "default", **options: Unpack[Options]
) -> Client:
    """Connects to a server at `HOST:PORT`, or to the first of several that answers.

    Args:
        address: By default `$TABLETIDE_SERVER`, or else `127.0.0.1:8848`.
        project: The project of every table that the client names.
        name: By this a sorted pool chooses, lowest first: an underscore and the process id.
        user: Who it is, to a server that has users. By default `$TABLETIDE_USER`.
        password: By default `$TABLETIDE_PASSWORD`.
        tls: Whether to use TLS. By default it does beyond loopback, and on it with `tls_ca`.
        tls_ca: A PEM file of the certificate authorities to trust, in place of the system's. By
            default `$TABLETIDE_TLS_CA`.
        zone: The zone of published times that have none, for columns that have one, and the
            reverse.
        connect_timeout: Seconds for which a call tries to reach a server that is away: 2.
        publish_timeout: Seconds that a publish may go unacknowledged before it fails: 30.
        silence_timeout: Seconds that a server may be silent before the client reconnects: 10.
    """
    if address is None:
        address = os.environ.get("TABLETIDE_SERVER", _native.DEFAULT_ADDRESS)
    address = ",".join(names(address))
    settings = client_options(project, **with_environment(options))
    return Client(_native.Client(address, settings), f"{project} at {address}")


def open(
    path: str | os.PathLike[str] | None = None,
    project: str = "default",
    *,
    alias: str = "node1",
    **options: Unpack[Options],
) -> Client:
    """Runs a server in this process, and returns its client, with the options of `connect`.

    Tables are kept in the folder at `path`, which is made if it is missing. Without a path they are
    in memory. `alias` is the server's name in topics.
    """
    settings = client_options(project, **options)
    server = _native.Server(path, alias)
    try:
        return Client(server.client(settings), f"{project} in {path or 'memory'}", server)
    except BaseException:
        server.close()
        raise


class Client(Closing):
    """A client of one project, from `connect` or `open`. Any thread may use it."""

    def __init__(
        self, native: _native.Client, where: str, server: _native.Server | None = None
    ) -> None:
        self._inner, self._where, self._server = native, where, server
        self._links: set[Link] = set()

    def serve(self, address: str = _native.DEFAULT_ADDRESS) -> str:
        """Opens a loopback port to a server from `open`, and returns its `HOST:PORT`."""
        if self._server is None:
            raise InvalidError("only a client from tabletide.open has a server of its own")
        return self._server.listen(address)

    def close(self) -> None:
        """Closes its subscriptions, writers and senders, and stops its server if it has one."""
        self._leave(interrupted=False)

    def _leave(self, interrupted: bool) -> None:
        with contextlib.ExitStack() as last_first:
            if self._server:
                last_first.callback(self._server.close)
            last_first.callback(self._inner.close)
            for thing in reversed(open_things()):
                if thing._client is self:
                    last_first.callback(thing._leave, interrupted)

    def __repr__(self) -> str:
        return f"<Client of project {self._where}>"

    def create_table(
        self,
        table: str,
        columns: Columns,
        storage: Literal["durable", "memory", "blink"] | None = None,
        filter_column: str | None = None,
        time_column: str | None = None,
        dedupe_on: str | Iterable[str] | None = None,
        retain_rows: int | None = None,
        raft_group: int | None = None,
        *,
        retain_bytes: int | None = None,
        retain_for: str | dt.timedelta | None = None,
        exist_ok: bool = False,
    ) -> Info:
        """Makes a table, and describes it.

        Args:
            columns: `{"sym": "symbol"}`, `"sym symbol, price float64"` or an Arrow schema.
            storage: Durable by default, except on a server that has no folder. A blink table keeps
                only its last publish.
            filter_column: The column that subscribers can filter on.
            time_column: What `since`, `until` and `replay` go by, in place of commit time.
            dedupe_on: A row is dropped if a retained one has the same values in these columns.
            retain_rows: Keeps only so many of the newest rows.
            raft_group: On a cluster, replicates the table in this group: any number from 2.
            retain_bytes: Keeps only about so much.
            retain_for: Keeps rows only so long, such as `"2h"`.
            exist_ok: Leaves a table that was made in the same way as it is.
        """
        definition = {
            "columns": table_columns(columns),
            "storage": storage,
            "filter_column": filter_column,
            "time_column": time_column,
            "dedupe_on": names(dedupe_on or []),
            "retain_rows": retain_rows,
            "retain_bytes": retain_bytes,
            "retain_for": None if retain_for is None else text(retain_for),
            "raft_group": raft_group,
        }
        return _info(self._inner.create_table(table, definition, exist_ok))

    def add_column(self, table: str, name: str, column_type: str | pa.DataType) -> Info:
        """Adds a column, which is null in earlier rows and from publishers that leave it out."""
        return _info(self._inner.add_column(table, name, column_type))

    def trim(self, table: str, before: int, force: bool = False) -> Info:
        """Deletes the rows before an offset. Only with `force` may that pass a saved position."""
        return _info(self._inner.trim(table, before, force))

    def drop_table(self, table: str) -> None:
        """Deletes a table with its rows and saved positions, and ends its subscriptions."""
        self._inner.drop_table(table)

    def describe(self, table: str) -> Info:
        """One table as it stands, with the keys of `tabletide tables --format json`."""
        return _info(self._inner.describe(table))

    def schema(self, table: str) -> pa.Schema:
        """A table's columns, as subscribers get them."""
        import pyarrow as pa

        return pa.schema(self._inner.columns(table))

    def tables(self) -> list[Info]:
        """Describes each of the project's tables."""
        return self.status()["tables"]

    def status(self) -> dict[str, list[Info]]:
        """The project's `"tables"`, their `"subscriptions"` with lag, and those `"by_pattern"`."""
        return _info(self._inner.status())

    def publish(self, table: str, data: Data) -> Ack:
        """Publishes all the rows or none, and waits until they are safe. Columns match by name.

        An error's `outcome` says whether they may have been written.
        """
        batches = to_batches(data, lambda: self._inner.columns_to_publish(table))
        start, end, duplicates = self._inner.publish(table, capsules(batches))
        return Ack(range(start, end), duplicates)

    def publish_row(self, table: str, *values: Any) -> Ack:
        """As `publish`, for one row given in the order of the columns."""
        start, end, duplicates = self._inner.publish_row(table, values)
        return Ack(range(start, end), duplicates)

    def writer(
        self, table: str, name: str | None = None, *, buffer_bytes: int | None = None
    ) -> Writer:
        """Opens a pipelined writer. Leaving its `with` block waits for every acknowledgement.

        Args:
            name: Under this the table stores the writer's source position. Opening a writer shuts
                out any earlier one of the same name.
            buffer_bytes: How much may await acknowledgement before writes wait: 16 MiB.
        """
        writer = Writer(self._inner, table, name, buffer_bytes)
        writer._belong_to(self)
        return writer

    def send(
        self,
        subject: str,
        data: Data,
        balance: Balance | None = None,
        *,
        columns: Columns | None = None,
    ) -> int:
        """Sends rows as one message, which is not stored, and returns how many subscribers got it.

        Args:
            subject: A subject or a pattern, but not a table's name.
            balance: Chooses one member of the pool to get it. Subscribers that have load balancing
                off get it too.
            columns: The message's columns, as for `create_table`. By default, those of the data.
        """
        known = self._message_columns(columns)
        return self._inner.send(subject, to_message(data, self._inner, known), known, balance)

    def sender(self, columns: Columns | None = None, balance: Balance | None = None) -> Sender:
        """Opens a pipelined sender. Leaving its `with` block waits for every answer.

        `columns` and `balance` are those of its messages, as for `send`. `send_row` needs columns.
        """
        sender = Sender(self._inner, self._message_columns(columns), balance)
        sender._belong_to(self)
        return sender

    def _message_columns(self, columns: Columns | None) -> _native.Columns | None:
        return None if columns is None else self._inner.message_columns(table_columns(columns))

    def enable_commands(self, commands: str | Iterable[str]) -> None:
        """Sets the commands that CONTROL messages may run on this client's subscriptions.

        They are `"subscribe"` and `"unsubscribe"`, and at first none is enabled. `"_all"` stands
        for both, and `"!NAME"` leaves one out. A refusal is logged.
        """
        self._inner.enable_commands(names(commands))

    def control(self, subject: str, command: str) -> int:
        """Sends a CONTROL message such as `"subscribe /x"`, and returns how many got it.

        Each runs it on the subscription that it came by, when that is next polled, if its client
        has enabled the command.
        """
        return self._inner.control(subject, command)

    @overload
    def subscribe(
        self,
        subject: str | Iterable[str],
        action: str | None = None,
        offset: Start | None = None,
        *,
        handler: None = None,
        **options: Unpack[SubscribeOptions],
    ) -> Subscription: ...

    @overload
    def subscribe(
        self,
        subject: str | Iterable[str],
        action: str | None = None,
        offset: Start | None = None,
        *,
        handler: Callable[[Delivery], object],
        on_gap: Callable[[range], object] | None = None,
        batch_size: int = 0,
        throttle: float = 1.0,
        **options: Unpack[SubscribeOptions],
    ) -> Handling: ...

    def subscribe(
        self,
        subject: str | Iterable[str],
        action: str | None = None,
        offset: Start | None = None,
        *,
        handler: Callable[[Delivery], object] | None = None,
        on_gap: Callable[[range], object] | None = None,
        batch_size: int = 0,
        throttle: float = 1.0,
        **options: Unpack[SubscribeOptions],
    ) -> Subscription | Handling:
        """Subscribes. Whatever is published or sent after this returns will be delivered.

        Args:
            subject: A table, the subject of messages, a pattern such as `"/md/*/trades"` or
                `"/md/..."`, or a list of any of them. What meets several comes once.
            action: Saves the position under this name. A saved position wins over `offset`.
            offset: Where to start; -1 is the next new row. By default that, but the earliest row
                with `since`, `until`, `stop` or `follow=False`.
            reset_offset: If the start has been trimmed, starts at the next new row, and does not
                fail.
            follow: If false, ends at the table's end as it is now.
            stop: Ends before this offset.
            since: Only rows of this time or later, by the time column or else by commit time.
            until: Only rows earlier than this.
            filter: Only rows whose filter column is in this list, `Range` or `Buckets`.
            where: Only rows for which this SQL expression is true.
            columns: Only these columns, in this order.
            with_times: Fills in `Delivery.times`.
            auto_ack: Whether the next poll, or the handler's return, acknowledges a delivery.
            reconnect: Whether a lost connection is made again.
            conflate: On a view that has a key, gives each row's latest value, not every change.
            group: Shares each table's rows with the others of this name, over one saved position.
                All must give the same settings:
            balance: `"key"` if the table has a filter column, else `"round_robin"`; or
                `"weighted"` or `"sorted"`.
            ack_timeout: Seconds that a member may take over a delivery before it has failed: 30.
            max_attempts: After so many failures, rows go to the dead-letter table: 5.
            dead_letter: That table: `/_dead/GROUP/TABLE`.
            load_balancing: If false, gets every balanced message, besides the chosen member.
            gather_messages: Gives one-row messages that arrive together as one delivery, which is
                far faster. `Delivery.subjects` then has each row's subject.
            handler: Is called with each delivery, on a thread of its own.
            batch_size: The handler is called once so many rows wait,
            throttle: or once so many seconds have passed since its last call.
            on_gap: Is told of trimmed offsets, and with an empty range of any other gap. Without
                it, a gap ends a handler's subscription.
        """
        for function in (handler, on_gap):
            if function is not None and (
                not callable(function) or inspect.iscoroutinefunction(function)
            ):
                raise TypeError("a handler is a plain function; in a coroutine, use `async for`")
        if handler is None and (on_gap or batch_size):
            raise InvalidError("batch_size and on_gap need a handler")
        if batch_size < 0:
            raise InvalidError("batch_size cannot be negative")
        settings = subscribe_options(action, offset, **options)
        if isinstance(subject, str):
            native = self._inner.subscribe(subject, settings)
        else:
            native = self._inner.subscribe_all(list(subject), settings)
        if handler is None:
            return Subscription(self, native)
        return Handling(self, native, handler, on_gap, batch_size, throttle)

    def unsubscribe(
        self,
        table: str,
        action: str | None = None,
        remove_offset: bool = True,
        raft_group: int | None = None,
    ) -> None:
        """Ends the subscription with this action, wherever it is, or this client's that have none.

        `table` may be a pattern, and `action` a group. Rows that wait are dropped, and no handler
        starts after this returns. `remove_offset` says whether the saved position is deleted.
        With `raft_group`, it works only on that group's leader.
        """
        if raft_group is not None:
            self._inner.check_leader(table, raft_group)
        self._inner.unsubscribe(table, action, remove_offset)

    def unsubscribe_unnamed(self, table: str) -> None:
        """Ends every client's subscriptions to a table that have no action."""
        self._inner.unsubscribe_unnamed(table)

    def publish_table(
        self,
        host: str,
        port: int,
        table: str,
        action: str | None = None,
        offset: Start = -1,
        filter: Filter | None = None,
        allow_exists: bool = False,
        reset_offset: bool = False,
    ) -> list[str]:
        """Has the server push a table to a `receiver`, and returns the table's column names.

        The receiver need not be up yet. `action` tells this push from others to the same receiver,
        and `allow_exists` leaves one that exists as it is.
        """
        options = {
            "action": action,
            "offset": str(offset),
            "filter": _filters.to_native(filter),
            "allow_exists": allow_exists,
            "reset_offset": reset_offset,
        }
        return self._inner.publish_table(host, port, table, options)

    def stop_publish_table(
        self, host: str, port: int, table: str, action: str | None = None
    ) -> None:
        """Ends a push."""
        self._inner.stop_publish_table(host, port, table, action)

    def subscribe_table(
        self,
        server: str | None,
        table: str,
        action: str | None = None,
        offset: Start = -1,
        into: str | None = None,
        raft_group: int | None = None,
        filter: Filter | None = None,
        reset_offset: bool = False,
    ) -> str:
        """Has a table on this server follow one on `server`, and returns the topic.

        `server` is `HOST:PORT`, a name given with `serve --remote`, or empty for this one. The rows
        go into a table of the same name, or `into`. Each arrives once, through crashes of either.
        With `raft_group`, `into` is in that group, and each new leader subscribes again.
        """
        options = {
            "action": action,
            "into": into,
            "raft_group": raft_group,
            "offset": str(offset),
            "filter": _filters.to_native(filter),
            "reset_offset": reset_offset,
        }
        return self._inner.subscribe_table(server or "", table, options)

    def unsubscribe_table(
        self,
        server: str | None,
        table: str,
        action: str | None = None,
        remove_offset: bool = True,
        raft_group: int | None = None,
    ) -> None:
        """Ends that. Without `remove_offset`, subscribing again goes on from where it was.

        If it was subscribed with a `raft_group`, give that here, on the group's leader. Without it,
        only the present leader stops, and the next subscribes again.
        """
        self._inner.unsubscribe_table(server or "", table, action, remove_offset, raft_group)

    def add_node(self, node: int, address: str) -> None:
        """Makes a running node a member of the cluster, and waits until it has every group."""
        self._inner.add_node(node, address)

    def remove_node(self, node: int) -> None:
        """Takes a node out of the cluster, whether it is running or not."""
        self._inner.remove_node(node)

    def replay(
        self,
        tables: str | Iterable[str],
        since: Time | None = None,
        until: Time | None = None,
        speed: float | None = None,
    ) -> Replay:
        """The rows that the tables have now, merged in order of time.

        `speed` is seconds of the rows' time for each of ours. Without it they come at full speed.
        """
        tables = names(tables)
        return Replay(self, self._inner.replay(tables, time(since), time(until), speed), tables)

    def archive(
        self,
        table: str,
        folder: str | os.PathLike[str],
        until: Time | None = None,
        trim: bool = False,
        force: bool = False,
    ) -> Archived:
        """Writes a table's rows to Parquet files in a folder of this machine.

        It stops at the first row of time `until` or later. With `trim` it then trims the rows, once
        the files are synced and verified; `force` lets that pass a saved position. It is safe to
        run again.
        """
        start, end, files = self._inner.archive(table, folder, time(until), trim, force)
        return Archived(range(start, end), files)

    def table(
        self,
        table: str,
        offset: Start = "earliest",
        *,
        blink: bool = False,
        update_graph: UpdateGraph | None = None,
        **options: Unpack[SubscribeOptions],
    ) -> Table:
        """A table or view of the server as a source in a local graph, with the rows it has now.

        It follows the server until it is released or the client is closed, and fails if the
        server's table does. It takes the options of `subscribe`.

        Args:
            blink: Keeps no rows, where otherwise it keeps them all. Derive from it under
                `hold()`, or the first will have gone by.
        """
        graph, settings = current(update_graph), subscribe_options(None, offset, **options)
        native, source = _native.Source.open(self._inner, table, settings, graph._inner, blink)
        Link(source, self)
        return Table(native, graph)

    def share(self, table: Table, name: str) -> Shared:
        """Lists a local table on the server, where others can subscribe to it and query it.

        That lasts until the result, the table or the client is closed. If the table fails,
        subscribers are told why.
        """
        return Shared(self, table, name)

    def sql(self, query: str, params: Sequence[Any] | None = None) -> pa.Table:
        """Runs a query. `params` are the values of `$1`, `$2` and so on.

        It also runs `CREATE VIEW` and `DROP VIEW`, whose result has no columns.
        """
        with _query.Query(self, self._inner.sql(query, _query.parameters(params))) as running:
            return running.reader().read_all()

    def sql_stream(self, query: str, params: Sequence[Any] | None = None) -> pa.RecordBatchReader:
        """As `sql`, but gives the batches as they come. Dropping the reader cancels the query."""
        return _query.Query(self, self._inner.sql(query, _query.parameters(params))).reader()


def _info(encoded: str) -> Info:
    info: Info = json.loads(encoded)
    return info
