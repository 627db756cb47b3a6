"""Runs each query on Tabletide, and on DuckDB over each Parquet file in a folder.

Prints Tabletide's rows and quantity, and for each query its seconds and those of DuckDB's best
file. It fails unless the answers are the same.
"""

import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import pool
import pyarrow as pa

import tabletide as tt

Engine = Callable[[str], pa.Table]

# `bench` names them in this order.
QUERIES = [
    """select sym, count(*) as n, sum(qty) as volume, avg(price) as mean
    from trades where price > 500 group by sym order by sym""",
    """select exch, count(*) as n, sum(price * qty) as turnover
    from trades where sym in ('AAAA', 'AAJK', 'ABAZ') and qty >= 100 group by exch order by exch""",
    """select date_trunc('minute', ts) as began, min(price) as low, max(price) as high,
    sum(qty) as volume from trades where exch = 'XNYS' group by 1 order by 1""",
]


def over_parquet(file: Path) -> Engine:
    connection = duckdb.connect()
    connection.execute("set parquet_metadata_cache = true")
    connection.read_parquet(str(file)).create_view(pool.TABLE)
    return lambda query: connection.sql(query).to_arrow_table()


def timed(engine: Engine, query: str) -> tuple[float, pa.Table]:
    """The second run counts, when caches are warm."""
    engine(query)
    began = time.perf_counter()
    answer = engine(query)
    return time.perf_counter() - began, answer


def is_same(ours: pa.Table, theirs: pa.Table) -> bool:
    """Sums of floats may differ by the order in which they were added."""
    if ours.num_rows != theirs.num_rows or ours.num_rows == 0:
        return False
    return all(
        math.isclose(a, b, rel_tol=1e-9) if isinstance(a, float) else a == b
        for left, right in zip(ours.cast(theirs.schema).columns, theirs.columns, strict=True)
        for a, b in zip(left.to_pylist(), right.to_pylist(), strict=True)
    )


def main(address: str, folder: Path) -> None:
    peers = [over_parquet(file) for file in folder.glob("*.parquet")]
    with tt.connect(address) as client:
        totals = client.sql("select count(*), sum(qty) from trades")
        print(*(column[0].as_py() for column in totals.columns))
        for query in QUERIES:
            seconds, answer = timed(client.sql, query)
            theirs = [timed(peer, query) for peer in peers]
            if not all(is_same(answer, other) for _, other in theirs):
                sys.exit(f"the answers differ for: {query}")
            print(seconds, min(other for other, _ in theirs))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
