"""Views on a server, against their own SELECT as a query, and tables that are shared with it."""

import random

import pytest
from helpers import eventually

import tabletide as tt
from tabletide import UpdateGraph, new_table
from tabletide.stream import blink_to_append_only
from tabletide.stream.table_publisher import table_publisher

COLUMNS = "n int64, ts timestamp(s), sym symbol, price float64, qty int32"
VIEWS = {
    "large": "select n, sym, price * qty as value from trades where qty > 4",
    "totals": "select sym, count(*) as n, sum(qty) as qty, avg(qty) as mean, min(price) as low "
    "from trades group by sym",
    "latest": "select distinct on (sym) * from quotes order by sym, n desc",
    "bars": "select date_bin(interval '1 minute', ts) as bar, sym, max(price) as high, "
    "first_value(price order by ts, n) as open, last_value(price order by ts, n) as close, "
    "sum(price * qty) / sum(qty) as vwap from trades group by bar, sym",
    "marked": "select t.n, q.ts from trades t asof join quotes q "
    "match_condition (t.ts >= q.ts) on t.sym = q.sym",
    "looked_up": "select l.n, r.price from large l left join latest r on l.sym = r.sym",
    "odd": "select sym, qty from totals where n % 2 = 1",
    "overall": "select count(*) as symbols, max(qty) as most from totals",
}


def ordered(table):
    return sorted((tuple(row.values()) for row in table.to_pylist()), key=repr)


def publish(client, rng, tables, cycle):
    """Fifty rows with nulls, whose times are a little out of order."""
    for names in tables:
        n = range(50 * cycle, 50 * cycle + 50)
        data = {
            "n": list(n),
            "ts": [
                f"2027-01-04T10:{(i // 20 + rng.randrange(2)):02}:{rng.randrange(60):02}" for i in n
            ],
            "sym": [rng.choice(["A", "B", "C", None]) for _ in n],
            "price": [rng.choice([None, *range(9)]) for _ in n],
            "qty": [rng.randrange(1, 9) for _ in n],
        }
        for name in names:
            client.publish(name, data)


def test_views_equal_their_queries_through_kills_and_trims(server, client):
    # Each table has a twin that is never trimmed, over which the views are run as queries.
    rng, tables = random.Random(1), [("trades", "all_trades"), ("quotes", "all_quotes")]
    for name in sum(tables, ()):
        client.create_table(name, COLUMNS)
    publish(client, rng, tables, 0)
    for name, select in VIEWS.items():
        client.sql(f"create view {name} as {select}")
    queries = [("trades", "select * from all_trades"), ("quotes", "select * from all_quotes")]
    everything = ", ".join(f"{name} as ({select})" for name, select in [*queries, *VIEWS.items()])
    for cycle in range(1, 7):
        publish(client, rng, tables, cycle)
        if cycle % 3 == 0:
            for name, _ in tables:
                client.trim(name, 50 * cycle)
        if cycle > 1:
            server.kill()
            server.start()
        # A view that only filters has no rows but its source's.
        for name in VIEWS.keys() - ({"large"} if cycle >= 3 else set()):
            wanted = ordered(client.sql(f"with {everything} select * from {name}"))
            assert wanted or name == "odd"
            assert ordered(client.sql(f"select * from {name}")) == wanted, (name, cycle)
    assert client.describe("trades")["earliest_offset"] == 300


@pytest.fixture
def sums(client):
    client.create_table("t", "k symbol, v int64")
    client.sql("create view sums as select k, sum(v) as v from t group by k having sum(v) <> 0")
    client.publish("t", {"k": ["a", "b"], "v": [1, 2]})
    client.sql("select * from sums")
    return client


def test_a_subscriber_gets_a_snapshot_and_then_changes(sums):
    with sums.subscribe("sums") as subscription:
        first = subscription.poll(30)
        assert (first.kind, first.starts_again, first.ends_cycle) == ("snapshot", True, True)
        assert ordered(first.data) == [("a", 1), ("b", 2)] and first.offsets is None
        sums.publish("t", {"k": ["a", "b"], "v": [-1, 5]})
        gone, changed = subscription.poll(30), subscription.poll(30)
        assert (gone.kind, changed.kind, changed.ends_cycle) == ("remove", "upsert", True)
        assert gone.ids + changed.ids == first.ids and ordered(changed.data) == [("b", 7)]


def test_conflation_gives_the_latest_value(sums):
    with sums.subscribe("sums", conflate=True) as subscription:
        subscription.poll(30)
        for _ in range(50):
            sums.publish("t", {"k": ["a"], "v": [1]})
            sums.sql("select * from sums")
        seen = []
        while seen[-1:] != [51]:
            seen += subscription.poll(30).data["v"].to_pylist()
        assert len(seen) <= 3


