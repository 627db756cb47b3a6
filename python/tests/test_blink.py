"""The table publisher, cycles, failure and release."""

import datetime as dt
import logging
import queue
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import eventually, run_python

import tabletide as tt
from tabletide import UpdateGraph, dtypes, new_table
from tabletide.column import datetime_col, float_col, int_col, long_col, string_col
from tabletide.stream import blink_to_append_only
from tabletide.stream.table_publisher import table_publisher

KV = {"K": dtypes.string, "V": dtypes.int32}
ROW = {"K": ["a"], "V": [1]}


@pytest.fixture
def graph():
    with UpdateGraph(manual=True) as manual:
        yield manual


def values(table):
    return [tuple(row.values()) for row in table.to_arrow().to_pylist()]


def events(table, **options):
    seen = []
    table.listen(
        lambda u: seen.append((len(u.added), len(u.removed), len(u.modified))),
        lambda error: seen.append(str(error)),
        **options,
    )
    return seen


def test_rows_last_one_cycle(graph):
    table, publisher = table_publisher(
        "people", {"Name": dtypes.string, "Age": dtypes.int32, "Height": dtypes.float32}
    )
    people = new_table(
        [
            string_col("Name", ["A", "B", "C"]),
            int_col("Age", [1, 2, 3]),
            float_col("Height", [1.1, 2, 3]),
        ]
    )
    seen = events(table)
    for adds in [2, 1, 0, 0]:
        for _ in range(adds):
            publisher.add(people)
        graph.step()
        assert table.size == 3 * adds
    assert seen == [(6, 0, 0), (3, 6, 0), (0, 3, 0)]
    assert table.is_blink and table.schema.types == [pa.string(), pa.int32(), pa.float32()]
    assert publisher.is_alive and publisher.is_alive() is True


@pytest.mark.parametrize(
    "make",
    [dict, pa.table, pa.record_batch, pd.DataFrame, pl.DataFrame, new_table],
    ids=lambda make: make.__name__,
)
@pytest.mark.parametrize("key", [dtypes.string, dtypes.symbol])
def test_columns_go_by_name(graph, make, key):
    table, publisher = table_publisher("t", {"K": key, "V": dtypes.int32}, chunk_size=2)
    seen = events(table)
    for data, error in [
        ({"K": ["a"]}, tt.SchemaError),
        ({"K": ["a"], "v": [1]}, tt.SchemaError),
        ({"K": ["a", "b"], "V": [1, 2**40]}, tt.BadValueError),
        ({"K": ["a"], "V": [1.5]}, tt.BadValueError),
    ]:
        with pytest.raises(error, match='"V"'):
            publisher.add(make(data))
    publisher.add(make({"K": [], "V": []}))
    graph.step()
    publisher.add(make({"X": [0.5] * 3, "V": [1, 2, -(2**31)], "K": ["a", None, ""]}))
    graph.step()
    assert values(table) == [("a", 1), (None, 2), ("", -(2**31))]
    assert seen == [(3, 0, 0)]


def test_an_add_is_a_snapshot(graph):
    table, publisher = table_publisher("t", {"V": dtypes.int64})
    live, feed = table_publisher("live", {"V": dtypes.int64})
    array = np.array([1, 2])
    fixed = new_table([long_col("V", array)])
    publisher.add({"V": array})
    array[:] = 0
    log = blink_to_append_only(table)
    for value in [3, 4]:
        feed.add({"V": [value]})
        graph.step()
        publisher.add(live)
    publisher.add(fixed)
    graph.step()
    assert log.to_arrow()["V"].to_pylist() == [1, 2, 3, 4, 1, 2]


def test_odd_parameters(graph):
    with pytest.raises(tt.InvalidError, match="chunk_size"):
        table_publisher("t", KV, chunk_size=0)
    with pytest.raises(tt.InvalidError, match="not a type"):
        table_publisher("t", {"V": int})
    table, publisher = table_publisher("t", {"unit price": dtypes.double, "At": dtypes.Instant})
    now = dt.datetime.now(dt.UTC)
    publisher.add({"unit price": [2], "At": [now]})
    graph.step()
    assert values(table.view(['"half price" = "unit price" / 2', "At"])) == [(1, now)]
    assert values(new_table([datetime_col("At", [now, None])])) == [(now,), (None,)]


