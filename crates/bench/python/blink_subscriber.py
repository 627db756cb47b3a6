"""The subscriber that `blink.py` starts, which keeps its count of rows in a shared file.

It reads where to subscribe, and prints a line once it has. When its input ends, it prints the
quantity that it got, and the size and time of each delivery.
"""

import importlib
import json
import mmap
import os
import sys
import threading
import time

import pyarrow as pa
import pyarrow.compute as pc


def main(module: str, count_file: int) -> None:
    count = memoryview(mmap.mmap(count_file, 0)).cast("q")
    quantity, arrivals = 0, list[tuple[int, float]]()

    def on_rows(column: pa.Array) -> None:
        nonlocal quantity
        arrivals.append((len(column), time.monotonic()))
        quantity += pc.sum(column).as_py()
        count[0] += len(column)

    def report() -> None:
        try:
            sys.stdin.read()
            print(json.dumps([quantity, arrivals]), flush=True)
        finally:
            os._exit(0)

    access = input()
    threading.Thread(target=report, daemon=True).start()
    importlib.import_module(module).subscribe(access, on_rows, lambda: print(flush=True))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
