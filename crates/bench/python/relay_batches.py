"""One process publishes batches and another subscribes.

Prints the rows sent, the rows and quantity received, and the seconds until the last came.
"""

import itertools
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import pool
import pyarrow as pa

import tabletide as tt

# As for the Rust client.
WINDOW_ROWS = 1_000_000
NAP_SECONDS = 0.0005
PATIENCE_SECONDS = 10

FORK = multiprocessing.get_context("fork")
subscribed = FORK.Event()
received = FORK.RawValue("q", 0)
sent_in_all = FORK.RawValue("q", -1)


def subscribe(address: str) -> tuple[int, int, float]:
    rows, quantity, last = 0, 0, time.monotonic()
    with tt.connect(address) as client, client.subscribe(pool.TABLE, offset=0) as subscription:
        subscribed.set()
        while rows != sent_in_all.value and time.monotonic() < last + PATIENCE_SECONDS:
            if (delivery := subscription.poll(timeout=0.1)) is not None:
                data = delivery.data
                rows += data.num_rows
                quantity += pool.quantity(data)
                received.value, last = rows, time.monotonic()
    return rows, quantity, last


def await_delivery(rows: int) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while received.value < rows:
        if time.monotonic() > deadline:
            raise TimeoutError("the subscriber has stopped")
        time.sleep(NAP_SECONDS)


def publish(address: str, batches: list[pa.RecordBatch], seconds: float) -> tuple[int, float]:
    sent = 0
    with tt.connect(address) as client, client.writer(pool.TABLE) as writer:
        began = time.monotonic()
        for batch in itertools.cycle(batches):
            writer.write(batch)
            sent += batch.num_rows
            if time.monotonic() >= began + seconds:
                break
            if sent > received.value + WINDOW_ROWS:
                await_delivery(sent - WINDOW_ROWS * 3 // 4)
    return sent, began


def main(address: str, seconds: float) -> None:
    with ProcessPoolExecutor(1, FORK) as other:
        subscriber = other.submit(subscribe, address)
        batches = pool.read()
        subscribed.wait(PATIENCE_SECONDS)
        sent, began = publish(address, batches, seconds)
        sent_in_all.value = sent
        rows, quantity, last = subscriber.result()
    print(sent, rows, quantity, last - began)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
