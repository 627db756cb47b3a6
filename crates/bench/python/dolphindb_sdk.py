"""DolphinDB's Python SDK writes the rows on standard input, or reads as many from the server.

Prints the rows and quantity that it moved, and the CPU seconds that it took to do only that.
"""

import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import dolphindb as ddb
import pool
import pyarrow as pa

PATIENCE_SECONDS = 120

Work = Callable[[], tuple[int, int]]


def append(host: str, port: int, batches: list[pa.RecordBatch]) -> Work:
    frames = [batch.to_pandas().astype({"sym": object, "exch": object}) for batch in batches]
    appender = ddb.TableAppender(table_name=pool.TABLE, conn=ddb.Session(host, port))
    quantity = sum(map(pool.quantity, batches))
    return lambda: (sum(appender.append(frame) for frame in frames), quantity)


def insert(host: str, port: int, batches: list[pa.RecordBatch]) -> Work:
    table = pa.Table.from_batches(batches)
    rows = list(zip(table["ts"].to_numpy(), *table.drop("ts").to_pydict().values(), strict=True))
    writer = ddb.MultithreadedTableWriter(
        host, port, "", "", "", pool.TABLE, batchSize=len(batches[0])
    )
    quantity = sum(map(pool.quantity, batches))

    def work() -> tuple[int, int]:
        for row in rows:
            writer.insert(*row)
        writer.waitForThreadCompletion()
        return writer.getStatus().sentRows, quantity

    return work


def subscribe(host: str, port: int, batches: list[pa.RecordBatch]) -> Work:
    wanted, totals, done = sum(map(len, batches)), [0, 0], threading.Event()
    session = ddb.Session()
    session.enableStreaming(0)

    def count(frame: Any) -> None:
        totals[0] += len(frame)
        totals[1] += int(frame["qty"].sum())
        if totals[0] >= wanted:
            done.set()

    def work() -> tuple[int, int]:
        options = {"offset": 0, "msgAsTable": True, "batchSize": len(batches[0]), "throttle": 0.1}
        session.subscribe(host, port, count, pool.TABLE, "bench", **options)
        done.wait(PATIENCE_SECONDS)
        session.unsubscribe(host, port, pool.TABLE, "bench")
        return totals[0], totals[1]

    return work


def main(address: str, job: str) -> None:
    host, port = address.split(":")
    prepare = {"append": append, "insert": insert, "subscribe": subscribe}[job]
    work = prepare(host, int(port), pool.read())
    began = time.process_time()
    print(*work(), time.process_time() - began)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
