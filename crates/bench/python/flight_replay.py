"""Reads a table with `DoGet`, again and again.

Prints the rows and quantity of one reading, which all must agree on, and the seconds that one took.
"""

import json
import sys
import time

import pool
from pyarrow import flight


def replay(client: flight.FlightClient) -> tuple[int, int]:
    rows = quantity = 0
    for chunk in client.do_get(flight.Ticket(json.dumps({"table": pool.TABLE}))):
        rows += chunk.data.num_rows
        quantity += pool.quantity(chunk.data)
    return rows, quantity


def main(address: str, seconds: float) -> None:
    with flight.connect(f"grpc://{address}") as client:
        warm_up = replay(client)
        readings, began = 0, time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            if replay(client) != warm_up:
                sys.exit("two readings differ")
            readings += 1
    print(*warm_up, elapsed / readings)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
