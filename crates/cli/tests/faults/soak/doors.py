"""Publishes each line of its input through one door, and answers with a line."""

import http.client
import json
import os
import sys
from typing import Any

Rows = dict[str, list[Any]]
# Shorter than the longest pause, so that some outcomes are unknown.
TIMEOUT = 15


def select(table: str, ids: list[int]) -> str:
    return f"select id from {table} where id >= {ids[0]} and id <= {ids[-1]}"


class Http:
    def __init__(self, address: str) -> None:
        self.connection = http.client.HTTPConnection(address, timeout=TIMEOUT)

    def post(self, path: str, body: str) -> str:
        self.connection.request("POST", path, body)
        response = self.connection.getresponse()
        text = response.read().decode()
        if response.status != 200:
            raise OSError(text)
        return text

    def publish(self, table: str, rows: Rows) -> list[int] | None:
        each = (dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True))
        answer = self.post(f"/api/tables/{table}", "\n".join(map(json.dumps, each)))
        return json.loads(answer)["offsets"]

    def read(self, table: str, ids: list[int], offsets: list[int]) -> list[int]:
        return sorted(map(int, self.post("/api/sql", select(table, ids)).split()[1:]))


class Flight:
    def __init__(self, address: str) -> None:
        self.client = flight.connect(f"grpc://{address}")
        self.options = flight.FlightCallOptions(timeout=TIMEOUT)

    def publish(self, table: str, rows: Rows) -> list[int] | None:
        batch, path = pyarrow.record_batch(rows), flight.FlightDescriptor.for_path(table)
        writer, acks = self.client.do_put(path, batch.schema, self.options)
        with writer:
            writer.write(batch)
            ack = acks.read()
        return json.loads(ack.to_pybytes())["offsets"]

    def read(self, table: str, ids: list[int], offsets: list[int]) -> list[int]:
        ticket = flight.Ticket(json.dumps({"table": table, "offset": offsets[0]}))
        return self.client.do_get(ticket, self.options).read_all()["id"][: len(ids)].to_pylist()


class DolphinDb:
    def __init__(self, address: str) -> None:
        host, port = address.split(":")
        self.session = dolphindb.Session(host, int(port), show_output=False)

    def publish(self, table: str, rows: Rows) -> list[int] | None:
        count = self.session.run(f"tableInsert{{{table}}}", pandas.DataFrame(rows))
        if count != len(rows["id"]):
            sys.exit(f"tableInsert answered {count}")
        return None

    def read(self, table: str, ids: list[int], offsets: None) -> list[int]:
        return sorted(self.session.run(select(table, ids))["id"].tolist())


def serve(door: Any, clients: dict[str, Any], address: str, table: str, rows: Rows) -> Any:
    """A client that has failed is not used again."""
    try:
        client = clients.pop(address, None) or door(address)
        answer = {"offsets": client.publish(table, rows)}
    except Exception as error:
        not_written = any(words in str(error) for words in ("(not written)", '"not_written"'))
        return {"error": str(error), "not_written": not_written}
    # One in four, since a query costs more than a publish.
    if rows["id"][0] // len(rows["id"]) % 4 == 0:
        try:
            answer["read"] = client.read(table, rows["id"], answer["offsets"])
        except Exception:
            return answer
    clients[address] = client
    return answer


# The DolphinDB SDK prints its own remarks.
answers = os.fdopen(os.dup(1), "w")
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
if sys.argv[1] == "flight":
    import pyarrow
    from pyarrow import flight
elif sys.argv[1] == "dolphindb":
    import dolphindb
    import pandas

door = {"http": Http, "flight": Flight, "dolphindb": DolphinDb}[sys.argv[1]]
clients: dict[str, Any] = {}
print("ready", file=answers, flush=True)
for line in sys.stdin:
    print(json.dumps(serve(door, clients, **json.loads(line))), file=answers, flush=True)
