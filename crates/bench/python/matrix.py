"""Times one feature through one interface, on one shape. `bench` asks for each cell in turn.

`shape NAME TENTHS` makes the rows and the empty table `t`. `empty t` empties it again. Any other
line names a cell, and is answered with the bytes that it moved and its seconds. A cell fails unless
every row got through.
"""

import json
import os
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import dolphindb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import shapes
from pyarrow import flight

import tabletide as tt

BATCH_BYTES = 1 << 20
# One request may be only so large.
HTTP_BYTES = 32 << 20
WANTED = [f"S{key}" for key in range(shapes.KEYS // 10)]

# It returns how many rows got through, and how many should have.
Timed = Callable[[], tuple[int, int]]


class Matrix:
    """Each cell gets ready, and returns the bytes that it will move and what to time."""

    def __init__(self, program: str, address: str, folder: str, flights: str) -> None:
        self.command = [program, "--server", address]
        self.address, self.folder, self.flights = address, Path(folder), flights
        self.client = tt.connect(address)
        self.data = pa.table({})
        self.afterwards: Callable[[], object] = lambda: None

    def shape(self, name: str, tenths: str) -> None:
        self.data = shapes.make(name, int(tenths), self.flights)
        rows = max(1, self.data.num_rows * BATCH_BYTES // self.data.nbytes)
        self.batches = self.data.to_batches(rows)
        with pa.ipc.new_stream(str(self.folder / "rows.arrow"), self.data.schema) as stream:
            for batch in self.batches:
                stream.write_batch(batch)
        self.empty("t")

    def empty(self, table: str, dedupe_on: str | None = None) -> None:
        if any(found["table"] == f"/{table}" for found in self.client.tables()):
            self.client.drop_table(table)
        key = pa.field("k", pa.dictionary(pa.int32(), pa.string()))
        columns = self.data.schema.set(0, key)
        self.client.create_table(table, columns, filter_column="k", dedupe_on=dedupe_on)

    def count(self, query: str) -> int:
        return int(self.client.sql(query).column(0)[0].as_py())

    def writing(
        self, size: int, write: Callable[[], object], key: str | None = None
    ) -> tuple[int, Timed]:
        self.empty("w", key)

        def timed() -> tuple[int, int]:
            write()
            return next(t["rows"] for t in self.client.tables() if t["table"] == "/w"), len(
                self.data
            )

        return size, timed

    def reading(self, read: Callable[[], int], rows: int | None = None) -> tuple[int, Timed]:
        return self.data.nbytes, lambda: (read(), len(self.data) if rows is None else rows)

    def export(self, form: str) -> Path:
        path = self.folder / f"rows.{form}"
        with path.open("wb") as file:
            export = ["subscribe", "t", "--no-follow", "--format", form]
            subprocess.run(self.command + export, stdout=file, check=True)
        return path

    def post(self, path: str, body: bytes) -> bytes:
        with urllib.request.urlopen(f"http://{self.address}/api/{path}", body) as answer:
            return bytes(answer.read())

    def write_batches(self) -> None:
        with self.client.writer("w") as writer:
            for batch in self.batches:
                writer.write(batch)

    def python_write(self) -> tuple[int, Timed]:
        return self.writing(self.data.nbytes, self.write_batches)

    def python_dedupe(self) -> tuple[int, Timed]:
        return self.writing(self.data.nbytes, self.write_batches, "id")

    def flight_write(self) -> tuple[int, Timed]:
        def write() -> None:
            with flight.connect(f"grpc://{self.address}") as door:
                put, _ = door.do_put(flight.FlightDescriptor.for_path("w"), self.data.schema)
                with put:
                    for batch in self.batches:
                        put.write(batch)

        return self.writing(self.data.nbytes, write)

    def import_file(self, form: str, size: int | None = None) -> tuple[int, Timed]:
        path = self.export(form)
        publish = [*self.command, "publish", "w", str(path)]
        return self.writing(
            size or path.stat().st_size,
            lambda: subprocess.run(publish, check=True, stderr=subprocess.DEVNULL),
        )

    def cli_write_csv(self) -> tuple[int, Timed]:
        return self.import_file("csv")

    def cli_write_jsonl(self) -> tuple[int, Timed]:
        return self.import_file("jsonl")

    def cli_write_parquet(self) -> tuple[int, Timed]:
        return self.import_file("parquet", self.data.nbytes)

    def http_write_csv(self) -> tuple[int, Timed]:
        with self.export("csv").open("rb") as file:
            header, bodies = file.readline(), []
            while piece := file.read(HTTP_BYTES):
                bodies.append(header + piece + file.readline())
        size = sum(map(len, bodies))
        return self.writing(size, lambda: [self.post("tables/w", body) for body in bodies])

    def dolphindb(self) -> "dolphindb.Session":
        host, port = self.address.split(":")
        return dolphindb.Session(host, int(port))

    def dolphindb_write(self) -> tuple[int, Timed]:
        def plain(batch: pa.RecordBatch) -> object:
            # The SDK takes neither categories nor time zones.
            frame = batch.to_pandas()
            for name in frame.select_dtypes("datetimetz"):
                frame[name] = frame[name].dt.tz_localize(None).dt.as_unit("ns")
            return frame.astype({name: object for name in frame.select_dtypes("category")})

        frames, session = [plain(batch) for batch in self.batches], self.dolphindb()
        return self.writing(
            self.data.nbytes, lambda: [session.run("tableInsert{w}", frame) for frame in frames]
        )

    def subscribed(self, **selection: object) -> Iterator[int]:
        with self.client.subscribe("t", offset=0, **selection) as rows:  # type: ignore[call-overload]
            for delivery in rows:
                yield delivery.data.num_rows

    def selecting(self, wanted: int, **selection: object) -> tuple[int, Timed]:
        def read() -> int:
            got = 0
            for rows in self.subscribed(**selection):
                if (got := got + rows) >= wanted:
                    break
            return got

        return self.reading(read, wanted)

    def python_read(self) -> tuple[int, Timed]:
        return self.selecting(len(self.data))

    def python_filter(self) -> tuple[int, Timed]:
        last = self.data["k"][-1].as_py()
        wanted = [*WANTED, last]
        rows = pc.sum(pc.is_in(self.data["k"], pa.array(wanted))).as_py()
        return self.selecting(rows, filter=wanted)

    def python_where(self) -> tuple[int, Timed]:
        return self.selecting(len(self.data) // 10, where="id % 10 = 9")

    def python_group(self) -> tuple[int, Timed]:
        return self.selecting(len(self.data), group=f"workers{time.time_ns()}")

    def flight_read(self) -> tuple[int, Timed]:
        def read() -> int:
            with flight.connect(f"grpc://{self.address}") as door:
                chunks = door.do_get(flight.Ticket(json.dumps({"table": "t"})))
                return sum(chunk.data.num_rows for chunk in chunks)

        return self.reading(read)

    def cli_read_csv(self) -> tuple[int, Timed]:
        size = self.export("csv").stat().st_size
        return size, lambda: (self.export("csv").stat().st_size, size)

    def cli_read_parquet(self) -> tuple[int, Timed]:
        return self.reading(lambda: pyarrow.parquet.read_metadata(self.export("parquet")).num_rows)

    def http_read_csv(self) -> tuple[int, Timed]:
        size = self.export("csv").stat().st_size
        return size, lambda: (len(self.post("sql", b"select * from t")), size)

    def dolphindb_read(self) -> tuple[int, Timed]:
        session, done, got = self.dolphindb(), threading.Event(), 0
        host, port = self.address.split(":")

        def take(frame: list[object]) -> None:
            nonlocal got
            if (got := got + len(frame)) >= len(self.data):
                done.set()

        def read() -> int:
            session.enableStreaming()
            options = {"msgAsTable": True, "batchSize": 10_000, "throttle": 0.01}
            session.subscribe(host, int(port), take, "t", "matrix", offset=0, **options)
            done.wait(300)
            return got

        self.afterwards = lambda: session.unsubscribe(host, int(port), "t", "matrix")
        return self.reading(read)

    def sql_select(self) -> tuple[int, Timed]:
        return self.reading(lambda: self.client.sql("select * from t").num_rows)

    def sql_group_by(self) -> tuple[int, Timed]:
        query = "select sum(n) from (select k, count(id) as n from t group by k)"
        return self.data.select(["k", "id"]).nbytes, lambda: (self.count(query), len(self.data))

    def sql_view(self) -> tuple[int, Timed]:
        def make() -> tuple[int, int]:
            self.client.sql("create view v as select k, count(id) as n from t group by k")
            return self.count("select sum(n) from v"), len(self.data)

        self.afterwards = lambda: self.client.sql("drop view v")
        return self.data.select(["k", "id"]).nbytes, make

    def time(self, cell: str) -> tuple[int, float]:
        self.afterwards = lambda: None
        size, timed = getattr(self, cell.replace("-", "_"))()
        # Or the first sync of this cell would wait for the files that others have written.
        os.sync()
        began = time.perf_counter()
        got, wanted = timed()
        seconds = time.perf_counter() - began
        self.afterwards()
        if got != wanted:
            sys.exit(f"{cell} got {got} of {wanted}")
        return size, seconds


def main() -> None:
    matrix = Matrix(*sys.argv[1:])
    for line in sys.stdin:
        word, *arguments = line.split()
        if word in ("shape", "empty"):
            getattr(matrix, word)(*arguments)
            os.sync()
            print(matrix.data.nbytes, flush=True)
        else:
            print(*matrix.time(word), flush=True)


if __name__ == "__main__":
    main()
