"""The pipelined writer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import eventually, numbers, paused, rows

import tabletide as tt


def test_rows_and_batches_keep_their_order(client):
    numbers(client)
    with client.writer("t", buffer_bytes=4096) as writer:
        for n in range(0, 30_000, 1000):
            for row in range(n, n + 990):
                writer.write_row(row)
            writer.write({"n": np.arange(n + 990, n + 1000)})
        assert writer.flush() == writer.written == tt.Written(30_000, 0, range(30_000))
    assert rows(client, "t") == {"n": list(range(30_000))}
    with pytest.raises(tt.ClosedError):
        writer.write_row(1)


def test_a_lone_row_needs_no_flush(client):
    numbers(client)
    subscription, writer = client.subscribe("t"), client.writer("t")
    for n in range(3):
        writer.write_row(n)
        assert subscription.poll(10).data["n"].to_pylist() == [n]


def test_wide_rows_and_rows_larger_than_the_socket(client):
    client.create_table("t", {f"c{n}": "string" for n in range(70)})
    large = ["x" * (12 << 20), *"y" * 69]
    with client.writer("t") as writer:
        writer.write_row(*large)
        writer.write_row(*"z" * 70)
    stored = rows(client, "t")
    assert (stored["c0"], stored["c69"]) == ([large[0], "z"], ["y", "z"])


def test_a_refused_row_leaves_no_trace(client):
    client.create_table("t", "sym symbol, n int8")
    with client.writer("t") as writer:
        writer.write_row("a", 1)
        for row in [("b", 999), ("b",), (), ("b", 1, 2)]:
            with pytest.raises((tt.BadValueError, tt.SchemaError)):
                writer.write_row(*row)
        with pytest.raises(TypeError, match="order of the columns"):
            writer.write_row(sym="b", n=1)
        writer.write_row("c", 2, position=None)
    assert rows(client, "t") == {"sym": ["a", "c"], "n": [1, 2]}


@pytest.mark.parametrize("position", [0, -(2**70), "line 5", "", b"\xff", b"\0pyi1"])
def test_a_position_comes_back_as_it_was_after_a_crash(server, client, position):
    numbers(client)
    with client.writer("t", name="feed") as writer:
        assert writer.position is None
        writer.write({"n": [1]}, position="earlier")
        writer.write_row(2, position=position)
    server.kill()
    server.start()
    assert client.writer("t", name="feed").position == position


def test_rows_are_stored_once_across_a_crash(server, client):
    numbers(client)
    with client.writer("t") as writer:
        for n in range(20_000):
            writer.write_row(n)
            if n == 10_000:
                server.kill()
            if n == 15_000:
                server.start()
    assert rows(client, "t") == {"n": list(range(20_000))}


def test_a_writer_that_gives_up_hands_back_its_rows(server):
    client = tt.connect(server.address, publish_timeout=0.3)
    numbers(client)
    writer = client.writer("t")
    with paused(server), pytest.raises(tt.UnavailableError) as raised, writer:
        writer.write({"n": [4, 5]})
    assert (raised.value.outcome, raised.value.rows) == ("unknown", range(2))
    assert [batch.to_pydict() for batch in writer.unacknowledged()] == [{"n": [4, 5]}]


def test_threads_share_a_writer(client):
    client.create_table("t", "who symbol, n int64")

    def write_rows():
        for n in range(20_000):
            writer.write_row("rows", n)

    def write_frames():
        for n in range(200):
            writer.write(pd.DataFrame({"who": pd.Categorical(["frames"]), "n": np.array([n])}))

    with client.writer("t") as writer, ThreadPoolExecutor() as pool:
        for done in [pool.submit(write_rows), pool.submit(write_frames)]:
            done.result()
    assert rows(client, "t", where="who = 'rows'")["n"] == list(range(20_000))
    assert rows(client, "t", where="who = 'frames'")["n"] == list(range(200))


def test_a_write_that_waits_lets_other_threads_run(server, client):
    numbers(client)
    writer, written = client.writer("t", buffer_bytes=1), []

    def write():
        for n in range(3):
            writer.write_row(n)
            written.append(n)

    with ThreadPoolExecutor() as pool, paused(server):
        done = pool.submit(write)
        eventually(lambda: written)
        with pytest.raises(TimeoutError):
            done.result(0.2)
    done.result()
    assert writer.flush().rows == 3
