"""Groups, with members that fail, hang and die."""

import signal
import subprocess
import sys

import pytest
from helpers import eventually, numbers, rows, saved

import tabletide as tt

MEMBER = """
import sys, tabletide as tt
s = tt.connect(sys.argv[1]).subscribe("t", group="g", offset=0, ack_timeout=float(sys.argv[2]))
print(len(s.poll(30)), flush=True)
sys.stdin.read()
"""


def test_members_share_rows_and_keep_each_key_in_order(client):
    client.create_table("t", "k int64, n int64", filter_column="k")
    got = [[], []]
    for own in got:
        client.subscribe("t", group="g", handler=lambda d, own=own: own.extend(d.data.to_pylist()))
    for first in range(0, 1000, 100):
        numbered = range(first, first + 100)
        client.publish("t", {"k": [n % 20 for n in numbered], "n": numbered})
    eventually(lambda: saved(client, "g") == 1000)
    assert all(got) and sorted(row["n"] for own in got for row in own) == list(range(1000))
    for own in got:
        assert sorted(own, key=lambda r: r["k"]) == sorted(own, key=lambda r: (r["k"], r["n"]))


@pytest.mark.parametrize(("fate", "timeout"), [(signal.SIGKILL, 600), (signal.SIGSTOP, 0.5)])
def test_the_rows_of_a_member_that_dies_or_hangs_go_to_another(server, client, fate, timeout):
    numbers(client, 3)
    command = [sys.executable, "-c", MEMBER, server.address, str(timeout)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as member:
        try:
            assert member.stdout.readline() == b"3\n"
            member.send_signal(fate)
            with client.subscribe("t", group="g", ack_timeout=timeout) as s:
                d = s.poll(30)
                assert list(d.offsets) == [0, 1, 2]
                d.ack()
                eventually(lambda: saved(client, "g") == 3)
        finally:
            member.kill()


def test_rows_that_keep_failing_go_to_the_dead_letter_table(client):
    numbers(client, 2)
    attempts = []

    def refuse(d):
        attempts.append(d.attempt)
        d.nack()

    with client.subscribe(
        "t", offset=0, group="g", max_attempts=3, dead_letter="failed", handler=refuse
    ):
        eventually(lambda: saved(client, "g") == 2)
    assert (attempts, rows(client, "failed")["n"]) == ([1, 2, 3], [0, 1])
    client.unsubscribe("t", "g")
    assert client.status()["subscriptions"] == []


def test_a_refused_delivery_comes_again_outside_a_group_too(client):
    numbers(client, 1)
    with client.subscribe("t", "a", 0) as s:
        s.poll(30).nack()
        assert s.poll(30).attempt == 2
    assert saved(client, "a") == 0


def test_settings_that_make_no_sense_are_refused(client):
    numbers(client)
    for options, words in [
        ({"balance": "sorted"}, "needs a group"),
        ({"group": "g", "action": "a"}, "no action"),
        ({"group": "g", "balance": "fairly"}, "round_robin"),
        ({"group": "g", "balance": "key"}, "filter column"),
        ({"group": "g", "ack_timeout": 0}, "timeout"),
        ({"group": "g", "ack_timeout": float("inf")}, "timeout"),
        ({"group": "g", "max_attempts": 0}, "attempt"),
    ]:
        with pytest.raises(tt.Error, match=words):
            client.subscribe("t", **options)
