"""What several test files share."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time

import pyarrow as pa


def rows(client, table, **options):
    """All that a table holds, as a list for each column."""
    with client.subscribe(table, follow=False, **options) as subscription:
        batches = [delivery.data for delivery in subscription]
        return pa.Table.from_batches(batches, subscription.schema).to_pydict()


def numbers(client, count=0, table="t", **options):
    """Makes a table whose one column holds each row's offset."""
    client.create_table(table, {"n": "int64"}, **options)
    if count:
        client.publish(table, {"n": range(count)})


def saved(client, action):
    return next(s["offset"] for s in client.status()["subscriptions"] if s["action"] == action)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


@contextlib.contextmanager
def paused(server):
    server.process.send_signal(signal.SIGSTOP)
    os.waitpid(server.process.pid, os.WUNTRACED)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def run_python(server, code, **options):
    """Runs a program that has `c`, a client of the server."""
    program = "import tabletide as tt\nc = tt.connect()\n" + textwrap.dedent(code)
    environment = os.environ | {"TABLETIDE_SERVER": server.address}
    command = [sys.executable, "-c", program]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=60, **options
    )
