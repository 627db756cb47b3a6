"""DolphinDB's Python SDK against three real nodes."""

import dolphindb as ddb
import pandas as pd
import pytest
from dolphin import TRADES, add, logged_in, place, subscribed
from helpers import eventually

SET_UP = "haStreamTable(2, table(1:0, `sym`qty, [SYMBOL, INT]), `{}, 100000, `qty)"


def available(nodes):
    session, sites = ddb.Session(), [node.address for node in nodes]
    assert session.connect(*place(nodes[0]), highAvailability=True, highAvailabilitySites=sites)
    return session


def roles(nodes):
    """The leader of group 2, and the others."""
    with logged_in(nodes[0]) as session:
        session.run("size(trades)")
        alias = session.run("getStreamingLeader(2)")
    return sorted(nodes, key=lambda node: node.alias != alias)


def test_writers_and_subscribers_are_sent_to_the_leader(nodes):
    writer = available(nodes)
    writer.run(SET_UP.format("trades"))
    leader, follower, _ = roles(nodes)
    with logged_in(follower) as session:
        session.run(SET_UP.format("trades"))
        with pytest.raises(RuntimeError, match=f"<NotLeader>{leader.address}"):
            add(session, "X", 9)
        assert list(session.run("getStreamingRaftGroups().id")) == [2]

    with subscribed(place(follower), offset=0, resub=True) as got:
        add(writer, "AB", 0)
        eventually(lambda: len(got) == 2)
        leader.kill()
        assert writer.run("tableInsert{trades}", pd.DataFrame({"sym": ["C"], "qty": [2]})) == 1
        eventually(lambda: len(got) >= 3)
    assert got == [["A", 0], ["B", 1], ["C", 2]]


def test_a_subscription_in_a_raft_group_outlasts_its_leader(nodes, server):
    source, session = ddb.Session(*place(server)), available(nodes)
    source.run(TRADES)
    add(source, "AB", 0)
    session.run(SET_UP.format("trades"))
    upstream = 'xdb("{}", {}), `trades, `a'.format(*place(server))
    session.run(f"subscribeTable({upstream}, 0, trades, raftGroup=2)")
    eventually(lambda: session.run("size(trades)") == 2)

    roles(nodes)[0].kill()
    add(source, "CD", 2)
    eventually(lambda: session.run("size(trades)") >= 4)
    assert list(session.run("exec qty from trades")) == [0, 1, 2, 3]
    session.run(f"unsubscribeTable({upstream}, raftGroup=2)")
    assert session.run("getStreamingStat().subWorkers").empty