def test_the_innermost_graph_is_the_default(graph):
    other = UpdateGraph(manual=True)
    with other:
        assert table_publisher("t", KV)[0].update_graph is other
        assert table_publisher("t", KV, update_graph=graph)[0].update_graph is graph
    assert table_publisher("t", KV)[0].last_by().update_graph is graph


def test_a_flush_adds_to_its_own_cycle_and_can_fail_it(graph, caplog):
    calls = []

    def flush(given):
        calls.append(given)
        given.add({"K": ["f"], "V": [10 // (3 - len(calls))]})

    table, publisher = table_publisher("t", KV, flush, lambda: calls.append("shutdown"))
    log = blink_to_append_only(table)
    for _ in range(3):
        publisher.add(ROW)
        graph.step()
    graph.step()
    assert calls == [publisher] * 3 + ["shutdown"]
    assert values(log) == [("a", 1), ("f", 5), ("a", 1), ("f", 10), ("a", 1)]
    assert log.is_failed and "ZeroDivisionError" in log.failure and "Traceback" in caplog.text


def test_a_failure_reaches_all_downstream_once(graph):
    shutdowns = []
    table, publisher = table_publisher("t", KV, on_shutdown_callback=lambda: shutdowns.append(1))
    sums = table.sum_by("K")
    seen = events(sums)
    publisher.add(ROW)
    publisher.publish_failure(RuntimeError("boom"))
    publisher.publish_failure(RuntimeError("again"))
    assert not publisher.is_alive and not publisher.is_alive()
    with pytest.raises(tt.ClosedError, match="boom"):
        publisher.add(ROW)
    graph.step()
    graph.step()
    assert seen == [(1, 0, 0), "boom [failed]"]
    with pytest.raises(tt.Error, match="boom"):
        sums.tail(1)
    assert "failed: boom" in repr(sums)
    publisher.close()
    assert shutdowns == [1]


def test_a_listener_that_raises_ends_alone(graph, caplog):
    table, publisher = table_publisher("t", KV)
    errors, problem = [], KeyError("mine")

    def fail(update):
        raise problem

    listener = table.listen(fail, errors.append)
    table.listen(fail)
    seen = events(table)
    for _ in range(2):
        publisher.add(ROW)
        graph.step()
    assert (errors, listener.is_listening) == ([problem], False)
    assert [record.levelno for record in caplog.records] == [logging.ERROR]
    assert seen == [(1, 0, 0), (1, 1, 0)] and not table.is_failed


def test_ctrl_c_in_a_listener_comes_out_of_step(graph):
    table, publisher = table_publisher("t", KV)

    def interrupt(update):
        raise KeyboardInterrupt

    table.listen(interrupt, lambda error: None)
    publisher.add(ROW)
    with pytest.raises(KeyboardInterrupt):
        graph.step()
    graph.step()


def test_a_late_listener(graph):
    table, publisher = table_publisher("t", KV)
    publisher.add(ROW)
    graph.step()
    plain, replayed = events(table), []
    table.listen(replayed.append, replay=True)
    graph.step()
    assert plain == [(0, 1, 0)]
    assert [(u.is_replay, u.added.to_pydict()["V"]) for u in replayed] == [(True, [1]), (False, [])]
    assert replayed[1].removed.to_pydict() == ROW


def test_a_table_is_released_with_its_last_holder(graph):
    shutdowns = []
    table, publisher = table_publisher("t", KV, print, lambda: shutdowns.append(1))
    sums = table.sum_by("K")
    listener = sums.listen(print)
    table.close()
    del sums
    assert publisher.is_alive and repr(table) == "A closed table"
    listener.stop()
    assert not publisher.is_alive and shutdowns == [1]
    with pytest.raises(tt.ClosedError, match="released"):
        publisher.add(ROW)


def test_release_while_an_exception_is_raised(graph):
    shutdowns = []
    with pytest.raises(ZeroDivisionError):
        print(table_publisher("t", KV, None, lambda: shutdowns.append(1)), 1 / 0)
    assert shutdowns == [1]


def test_closing_a_publisher_keeps_its_rows(graph):
    table, publisher = table_publisher("t", KV)
    log = blink_to_append_only(table)
    with publisher:
        publisher.add(ROW)
    graph.step()
    assert values(log) == [("a", 1)] and not log.is_failed and not publisher.is_alive


def test_adds_from_threads_wait_for_a_slow_listener():
    graph, sizes = UpdateGraph(pending_bytes=10_000), []
    table, publisher = table_publisher("t", {"V": dtypes.int64}, update_graph=graph)
    table.listen(lambda update: sizes.append(len(update.added)))
    batch = pa.record_batch({"V": range(1000)})
    threads = [
        threading.Thread(target=lambda: [publisher.add(batch) for _ in range(100)])
        for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    graph.step()
    assert sum(sizes) == 300_000 and set(sizes) <= {0, 1000, 2000}


def test_a_hold_keeps_adds_together_and_never_waits():
    graph, sizes = UpdateGraph(pending_bytes=10_000), queue.Queue()
    table, publisher = table_publisher("t", KV, update_graph=graph)
    table.listen(lambda update: sizes.put(len(update.added)))
    added = 0
    with graph.hold(), pytest.raises(tt.LimitError, match="hold"):
        while added < 10_000:
            publisher.add(ROW)
            added += 1
    assert sizes.get(timeout=30) == added > 1


def test_an_idle_graph_still_flushes():
    flushes = []
    table, _ = table_publisher("t", KV, flushes.append, update_graph=UpdateGraph(interval=0.001))
    eventually(lambda: len(flushes) > 3)
    table.close()


def test_a_table_shows_its_rows_as_text(graph):
    table, publisher = table_publisher("t", {"<b>": "string", "At": "timestamp", "X": "float32"})
    cells = ["<script>", "\x1b[2J", *map(str, range(30))]
    publisher.add({"<b>": cells, "At": ["2027-01-04T00:00:00.000000001"] * 32, "X": [0.1] * 32})
    graph.step()
    graph.step()
    text, page = repr(table), table._repr_html_()
    assert table.size == 0 and "32 rows" in text and len(text.splitlines()) == 23
    assert "\\x1b[2J  2027-01-04 00:00:00.000000001  0.1\n" in text and "\x1b" not in text
    assert "<td>&lt;script&gt;</td>" in page and "<b>" not in page


SOURCE = """
import os, signal, threading, time
from tabletide.stream.table_publisher import table_publisher
graph = tt.UpdateGraph(pending_bytes=1)
table, publisher = table_publisher(
    "t", "V int64", None, lambda: print("shutdown"), graph
)
"""


def test_exit_delivers_the_last_rows_and_shuts_down(server):
    code = 'table.listen(lambda u: len(u.added) and print("rows"))\npublisher.add({"V": [1]})'
    done = run_python(server, SOURCE + code)
    assert (done.returncode, done.stdout, done.stderr) == (0, "rows\nshutdown\n", "")


def test_ctrl_c_ends_a_wait_and_a_stuck_listener_does_not_stop_the_exit(server):
    code = """
def stuck(update):
    os.kill(os.getpid(), signal.SIGINT) if ready.wait() else None
    while True:
        time.sleep(0.001)
ready = threading.Event()
table.listen(stuck)
try:
    for n in range(3):
        threading.Timer(0.2, ready.set).start() if n == 2 else None
        publisher.add({"V": [n]})
except KeyboardInterrupt:
    print("interrupted at", n)
"""
    done = run_python(server, SOURCE + code)
    assert (done.returncode, done.stdout, done.stderr) == (0, "interrupted at 2\n", "")


@pytest.mark.parametrize("kind", ["decimal(10,2)", "uuid", "list<int32>", "symbol"])
def test_lists_with_no_rows_add_nothing(kind):
    graph = UpdateGraph(manual=True)
    table, publisher = table_publisher("t", f"k {kind}", update_graph=graph)
    publisher.add({"k": []})
    graph.step()
    assert table.to_arrow().num_rows == 0
