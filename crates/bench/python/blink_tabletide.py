"""Tabletide's side of the blink checks, with its default settings."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import pool
import pyarrow as pa
import pyarrow.compute as pc
from blink_product import EXCHANGE, SYMBOL, Blink, Reading, Step

import tabletide as tt
from tabletide.stream.table_publisher import table_publisher

COLUMNS = "ts timestamp, sym symbol, price float64, qty int32, exch symbol"


def start(address: str, folder: str) -> Callable[[int], Blink]:
    return lambda _cycle_ms: TabletideBlink(address)


class TabletideBlink(Blink):
    agg = tt.agg

    def __init__(self, address: str) -> None:
        self.address, self.graph, self.ends = address, tt.UpdateGraph(), contextlib.ExitStack()
        self.table, self.publisher = table_publisher(pool.TABLE, COLUMNS, update_graph=self.graph)

    def ready_made(self, batches: list[pa.RecordBatch]) -> list[Any]:
        return [tt.new_table(batch) for batch in batches]

    def arrow_adder(self, batch: pa.RecordBatch) -> Step:
        return partial(self.publisher.add, batch)

    def counter(self) -> Callable[[], int]:
        count = self.table.count_by("N")
        return lambda: sum(count.to_arrow().column("N").to_pylist())

    def settle(self) -> None:
        with self.graph.hold():
            pass

    def to_arrow(self, table: Any) -> pa.Table:
        return table.to_arrow()

    def listen(self, reading: Reading) -> None:
        def read(update: Any) -> None:
            if (added := update.added).num_rows:
                reading.latest = max(reading.latest, pc.max(added["ts"]).value)
                reading.of_symbol += occurrences(added["sym"], SYMBOL)
                reading.price += pc.sum(added["price"]).as_py()
                reading.quantity += pool.quantity(added)
                reading.of_exchange += occurrences(added["exch"], EXCHANGE)
                reading.rows += added.num_rows

        self.ends.enter_context(self.table.listen(read))

    def share(self) -> str:
        client = self.ends.enter_context(tt.connect(self.address))
        self.ends.enter_context(client.share(self.table, pool.TABLE))
        return self.address

    def close(self) -> None:
        self.ends.close()
        self.graph.stop()


def occurrences(column: pa.DictionaryArray, name: str) -> int:
    code = column.dictionary.index(name).cast(column.indices.type)
    return int(pc.equal(column.indices, code).true_count)


def subscribe(address: str, on_rows: Callable[[pa.Array], None], ready: Step) -> None:
    with tt.connect(address) as client, client.subscribe(pool.TABLE) as subscription:
        ready()
        for delivery in subscription:
            on_rows(delivery.data.column("qty"))
