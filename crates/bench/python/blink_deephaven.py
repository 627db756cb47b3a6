"""Deephaven's side of the blink checks. Its modules can be imported only once its server runs."""

import contextlib
import os
import secrets
import sys
import threading
from collections.abc import Callable
from typing import Any

import pool
import pyarrow as pa
from blink_product import EXCHANGE, SYMBOL, Blink, Reading, Step

AUTHENTICATION = "io.deephaven.authentication.psk.PskAuthenticationHandler"
# Short cycles cost CPU even with no rows, which would slow the other contestant.
IDLE_CYCLE_MS = 1000
# The collector with the most throughput, and a heap that never needs to grow.
JVM = [
    *("-XX:-UseG1GC", "-XX:+UseParallelGC", "-XX:-UseStringDeduplication", "-Xms4g", "-Xmx4g"),
    "-Dbarrage.minUpdateInterval=0",
]
# A large, fixed window. One that gRPC resizes sometimes breaks the stream under load.
GRPC = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 16 << 20)]


def start(address: str, folder: str) -> Callable[[int], Blink]:
    from deephaven_server import Server

    (host, port), key = address.split(":"), secrets.token_hex()
    folders = [f"-Ddeephaven.{kind}Dir={folder}" for kind in ("data", "cache", "config")]
    Server(host, int(port), [*JVM, *folders, f"-Dauthentication.psk={key}"]).start()
    return lambda cycle_ms: DeephavenBlink(f"{address}:{key}", cycle_ms)


class DeephavenBlink(Blink):
    def __init__(self, access: str, cycle_ms: int) -> None:
        import jpy
        from deephaven import agg, dtypes
        from deephaven.liveness_scope import liveness_scope
        from deephaven.stream.table_publisher import table_publisher

        self.access, self.agg, self.ends = access, agg, contextlib.ExitStack()
        self.ends.enter_context(liveness_scope())
        types = [dtypes.Instant, dtypes.string, dtypes.double, dtypes.int32, dtypes.string]
        columns = dict(zip(["ts", "sym", "price", "qty", "exch"], types, strict=True))
        self.table, self.publisher = table_publisher(pool.TABLE, columns)
        periodic = jpy.get_type("io.deephaven.engine.updategraph.impl.PeriodicUpdateGraph")
        self.graph = jpy.cast(self.table.update_graph.j_update_graph, periodic)
        self.graph.setTargetCycleDurationMillis(cycle_ms)
        self.graph.requestRefresh()

    def ready_made(self, batches: list[pa.RecordBatch]) -> list[Any]:
        """They share one Java string for each symbol, which is the quickest to hash and compare."""
        from deephaven.arrow import to_table

        rows, whole = batches[0].num_rows, to_table(readable(pa.concat_batches(batches)))
        whole = whole.update(["sym = sym.intern()", "exch = exch.intern()"])
        return [whole.slice(at, at + rows).select() for at in range(0, whole.size, rows)]

    def adder(self, tables: list[Any]) -> Step:
        """The loop is in Java, so that no add crosses the bridge from Python."""
        import jpy
        from deephaven.jcompat import j_array_list

        java, publisher = jpy.get_type, self.publisher.j_object
        add = publisher.getClass().getMethod("add", java("io.deephaven.engine.table.Table").jclass)
        handle = java("java.lang.invoke.MethodHandles").publicLookup().unreflect(add)
        consumer = java("java.lang.invoke.MethodHandleProxies").asInterfaceInstance(
            java("java.util.function.Consumer").jclass, handle.bindTo(publisher)
        )
        listed = j_array_list([table.j_table for table in tables])
        return lambda: listed.forEach(consumer)

    def arrow_adder(self, batch: pa.RecordBatch) -> Step:
        from deephaven.arrow import to_table

        rows = readable(batch)
        return lambda: self.publisher.add(to_table(rows))

    def counter(self) -> Callable[[], int]:
        count = self.table.count_by("N").j_table
        column = count.getColumnSource("N")
        return lambda: int(column.getLong(0)) if count.size() else 0

    def settle(self) -> None:
        from deephaven.update_graph import shared_lock

        with shared_lock(self.table):
            pass

    def to_arrow(self, table: Any) -> pa.Table:
        from deephaven.arrow import to_arrow

        return to_arrow(table)

    def listen(self, reading: Reading) -> None:
        from deephaven.table_listener import listen

        def read(update: Any, is_replay: bool) -> None:
            if (added := update.added()) and len(added["qty"]):
                reading.latest = max(reading.latest, int(added["ts"].max()))
                reading.of_symbol += int((added["sym"] == SYMBOL).sum())
                reading.price += float(added["price"].sum())
                reading.quantity += int(added["qty"].sum())
                reading.of_exchange += int((added["exch"] == EXCHANGE).sum())
                reading.rows += len(added["qty"])

        self.ends.callback(listen(self.table, read).stop)

    def share(self) -> str:
        scope = vars(sys.modules["__main__"])
        scope[pool.TABLE] = self.table
        self.ends.callback(scope.pop, pool.TABLE)
        return self.access

    def close(self) -> None:
        self.ends.close()
        self.graph.setTargetCycleDurationMillis(IDLE_CYCLE_MS)


def readable(batch: pa.RecordBatch) -> pa.Table:
    """Deephaven's times are instants, and it takes no dictionary arrays."""
    types = [pa.timestamp("ns", "UTC"), pa.string(), pa.float64(), pa.int32(), pa.string()]
    return pa.table(batch.cast(pa.schema(zip(batch.column_names, types, strict=True))))


def subscribe(access: str, on_rows: Callable[[pa.Array], None], ready: Step) -> None:
    from pydeephaven import Session, listen

    host, port, key = access.split(":")
    session = Session(host, int(port), AUTHENTICATION, key, client_opts=GRPC)
    has_snapshot = threading.Event()

    def read(update: Any) -> None:
        if added := update.added("qty"):
            on_rows(added["qty"])
        has_snapshot.set()

    def fail(error: Exception) -> None:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)

    listen(session.open_table(pool.TABLE), read, fail).start()
    has_snapshot.wait()
    ready()
    threading.Event().wait()
