"""Clients, tables, errors and the command."""

import datetime as dt
import doctest
import json
import pickle
import signal
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import numbers, rows

import tabletide as tt

COMMAND = [sys.executable, "-m", "tabletide"]


def test_the_package_example_works():
    assert doctest.testmod(tt) == (0, 2)


@pytest.mark.parametrize(
    "columns",
    [
        {"sym": "symbol", "price": pa.float64()},
        "sym symbol, price float64",
        pa.schema([("sym", pa.dictionary(pa.int8(), pa.string())), ("price", pa.float64())]),
    ],
)
def test_columns_can_be_given_three_ways(client, columns):
    made = client.create_table("t", columns)
    assert [column["type"] for column in made["columns"]] == ["symbol", "float64"]
    assert client.schema("t").types == [pa.dictionary(pa.int32(), pa.string()), pa.float64()]


def test_a_table_is_made_changed_and_dropped(client):
    settings = {
        "storage": "memory",
        "filter_column": "id",
        "time_column": "ts",
        "retain_rows": 5,
        "retain_bytes": 9000,
    }
    columns = {"id": "int64", "ts": "timestamp"}
    made = client.create_table("t", columns, dedupe_on="id", retain_for=dt.timedelta(1), **settings)
    assert made.items() >= (settings | {"dedupe_on": ["id"], "retain_seconds": 86400}).items()
    with pytest.raises(tt.TableExistsError):
        client.create_table("t", columns)
    client.create_table("t", columns, dedupe_on=["id"], retain_for="1d", exist_ok=True, **settings)

    assert client.publish("t", {"id": [1, 1, 2], "ts": [0, 0, 0]}) == tt.Ack(range(2), 1)
    client.add_column("t", "venue", "symbol")
    assert client.publish_row("t", 3, 0, "X").offsets == range(2, 3)
    assert client.trim("t", before=1)["earliest_offset"] == 1
    assert rows(client, "t")["venue"] == [None, "X"]
    assert client.tables() == [client.describe("t")]
    client.drop_table("t")
    assert not any(client.status().values())


def test_errors_carry_their_details(client):
    with pytest.raises(tt.NoSuchTableError, match="nowhere") as raised:
        client.publish("nowhere", {"n": [1]})
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.code, error.outcome) == ("no_such_table", "not_written")
    numbers(client, 5)
    client.trim("t", 3)
    with pytest.raises(tt.OffsetTrimmedError) as raised:
        client.subscribe("t", offset=0)
    assert raised.value.offsets == range(3, 5)
    with pytest.raises(tt.Error) as raised:
        client.unsubscribe("t")
    assert raised.value.code == "no_such_subscription"
    for mistake in [({"n": "int65"},), ({"n": int},), (["n"],), ("n int64", "tape")]:
        with pytest.raises(tt.InvalidError):
            client.create_table("u", *mistake)


def test_the_first_address_that_answers_is_used_and_projects_are_apart(server, client):
    with tt.open() as stopped:
        gone = stopped.serve("127.0.0.1:0")
    with pytest.raises(tt.UnavailableError, match=gone):
        tt.connect(gone, connect_timeout=0)
    other = tt.connect([gone, server.address], project="other")
    numbers(other)
    assert (len(other.tables()), client.tables()) == (1, [])


def test_an_embedded_server_keeps_its_folder(tmp_path):
    with tt.open(tmp_path) as local:
        numbers(local)
        writer = local.writer("t")
        writer.write_row(7)
        with pytest.raises(tt.Error, match="folder_in_use"):
            tt.open(tmp_path)
    with pytest.raises(tt.ClosedError):
        local.tables()
    with tt.open(tmp_path) as local:
        assert rows(tt.connect(local.serve("127.0.0.1:0")), "t") == {"n": [7]}


def test_without_a_folder_nothing_is_durable():
    local = tt.open()
    with pytest.raises(tt.Error):
        numbers(local, storage="durable")
    numbers(local, 2)
    subscription = local.subscribe("t", offset=0)
    del local
    assert subscription.poll(10).offsets == range(2)


def test_archive_writes_parquet_and_trims(client, tmp_path):
    numbers(client, 3)
    done = client.archive("t", tmp_path / "archive", trim=True)
    assert done.offsets == range(3)
    assert pq.read_table(done.files[0]).to_pydict() == {"_offset": [0, 1, 2], "n": [0, 1, 2]}
    assert rows(client, "t") == {"n": []}


def test_things_show_what_they_are(server, client):
    numbers(client, 2)
    subscription = client.subscribe("t", "audit", 0)
    assert repr(client) == f"<Client of project default at {server.address}>"
    assert repr(client.writer("t", "feed")) == "<Writer 'feed' to t>"
    assert repr(subscription) == f"<Subscription {server.address}:node1/t/audit from offset 0>"
    assert repr(subscription.poll(10)) == "<Delivery of /t: 2 rows, 0 to 1>"


def test_the_package_carries_the_command(tmp_path):
    serve = [*COMMAND, "serve", "--data", tmp_path, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            client = tt.connect(address)
            numbers(client, 2)
            command = [*COMMAND, "--server", address]
            listed = subprocess.check_output([*command, "status", "--format", "json"])
            assert json.loads(listed) == client.status()
            assert subprocess.run([*command, "drop", "nothing"]).returncode == 1
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0
