"""DolphinDB's own Python SDK, as a writer and a subscriber."""

import re

import dolphindb as ddb
import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, Server
from dolphin import TRADES, Relay, add, place, subscribed, subscribers
from helpers import eventually, free_port

EXAMPLES = ROOT / "crates/cli/tests/dolphindb/examples"
CLEAN_UP = """
    subscribers = select * from getStreamingStat().pubTables where tableName=`trades;
    for(subscriber in subscribers){
        ip_port = subscriber.subscriber.split(":");
        stopPublishTable(ip_port[0],int(ip_port[1]),subscriber.tableName,subscriber.actions);
    }
"""


@pytest.fixture
def trades(s):
    s.run(TRADES + "; setStreamTableFilterColumn(trades, `sym)")
    add(s, "ABAC", 0)


def quantities(got):
    return [qty for _, qty in got]


def example(name, **ports):
    return re.sub(
        "8848|8902", lambda port: str(ports[f"at_{port[0]}"]), (EXAMPLES / name).read_text()
    )


def test_the_example_of_publish_table(server, s):
    assert list(s.run(example("publish.dos", at_8848=place(server)[1]))) == ["id", "val"]
    assert s.run("exec count(*) from st where id between 0:99, val < 100") == 100_000
    with pytest.raises(RuntimeError, match="exists"):
        s.run(f'publishTable("localhost", {place(server)[1]}, "st")')
    s.run(f'stopPublishTable("localhost", {place(server)[1]}, "st")')
    assert subscribers(s).empty


def test_the_example_of_unsubscribe_table(s, tmp_path):
    other = Server(tmp_path / "publisher")
    try:
        publisher, port = ddb.Session(*place(other)), place(other)[1]
        publisher.run(example("publisher.dos"))
        assert (
            s.run(example("subscriber.dos", at_8902=port)) == f"localhost:{port}:node1/trades/sub1"
        )
        row = "insert into trades values(2024.01.02, 09:30:00.000, `A, 100, 1.5, `N)"
        publisher.run(row)
        eventually(lambda: s.run("size(trades2)") == 1)
        s.run(example("unsubscribe.dos"))
        assert s.run("getStreamingStat().subWorkers").empty
        publisher.run("dropStreamTable(`trades)")
    finally:
        other.kill()


@pytest.mark.parametrize("methods", [[], ["LZ4"] * 5, ["DELTA"] * 3 + ["LZ4"] * 2])
def test_the_threaded_writer(server, s, methods):
    columns = "`t`n`small`text`sym, [TIMESTAMP, INT, SHORT, STRING, SYMBOL]"
    s.run(f"enableTableShareAndPersistence(streamTable(1:0, {columns}), `ticks)")
    # Steps of every size, and nulls at the start and within, reach each code of the compression.
    random, count = np.random.default_rng(7), 40_000
    steps = random.integers(0, 2 ** random.integers(0, 36, count)) * random.integers(0, 2, count)
    times = steps.cumsum().astype("datetime64[ms]") - np.timedelta64(3 * 10**12, "ms")
    numbers = [None if n % 97 in (0, 1, 3) else n * (-1) ** n for n in range(count)]
    options = {"batchSize": count, "throttle": 60, "compressMethods": methods}
    writer = ddb.MultithreadedTableWriter(*place(server), "admin", "123456", "", "ticks", **options)
    for n in range(count):
        assert writer.insert(times[n], numbers[n], n % 300, f"text {n}", f"S{n % 7}").succeed()
    writer.waitForThreadCompletion()
    assert writer.getStatus().succeed(), writer.getStatus()
    found = s.run("select long(0) as zero, n, small, text, sym from ticks")
    assert [None if np.isnan(n) else n for n in found["n"]] == numbers
    assert (s.run("exec t from ticks") == times).all()
    assert list(found["small"]) == [n % 300 for n in range(count)]
    assert list(found["text"] + found["sym"]) == [f"text {n}S{n % 7}" for n in range(count)]


def test_asynchronous_calls_are_stored_in_order(server, s):
    s.run("enableTableShareAndPersistence(streamTable(1:0, [`n], [LONG]), `counts)")
    hasty = ddb.Session(*place(server), enableASYNC=True)
    for n in range(1000):
        hasty.run("tableInsert{counts}", pd.DataFrame({"n": [2 * n, 2 * n + 1]}))
        if n == 500:
            hasty.run("tableInsert{counts}", pd.DataFrame({"n": ["no number"]}))
    hasty.run("insert into counts values(size(counts))")
    eventually(lambda: s.run("size(counts)") == 2001)
    assert list(s.run("exec n from counts")) == list(range(2001))


def test_a_refused_insert_stores_nothing(s, trades):
    with pytest.raises(RuntimeError, match=r"row 1, column qty: 2.5 .*\(not written\)"):
        s.run("tableInsert{trades}", pd.DataFrame({"sym": ["A", "B"], "qty": [1, 2.5]}))
    assert s.run("tableInsert{trades}", "D", 4) == 1
    assert s.run("size(trades)") == 5


