"""Runs workloads on one product's blink tables, and stays up between them.

It prints an empty line once it is ready. Each line of input is a workload, the rows in an add, the
seconds to run and the milliseconds in Deephaven's cycle. Each line of output is the rows sent, the
seconds they took (for `latency`, the median) and then what arrived. A table that results is left in
`result.arrows`.
"""

import contextlib
import dataclasses
import importlib
import itertools
import json
import mmap
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from blink_product import AGGREGATES, Blink, Reading, Step

# Deephaven never makes an add wait, and a backlog only slows it.
WINDOW_ROWS = 1_000_000
STEP_ROWS = 10_000
MOST_TABLES = 1000
PACE_SECONDS = 0.001
NAP_SECONDS = 0.0005
PATIENCE_SECONDS = 30

Count = Callable[[], int]


def await_rows(count: Count, rows: int) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while count() < rows:
        if time.monotonic() > deadline:
            raise TimeoutError(f"only {count()} rows of {rows} arrived")
        time.sleep(NAP_SECONDS)


@dataclasses.dataclass
class Run:
    blink: Blink
    module: str
    folder: Path
    batches: list[pa.RecordBatch]
    seconds: float

    def publish(self, adder: Callable[[Any], Step], items: list[Any], count: Count) -> list[float]:
        """Adds each item in turn, again and again, until the time is up and all have arrived."""
        size = self.batches[0].num_rows
        each = min(len(items), STEP_ROWS // size)
        steps = [adder(items[at : at + each]) for at in range(0, len(items), each)]
        sent, arrived, began = 0, 0, time.monotonic()
        for step in itertools.cycle(steps):
            step()
            sent += each * size
            if time.monotonic() >= began + self.seconds:
                break
            if sent > arrived + WINDOW_ROWS:
                await_rows(count, sent - WINDOW_ROWS * 3 // 4)
                arrived = count()
        await_rows(count, sent)
        self.blink.settle()
        return [sent, time.monotonic() - began]

    def derive(self, table: Any, adder: Callable[[Any], Step], items: list[Any]) -> list[float]:
        count = self.blink.counter()
        figures = self.publish(adder, items, count)
        result = self.blink.to_arrow(table)
        with pa.ipc.new_stream(self.folder / "result.arrows", result.schema) as file:
            file.write(result)
        return [*figures, count()]

    def ready_made(self) -> list[Any]:
        return self.blink.ready_made(self.batches)

    def agg_by(self) -> list[float]:
        aggs = [getattr(self.blink.agg, name)(text) for name, text in AGGREGATES.items()]
        return self.derive(
            self.blink.table.agg_by(aggs, "sym"), self.blink.adder, self.ready_made()
        )

    def last_by(self) -> list[float]:
        return self.derive(self.blink.table.last_by("sym"), self.blink.adder, self.ready_made())

    def python_tables(self) -> list[float]:
        last = self.blink.table.last_by("sym")
        return self.derive(last, self.blink.python_adder, self.ready_made())

    def python_values(self) -> list[float]:
        """Only Tabletide takes a dict of lists."""
        values = [plain(batch) for batch in self.batches]
        return self.derive(self.blink.table.last_by("sym"), self.blink.python_adder, values)

    def listener(self) -> list[float]:
        reading = Reading()
        self.blink.listen(reading)
        figures = self.publish(
            lambda one: self.blink.arrow_adder(*one), self.batches, lambda: reading.rows
        )
        return [*figures, *dataclasses.astuple(reading)]

    def remote(self) -> list[float]:
        tables = self.ready_made()
        with self.subscriber() as (count, report):
            figures = self.publish(self.blink.adder, tables, count)
            return [*figures, count(), report()[0]]

    def latency(self) -> list[float]:
        """Open loop: a row counts from when it fell due, or from when a late timer woke us."""
        tables, stamps = itertools.cycle(self.ready_made()), list[float]()
        with self.subscriber() as (count, report):
            began = woke = time.monotonic()
            for nth in range(int(self.seconds / PACE_SECONDS)):
                due = began + nth * PACE_SECONDS
                if (early := due - time.monotonic()) > 0:
                    time.sleep(early)
                    woke = time.monotonic()
                stamps.append(max(due, woke))
                self.blink.publisher.add(next(tables))
            await_rows(count, len(stamps))
            quantity, deliveries = report()
        arrivals = [at for rows, at in deliveries for _ in range(rows)]
        ages = [at - stamp for at, stamp in zip(arrivals, stamps, strict=True)]
        return [len(stamps), statistics.median(ages[len(ages) // 10 :]), len(arrivals), quantity]

    @contextlib.contextmanager
    def subscriber(self) -> Iterator[tuple[Count, Callable[[], Any]]]:
        """Gives a way to count its rows, and a way to end it and have its report."""
        with tempfile.TemporaryFile(dir=self.folder) as file:
            file.truncate(8)
            count = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
            program = Path(__file__).with_name("blink_subscriber.py")
            command = [sys.executable, "-B", str(program), self.module, str(file.fileno())]
            pipe = subprocess.PIPE
            with subprocess.Popen(
                command, stdin=pipe, stdout=pipe, text=True, pass_fds=[file.fileno()]
            ) as child:
                assert child.stdin and child.stdout
                print(self.blink.share(), file=child.stdin, flush=True)
                if not child.stdout.readline():
                    raise RuntimeError("the subscriber did not start")
                yield lambda: count[0], lambda: json.loads(child.communicate()[0])


def plain(batch: pa.RecordBatch) -> Any:
    return batch.set_column(0, "ts", batch["ts"].cast(pa.int64())).to_pydict()


def main(module: str, address: str, folder: Path) -> None:
    # Java writes its log to standard output.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    rows = pa.ipc.open_stream(folder / "pool.arrows").read_next_batch()
    open_blink = importlib.import_module(module).start(address, str(folder))
    print(file=answers, flush=True)
    for line in sys.stdin:
        workload, size, seconds, cycle_ms = line.split()
        batches = [rows.slice(at, int(size)) for at in range(0, len(rows), int(size))[:MOST_TABLES]]
        with contextlib.closing(open_blink(int(cycle_ms))) as blink:
            figures = getattr(Run(blink, module, folder, batches, float(seconds)), workload)()
        print(*figures, file=answers, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
