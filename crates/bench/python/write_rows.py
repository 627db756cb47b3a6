"""Publishes one row a call, pipelined, with the named system's own package.

Prints the rows sent, and when the first was, in seconds since 1970.
"""

import itertools
import struct
import sys
import time
from collections.abc import Iterator
from typing import Any

import nats
import pool
import pyarrow as pa
import uvloop
import valkey

import tabletide as tt

Rows = list[tuple[Any, ...]]

TOPIC = "t"
# The 32 bytes that the peers' subscribers read.
RECORD = struct.Struct("<qdi4s4s4x")
RECORD_COLUMNS = ["ts", "price", "qty", "sym", "exch"]


class Feed:
    """Gives lists of rows for so many seconds from the first."""

    def __init__(self, columns: list[str], text: pa.DataType, seconds: float) -> None:
        types = {"ts": pa.int64(), "sym": text, "exch": text}
        self.lists: list[Rows] = []
        for batch in pool.read():
            arrays = [batch[name].cast(types.get(name, batch[name].type)) for name in columns]
            self.lists.append(list(zip(*(array.to_pylist() for array in arrays), strict=True)))
        self.seconds, self.sent, self.began = seconds, 0, 0.0

    def __iter__(self) -> Iterator[Rows]:
        self.began = time.time()
        for rows in itertools.cycle(self.lists):
            yield rows
            self.sent += len(rows)
            if time.time() >= self.began + self.seconds:
                return


def to_tabletide(address: str, seconds: float) -> Feed:
    feed = Feed(["ts", "sym", "price", "qty", "exch"], pa.string(), seconds)
    with tt.connect(address) as client, client.writer(pool.TABLE) as writer:
        write_row = writer.write_row
        for rows in feed:
            for row in rows:
                write_row(*row)
    return feed


def to_valkey(address: str, seconds: float) -> Feed:
    feed, pack = Feed(RECORD_COLUMNS, pa.binary(), seconds), RECORD.pack
    with valkey.Valkey.from_url(f"valkey://{address}") as client:
        client.ping()  # It connects, before the clock starts.
        pipeline = client.pipeline(transaction=False)
        # It skips the checks of `xadd`'s many options.
        command, topic = pipeline.execute_command, TOPIC.encode()
        for rows in feed:
            for row in rows:
                command("XADD", topic, b"*", b"r", pack(*row))
            pipeline.execute()
    return feed


async def publish_to_nats(address: str, seconds: float) -> Feed:
    feed, pack = Feed(RECORD_COLUMNS, pa.binary(), seconds), RECORD.pack
    client = await nats.connect(f"nats://{address}")
    publish = client.publish
    for rows in feed:
        for row in rows:
            await publish(TOPIC, pack(*row))
    await client.flush()
    await client.close()
    return feed


def to_nats(address: str, seconds: float) -> Feed:
    return uvloop.run(publish_to_nats(address, seconds))


if __name__ == "__main__":
    systems = {"Tabletide": to_tabletide, "Valkey": to_valkey, "NATS": to_nats}
    done = systems[sys.argv[1]](sys.argv[2], float(sys.argv[3]))
    print(done.sent, done.began)
