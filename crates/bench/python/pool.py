"""The rows that `bench` sends on standard input, as an Arrow stream."""

import sys

import pyarrow as pa
import pyarrow.compute as pc

TABLE = "trades"


def read() -> list[pa.RecordBatch]:
    return list(pa.ipc.open_stream(sys.stdin.buffer))


def quantity(batch: pa.RecordBatch) -> int:
    return int(pc.sum(batch.column("qty")).as_py())
