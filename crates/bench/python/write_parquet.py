"""Has DuckDB write the Arrow stream on standard input to a folder, once for each codec."""

import sys
from pathlib import Path

import duckdb
import pyarrow as pa

if __name__ == "__main__":
    snappy, plain = (str(Path(sys.argv[1], f"{name}.parquet")) for name in ["snappy", "plain"])
    duckdb.from_arrow(pa.ipc.open_stream(sys.stdin.buffer)).to_parquet(snappy, compression="snappy")
    duckdb.read_parquet(snappy).to_parquet(plain, compression="uncompressed")
