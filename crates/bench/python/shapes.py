"""Tables that nothing was tuned to. Each has a symbol `k` to filter on, and a unique `id`."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

KEYS = 1000
Columns = dict[str, pa.Array]

random = np.random.default_rng(1)


def text(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def symbols(rows: int, distinct: int) -> pa.Array:
    codes = random.integers(0, distinct, rows, dtype=np.int32)
    return pa.DictionaryArray.from_arrays(codes, text("S", np.arange(distinct)))


def prices(rows: int, mask: np.ndarray | None = None) -> pa.Array:
    return pa.array(random.integers(100, 100_000, rows) / 100, mask=mask)


def trades(rows: int) -> Columns:
    """The tuned case."""
    times = pa.array(1_800_000_000_000_000_000 + 1000 * np.arange(rows), pa.timestamp("ns"))
    quantities = pa.array(random.integers(1, 1000, rows, dtype=np.int32))
    return {"ts": times, "price": prices(rows), "qty": quantities, "exch": symbols(rows, 4)}


def wide(rows: int) -> Columns:
    return {f"c{nth}": prices(rows) for nth in range(198)}


def strings(rows: int) -> Columns:
    words = text("word ", random.integers(0, 1 << 30, rows))
    return {"body": pc.binary_repeat(words, pa.array(random.integers(1, 500, rows)))}


def distinct(rows: int) -> Columns:
    """Plain text, as a publisher would have it, for a symbol column."""
    return {"k": text("S", random.permutation(rows))}


def nulls(rows: int) -> Columns:
    def mask() -> np.ndarray:
        return random.random(rows) < 0.95

    numbers = {f"x{nth}": prices(rows, mask()) for nth in range(6)}
    notes = text("note ", np.arange(rows))
    return numbers | {f"s{nth}": pc.if_else(mask(), None, notes) for nth in range(4)}


def nested(rows: int) -> Columns:
    ends = np.concatenate([[0], np.cumsum(random.integers(1, 10, rows))]).astype(np.int32)
    levels = pa.ListArray.from_arrays(ends, prices(int(ends[-1])))
    return {"levels": levels, "cost": prices(rows).cast(pa.decimal128(18, 2))}


def flights(path: str) -> Callable[[int], Columns]:
    def repeated(rows: int) -> Columns:
        table = pyarrow.csv.read_csv(path)
        table = table.take(np.arange(rows) % table.num_rows).combine_chunks()
        return {name: table[name].chunk(0) for name in table.column_names}

    return repeated


# Each with its rows at the large size, which is about 200 MB.
MADE_UP = {
    "trades": (trades, 5_000_000),
    "wide": (wide, 125_000),
    "strings": (strings, 50_000),
    "distinct": (distinct, 10_000_000),
    "nulls": (nulls, 2_500_000),
    "nested": (nested, 2_500_000),
}
FLIGHT_ROWS = 1_200_000


def make(name: str, tenths: int, flights_file: str) -> pa.Table:
    columns, rows = MADE_UP.get(name) or (flights(flights_file), FLIGHT_ROWS)
    rows = rows * tenths // 10
    return pa.table({"k": symbols(rows, KEYS), "id": pa.array(np.arange(rows))} | columns(rows))
