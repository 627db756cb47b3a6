"""Ctrl-C, signals, forks and the end of the interpreter."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from helpers import numbers, paused, rows, run_python, saved

import tabletide as tt


@contextlib.contextmanager
def interrupted():
    """The block must wait until Ctrl-C, and then end soon."""
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    before, began = signal.signal(signal.SIGINT, signal.default_int_handler), time.monotonic()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt) as raised:
            yield raised
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)
    assert time.monotonic() - began < 4


def test_ctrl_c_interrupts_readers_which_then_go_on(client):
    numbers(client)
    subscription, receiver = client.subscribe("t"), tt.receiver()
    client.publish_table("127.0.0.1", receiver.port, "t")
    handling = client.subscribe("t", handler=len)
    for wait in (lambda: subscription.poll(None), lambda: next(receiver), handling.wait):
        with interrupted():
            wait()
    client.publish_row("t", 0)
    assert subscription.poll(10).offsets == receiver.poll(10).offsets == range(1)


def test_ctrl_c_interrupts_a_paced_replay_which_then_goes_on(client):
    client.create_table("t", "ts timestamp(s)", time_column="ts")
    client.publish("t", {"ts": [0, 2]})
    replay = client.replay("t", speed=1)
    next(replay)
    with interrupted():
        replay.poll(None)
    assert [list(delivery.offsets) for delivery in replay] == [[1]]


def test_ctrl_c_interrupts_calls_to_a_server_that_hangs(server, client):
    numbers(client)
    client.publish_row("t", 0)
    subscription = client.subscribe("t", "a")
    batch = client.sql("select n from t")
    with paused(server):
        with interrupted() as raised:
            client.publish("t", batch)
        assert "outcome unknown" in raised.value.__notes__[0]
        for call in (
            client.status,
            subscription.close,
            lambda: client.sql("select 1"),
            lambda: client.writer("t"),
            lambda: client.subscribe("t"),
        ):
            with interrupted():
                call()


def test_ctrl_c_interrupts_waits_for_a_server_that_is_gone(server, client):
    numbers(client)
    subscription = client.subscribe("t")
    server.kill()
    for call in (
        lambda: tt.connect(server.address, connect_timeout=60),
        lambda: next(subscription),
    ):
        with interrupted():
            call()


def test_ctrl_c_interrupts_an_archive_that_waits_for_another(client, tmp_path):
    numbers(client)
    other = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(other, fcntl.LOCK_EX)
    with interrupted():
        client.archive("t", tmp_path)
    os.close(other)


def test_ctrl_c_interrupts_a_writer_which_loses_nothing(server, client):
    numbers(client)
    writer = client.writer("t", buffer_bytes=1)
    with paused(server):
        writer.write_row(0)
        for wait in (lambda: writer.write_row(9), lambda: writer.write({"n": [9]}), writer.flush):
            with interrupted():
                wait()
    writer.write_row(1)
    writer.close()
    assert rows(client, "t") == {"n": [0, 1]}


def test_ctrl_c_in_the_middle_of_a_send_stores_the_rows_once(server, client):
    client.create_table("t", "text string")
    with client.writer("t") as writer, paused(server), interrupted():
        writer.write_row("x" * (30 << 20))
    assert client.sql("select length(text) as n from t").to_pydict() == {"n": [30 << 20]}


def test_one_ctrl_c_leaves_a_writers_block_and_says_what_is_in_doubt(server, client):
    numbers(client)
    writer = client.writer("t")
    with paused(server), interrupted() as raised, writer:
        writer.write_row(0)
        writer.flush()
    assert "rows 0 to 0 were not acknowledged" in raised.value.__notes__[0]


def test_a_signals_handler_may_close_what_is_waiting(server, client):
    numbers(client)
    program = """
        import signal
        for source in (c.subscribe("t", "a"), tt.receiver()):
            signal.signal(signal.SIGALRM, lambda *_: source.close())
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            print(list(source))
    """
    assert run_python(server, program).stdout == "[]\n[]\n"


@pytest.mark.parametrize("opening", ["", "c = tt.open(); c.create_table('t', 'n int64')"])
def test_the_interpreter_exits_cleanly_with_everything_open(server, client, opening):
    numbers(client)
    program = f"""
        import asyncio, threading, time
        {opening}
        started = threading.Barrier(3)
        def busy(delivery):
            started.wait()
            while True:
                delivery.data
        def publish():
            while True:
                c.publish("t", {{"n": [1]}})
        def poll(subscription):
            while True:
                subscription.poll(None)
        c.subscribe("t", "busy", handler=busy)
        c.subscribe("t", handler=lambda _: (started.wait(), time.sleep(600)))
        c.subscribe("t", handler=lambda delivery: delivery.data)
        idle, receiver, writer = c.subscribe("t", "idle"), tt.receiver(), c.writer("t")
        threading.Thread(target=publish, daemon=True).start()
        threading.Thread(target=poll, args=[c.subscribe("t")], daemon=True).start()
        threading.Thread(target=list, args=[receiver], daemon=True).start()
        asyncio.run(asyncio.wait_for(anext(idle), 10))
        started.wait()
    """
    ended = run_python(server, program)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert opening or saved(client, "busy") == 0


def test_exit_flushes_writers_and_saves_positions(server, client):
    numbers(client, 1)
    program = """
        subscription = c.subscribe("t", "a", 0)
        subscription.poll(10).ack()
        writer = c.writer("t")
        for n in range(1, 5000):
            writer.write_row(n)
    """
    assert run_python(server, program).stderr == ""
    assert (rows(client, "t")["n"], saved(client, "a")) == (list(range(5000)), 1)


def test_exit_reports_rows_that_were_never_acknowledged(server, client):
    numbers(client)
    program = """
        writer = c.writer("t")
        c.drop_table("t")
        writer.write_row(1)
    """
    assert "rows 0 to 0 were not acknowledged" in run_python(server, program).stderr


def test_a_forks_child_must_connect_again_and_harms_nothing(server, client):
    numbers(client)
    program = """
        import os, sys
        subscription, writer = c.subscribe("t", "a", reconnect=False), c.writer("t")
        if os.fork() == 0:
            for use in (c.tables, subscription.poll, lambda: writer.write_row(9)):
                try:
                    use()
                except tt.InvalidError:
                    print("refused")
            tt.connect().publish_row("t", 0)
            sys.exit()
        os.wait()
        print(subscription.poll(10).offsets)
        writer.write_row(1)
    """
    ended = run_python(server, program)
    assert (ended.stdout, ended.stderr) == ("refused\n" * 3 + "range(0, 1)\n", "")
    assert rows(client, "t") == {"n": [0, 1]}


def test_publishing_waits_for_a_thread_that_is_importing_pandas(tmp_path):
    (tmp_path / "pandas.py").write_text(
        "import __main__, time\n__main__.begun.set()\ntime.sleep(0.5)\nclass DataFrame: ...\n"
    )
    script = f"""
import sys, threading
import pyarrow as pa
import tabletide as tt
c, begun, rows = tt.open(), threading.Event(), pa.table({{"n": [1]}})
c.create_table("t", "n int64")
for name in [name for name in sys.modules if name.split(".")[0] == "pandas"]:
    del sys.modules[name]
sys.path.insert(0, {str(tmp_path)!r})
threading.Thread(target=__import__, args=["pandas"]).start()
begun.wait()
assert c.publish("t", rows).offsets == range(1)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