@pytest.mark.parametrize(("offset", "first"), [(0, 0), (3, 3), (4, 4), (-1, 4), (1000, 4)])
def test_subscribing_from_an_offset(server, s, trades, offset, first):
    with subscribed(place(server), offset=offset) as got:
        add(s, "D", 4)
        eventually(lambda: 4 in quantities(got))
    assert quantities(got) == list(range(first, 5))
    eventually(lambda: subscribers(s).empty)


def test_messages_as_a_table(server, s, trades):
    with subscribed(place(server), offset=0, msgAsTable=True, batchSize=4, throttle=0.1) as got:
        eventually(lambda: got)
    assert got[0].to_dict("list") == {"sym": list("ABAC"), "qty": [0, 1, 2, 3]}


FILTERS = [
    np.array(["A", "it's"]),
    'msg -> select * from msg where SYM in ["A", "it\'s"], qty >= 0',
]


@pytest.mark.parametrize("chosen", FILTERS, ids=["values", "lambda"])
@pytest.mark.parametrize("offset", [0, -1])
def test_a_filtered_subscriber_that_reconnects_misses_nothing(server, s, trades, chosen, offset):
    wanted = [0, 2] if offset == 0 else []
    with (
        Relay(server) as relay,
        subscribed(place(relay), offset=offset, resub=True, filter=chosen) as got,
    ):
        for first in [4, 12, 20]:
            eventually(lambda: len(subscribers(s)) == 1)
            # A reply through the relay shows that what was sent before it has passed too.
            ddb.Session(*place(relay)).run("sleep(100)")
            with relay.cut():
                eventually(lambda: subscribers(s).empty)
                add(s, "BAAB", first)
            add(s, "ABCB", first + 4)
            wanted.extend([first + 1, first + 2, first + 4])
        eventually(lambda: len(got) >= len(wanted))
    assert quantities(got) == wanted


def test_a_subscriber_outlasts_a_restart(server, s):
    set_up = "enableTableShareAndPersistence(streamTable(1:0, `sym`qty, [SYMBOL, INT]), `trades)"
    s.run(set_up)
    with subscribed(place(server), offset=0, resub=True) as got:
        add(s, "AB", 0)
        eventually(lambda: len(got) == 2)
        server.kill()
        server.start()
        again = ddb.Session(*place(server))
        again.run(set_up)
        add(again, "CD", 2)
        eventually(lambda: len(got) >= 4)
    assert quantities(got) == [0, 1, 2, 3]


def test_a_subscriber_that_listens(server, s, trades):
    # The SDK listens only for a server that it takes to be old.
    with Relay(server, "3.00.0 Tabletide", "1.30.0 Tabletide") as relay:
        port = free_port()
        with subscribed(place(relay), port=port, offset=1, resub=True) as got:
            eventually(lambda: len(got) == 3)
            assert list(subscribers(s)["subscriber"]) == [f"127.0.0.1:{port}"]
            add(s, "D", 4)
            eventually(lambda: len(got) == 4)
            s.run(CLEAN_UP)
            add(s, "EF", 5)
            eventually(lambda: len(got) >= 6)
        assert got == [[sym, qty] for qty, sym in enumerate("BACDEF", 1)]
        assert subscribers(s).empty


def test_the_usual_clean_up(server, s, trades):
    with subscribed(place(server), offset=0) as got:
        eventually(lambda: len(got) == 4)
        listed = subscribers(s).iloc[0]
        assert (listed["tableName"], listed["msgOffset"], listed["actions"]) == (
            "trades",
            3,
            "test",
        )
        with pytest.raises(RuntimeError, match="subscribes to /trades"):
            s.run("dropStreamTable(`trades)")
        s.run(CLEAN_UP + "try{dropStreamTable(`trades)}catch(ex){}")
        assert not s.run("existsStreamTable(`trades)")


def test_a_bad_subscription_is_refused(server, s):
    s.run(TRADES)
    for table, chosen, words in [
        ("absent", None, "absent"),
        ("trades", np.array(["A"]), "without a filter column"),
        ("trades", "msg -> select qty from msg", "must be of the form"),
        ("trades", "msg -> select * from msg where mavg(qty, 3) > 1", "mavg"),
    ]:
        with (
            pytest.raises(RuntimeError, match=words),
            subscribed(place(server), table, filter=chosen),
        ):
            pass
    assert subscribers(s).empty


@pytest.mark.filterwarnings("ignore:The use of PROTOCOL_PICKLE")
def test_other_ways_to_connect(server, s, trades):
    for protocol in [ddb.settings.PROTOCOL_PICKLE, ddb.settings.PROTOCOL_ARROW]:
        assert list(ddb.Session(*place(server), protocol=protocol).run("trades")["qty"]) == [
            0,
            1,
            2,
            3,
        ]
    available = ddb.Session()
    assert available.connect(
        *place(server), highAvailability=True, highAvailabilitySites=[server.address]
    )
    available.run("x = 1", clearMemory=True)
    assert not available.run("defined(`x)")
    assert not ddb.Session(*place(server), "admin@lab", "123456").run("existsStreamTable(`trades)")