def test_a_view_that_overflows_fails_with_the_reason(sums):
    local = sums.table("sums").where("v > 0")
    sums.publish("t", {"k": ["a"], "v": [2**63 - 1]})
    with pytest.raises(tt.FailedError, match="overflow"):
        sums.sql("select * from sums")
    eventually(lambda: local.is_failed)
    assert "overflow" in local.failure


def test_a_servers_tables_as_sources(server, sums):
    graph = UpdateGraph()
    with graph, graph.hold():
        rows, view = sums.table("t"), sums.table("sums")
        newer, none = sums.table("t", offset=1), sums.table("t", where="v > 100")
        count = sums.table("t", blink=True).count_by("n")
    assert (rows.size, view.size, newer.size, none.size) == (2, 2, 1, 0)
    most = view.max_by()
    for key, value in [("b", -2), ("c", -3)]:
        sums.publish("t", {"k": [key], "v": [value]})
        server.kill()
        server.start()
    sums.publish("t", {"k": ["a"], "v": [4]})
    eventually(lambda: ordered(view.to_arrow()) == [("a", 5), ("c", -3)])
    eventually(lambda: rows.to_arrow()["v"].to_pylist() == [1, 2, -2, -3, 4])
    eventually(lambda: ordered(count.to_arrow()) == [(5,)])
    assert ordered(most.to_arrow()) == [("c", 5)]


def test_a_released_source_unsubscribes(sums):
    table = sums.table("t")
    assert len(sums.status()["subscriptions"]) == 1
    del table
    eventually(lambda: not sums.status()["subscriptions"])


def test_shared_tables_of_every_shape(server, client):
    graph = UpdateGraph(manual=True)
    blink, publisher = table_publisher("t", "k symbol, v int32", update_graph=graph)
    tables = {
        "log": blink_to_append_only(blink),
        "top": blink.sum_by("k").sort_descending("v").head(1),
        "fixed": new_table({"x": [1]}),
        "now": blink,
    }
    publisher.add({"k": ["a"], "v": [1]})
    graph.step()
    shares = [client.share(table, name) for name, table in tables.items()]
    with tt.connect(server.address) as other:
        copies = {name: other.table(name) for name in tables}
        counted = copies["now"].count_by("n")
        publisher.add({"k": ["b", "a"], "v": [5, 2]})
        graph.step()
        for share, name in zip(shares, ["log", "top", "fixed"], strict=False):
            share.flush()
            wanted = ordered(tables[name].to_arrow())
            assert ordered(other.sql(f'select * from "{name}"')) == wanted
            eventually(lambda: ordered(copies[name].to_arrow()) == wanted)  # noqa: B023
        eventually(lambda: ordered(counted.to_arrow()) == [(2,)])

        tables["log"].close()
        publisher.publish_failure(RuntimeError("the feed broke"))
        graph.step()
        eventually(lambda: counted.is_failed and copies["top"].is_failed)
        assert "the feed broke" in counted.failure and not copies["log"].is_failed
        client.close()
        eventually(lambda: other.tables() == [])


def test_a_large_cycle_is_shared_whole(client):
    graph = UpdateGraph(manual=True)
    table, publisher = table_publisher("t", "k symbol, v int64", update_graph=graph)
    share = client.share(table, "t")
    for rows in (100_000, 70_000):
        for first in range(0, rows, 1000):
            publisher.add({"k": [f"k{first}"] * 1000, "v": range(first, first + 1000)})
        graph.step()
        share.flush()
        found = client.sql("select count(*), count(distinct k), sum(v) from t")
        assert ordered(found) == [(rows, rows // 1000, sum(range(rows)))]


def test_losing_the_server_ends_a_share_and_nothing_else(server, client, caplog):
    graph = UpdateGraph(manual=True)
    table, publisher = table_publisher("t", "v int32", update_graph=graph)
    client.share(table, "t")
    server.kill()

    def is_reported():
        publisher.add({"v": [1]})
        graph.step()
        return "t is no longer shared" in caplog.text

    eventually(is_reported)
    assert table.size == 1 and not table.is_failed


def test_views_of_an_embedded_blink_table():
    with tt.open() as client:
        client.create_table("t", "k symbol, v int32", storage="blink")
        client.sql("create view s as select k, sum(v), last_value(v) from t group by k")
        for value in range(100):
            client.publish("t", {"k": ["a"], "v": [value]})
        assert ordered(client.sql("select * from s")) == [("a", 4950, 99)]
