"""Patterns, messages, pools and CONTROL."""

import datetime as dt
import queue

import pandas as pd
import pyarrow as pa
import pytest
from helpers import eventually, numbers, run_python

import tabletide as tt


def heard(subscription):
    d = subscription.poll(30)
    return d.subject, d.data.to_pydict()


def until_end(client, *subscriptions):
    """The values of `n` that each has been sent."""
    client.send("jobs", {"n": [-1]})
    return [list(iter(lambda s=s: heard(s)[1]["n"][0], -1)) for s in subscriptions]


def test_a_pattern_follows_tables_and_messages_each_with_its_own_columns(client):
    numbers(client, 2, "md/old")
    with client.subscribe(["md/...", "/md/*"]) as s:
        assert (s.schema, s.start_offset, s.scanned) == (None, None, None)
        client.publish("md/old", {"n": [2]})
        assert s.poll(30).offsets == range(2, 3)
        client.create_table("md/new", "sym symbol")
        client.publish("md/new", {"sym": ["A"]})
        assert heard(s) == ("/md/new", {"sym": ["A"]})
        assert client.send("md/news/today", {"text": ["hello"]}) == 1
        d = s.poll(30)
        assert (d.offsets, d.kind, d.attempt, d.subjects) == (None, "append", 1, None)
        assert repr(d) == "<Delivery of /md/news/today: 1 row, append>"
        assert client.send("other", {"n": [1]}) == 0
        with pytest.raises(tt.InvalidError):
            s.set_processed(1)


def test_patterns_change_while_a_handler_runs(client):
    subjects = queue.Queue()
    with client.subscribe([], handler=lambda d: subjects.put(d.subject)) as s:
        s.add(["b", "a/*"])
        with pytest.raises(tt.InvalidError, match="empty component"):
            s.add(["c", "d//e"])
        assert s.patterns == ["/a/*", "/b"]
        s.remove("b")
        assert [client.send(name, {"n": [1]}) for name in ("b", "c", "a/x")] == [0, 0, 1]
        assert subjects.get(timeout=30) == "/a/x"
        [listed] = client.status()["by_pattern"]
        assert listed["patterns"] == [{"pattern": "/a/*", "load_balancing": True}]
    numbers(client)
    with client.subscribe("t") as s, pytest.raises(tt.InvalidError, match="a list"):
        s.add("u")


def test_a_message_keeps_its_values(client):
    when = dt.datetime(2027, 1, 4, 9, 30, 0, 1, dt.UTC)
    data = {"i": [2**62, None], "f": [1, 0.5], "t": [when, None], "l": [[1], []], "no": [None] * 2}
    with client.subscribe("m") as s:
        for given in (data, pa.table(data)):
            client.send("m", given)
            assert heard(s) == ("/m", data)
        client.send("m", pd.DataFrame({"sym": ["A"]}))
        assert heard(s) == ("/m", {"sym": ["A"]})
        for given in ({"sym": ["A"], "n": [1]}, pa.table({"sym": ["A"], "n": [1]})):
            client.send("m", given, columns="n int8, sym symbol")
            assert s.poll(30).data.schema.types == [pa.int8(), pa.dictionary(pa.int32(), pa.utf8())]
    naive = when.replace(tzinfo=None)
    for values in ([2**53 + 1, 0.5], [1, "2"], [when, naive], [object()], [{}], []):
        with pytest.raises(tt.Error):
            client.send("m", {"v": values})
    numbers(client)
    with pytest.raises(tt.Error, match="publish"):
        client.send("t", {"n": [1]})


def test_the_sender_chooses_how_a_pool_shares(server, client):
    with (
        tt.connect(server.address, name="b") as second,
        tt.connect(server.address, name="a") as first,
    ):
        b, a = second.subscribe("jobs"), first.subscribe("jobs")
        audit = client.subscribe("jobs", load_balancing=False)
        assert [client.send("jobs", {"n": [n]}, "round_robin") for n in range(4)] == [2] * 4
        assert sorted(until_end(client, a, b, audit)) == [[0, 1, 2, 3], [0, 2], [1, 3]]
        client.send("jobs", {"n": [4]}, "sorted")
        assert heard(a)[1] == {"n": [4]}
        a.close()
        d = b.poll(30)
        assert (d.data["n"].to_pylist(), d.attempt) == ([4], 2)
    with pytest.raises(tt.InvalidError, match="round_robin"):
        client.send("jobs", {"n": [1]}, "fairly")


