"""The Python package against three real nodes."""

import pytest
from helpers import eventually, numbers, rows

import tabletide as tt


def test_a_client_outlasts_the_node_that_it_was_given(nodes):
    with tt.connect(nodes[0].address) as client:
        # Groups take the nodes in turn, so the one that is killed leads one of these.
        for group in [2, 3, 4]:
            numbers(client, 2, f"t{group}", raft_group=group)
        nodes[0].kill()
        for group in [2, 3, 4]:
            client.publish(f"t{group}", {"n": [2]})
            assert rows(client, f"t{group}", offset=0) == {"n": [0, 1, 2]}


def test_only_the_leader_removes_a_following_from_its_group(nodes, server, client):
    numbers(client, 3)
    with tt.connect(nodes[0].address) as cluster:
        cluster.subscribe_table(server.address, "t", offset=0, into="copy", raft_group=2)
        eventually(lambda: rows(cluster, "copy", offset=0) == {"n": [0, 1, 2]})

    def remove_at(node):
        with tt.connect(node.address) as at:
            at.unsubscribe_table(server.address, "t", raft_group=2)

    leader = leader_of(nodes, 2)
    for follower in set(nodes) - {leader}:
        with pytest.raises(tt.NotLeaderError, match=leader.address):
            remove_at(follower)
    remove_at(leader)
    eventually(lambda: not client.status()["subscriptions"])


def leader_of(nodes, group):
    with tt.connect(nodes[0].address) as client:
        groups = client.status()["raft"]
    return nodes[next(g["leader"] for g in groups if g["group"] == group) - 1]