def test_a_sender_pipelines_rows_in_order(client):
    with client.subscribe("s/*", gather_messages=True) as s, client.sender("n int32") as sender:
        for n in range(20_000):
            sender.send_row(f"s/{n % 3}", n)
        sender.send("s/2", {"n": [20_000]})
        assert sender.flush() == tt.Sent(20_001, 20_001)
        got = []
        while len(got) < 20_001:
            d = s.poll(30)
            got += zip(d.subjects.to_pylist(), d.data["n"].to_pylist(), strict=True)
        assert got == [(f"/s/{n % 3}", n) for n in range(20_001)]


def test_a_sender_outlives_its_refusals(client):
    a, b = client.subscribe("jobs"), client.subscribe("jobs")
    with client.sender({"n": "int8"}, balance="round_robin") as sender:
        for kind, arguments, keywords in [
            (tt.BadValueError, ("jobs", 300), {}),
            (tt.SchemaError, ("jobs", 1, 2), {}),
            (tt.InvalidError, ("a//b", 1), {}),
            (tt.InvalidError, ("jobs", 1), {"balance": "fairly"}),
            (TypeError, ("jobs",), {"n": 1}),
            (TypeError, (1, 1), {}),
            (TypeError, (), {}),
        ]:
            with pytest.raises(kind):
                sender.send_row(*arguments, **keywords)
        sender.send_row("jobs", 1)
        sender.send_row("jobs", 2, balance="round_robin")
    assert sorted(until_end(client, a, b)) == [[1], [2]]
    with pytest.raises(tt.ClosedError):
        sender.send_row("jobs", 1)
    with pytest.raises(tt.InvalidError, match="columns"):
        client.sender().send_row("jobs", 1)


def test_a_sender_is_flushed_at_exit(server, client):
    with client.subscribe("jobs") as s:
        code = "s = c.sender('n int64')\nfor n in range(999): s.send_row('jobs', n)"
        assert run_python(server, code).stderr == ""
        assert until_end(client, s) == [list(range(999))]


def test_control_runs_only_the_commands_that_are_enabled(client, caplog):
    with client.subscribe("inbox", handler=print) as s:
        assert client.control("inbox", "subscribe /x") == 1
        eventually(lambda: "not in enable_control_msgs" in caplog.text)
        client.enable_commands(["subscribe"])
        client.control("inbox", "unsubscribe inbox")
        client.control("inbox", "subscribe /y")
        eventually(lambda: s.patterns == ["/inbox", "/y"])
    with pytest.raises(tt.InvalidError):
        client.enable_commands("quit")


def test_messages_lost_with_the_connection_are_a_gap_without_offsets(server, client):
    with client.subscribe("m") as s:
        server.kill()
        server.start()
        with pytest.raises(tt.GapError) as gap:
            s.poll(30)
        assert gap.value.offsets is None
        assert client.send("m", {"n": [1]}) == 1
        assert heard(s) == ("/m", {"n": [1]})


def test_a_view_gives_a_snapshot_and_then_changes(client):
    client.create_table("t", "k symbol, n int64", storage="blink")
    made = client.sql("create view v as select k, sum(n) as n from t group by k")
    assert made.shape == (0, 0)
    assert [(t["storage"], t["shape"]) for t in client.tables()] == [
        ("blink", "blink"),
        ("view", "changing"),
    ]
    assert client.describe("v")["view"]["key"] == ["k"]
    with client.subscribe("v", conflate=True) as s:
        marks = [d := s.poll(30)]
        while not d.ends_cycle:
            marks.append(d := s.poll(30))
        assert marks[0].starts_again and {(d.kind, len(d)) for d in marks} == {("snapshot", 0)}
        assert repr(d) == "<Delivery of /v: 0 rows, snapshot>"
        client.publish("t", {"k": ["A", "A"], "n": [1, 2]})
        d = s.poll(30)
        assert (d.kind, d.offsets, d.data["n"].to_pylist()) == ("upsert", None, [3])
    client.sql("drop view v")
    assert len(client.tables()) == 1


@pytest.mark.parametrize("handled", [True, False])
def test_an_exception_counts_as_a_failed_attempt(client, handled):
    client.create_table("t", {"n": "int64"})
    client.publish("t", {"n": [7]})
    dead, group = client.subscribe("/_dead/..."), {"group": "g", "offset": 0, "max_attempts": 2}
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            if handled:
                client.subscribe("t", handler=lambda _: 1 / 0, **group).wait(30)
            with client.subscribe("t", **group) as s:
                print(len(s.poll(30)) / 0)
    with client.subscribe("t", **group):
        assert heard(dead) == ("/_dead/g/t", {"_offset": [0], "n": [7]})
