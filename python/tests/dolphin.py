"""What the tests of DolphinDB's SDKs share."""

import contextlib
import subprocess
import sys
from pathlib import Path

import dolphindb as ddb

TRADES = "share streamTable(10:0, `sym`qty, [SYMBOL, INT]) as trades"


def place(server):
    host, port = server.address.split(":")
    return host, int(port)


@contextlib.contextmanager
def logged_in(server):
    """A session, logged in as the SDK's own examples do."""
    session = ddb.Session(*place(server), "admin", "123456")
    yield session
    session.close()


def add(session, symbols, first):
    """Adds a row to `trades` for each letter, whose `qty` counts on from `first`."""
    names = ",".join(f'"{symbol}"' for symbol in symbols)
    session.run(f"insert into trades values([{names}], {first}..{first + len(symbols) - 1})")


def subscribers(session):
    return session.run("getStreamingStat().pubTables")


@contextlib.contextmanager
def subscribed(at, table="trades", port=0, **options):
    """What the SDK's handler is given, as it comes."""
    session, got = ddb.Session(), []
    session.enableStreaming(port)
    session.subscribe(*at, got.append, table, "test", **options)
    try:
        yield got
    finally:
        session.unsubscribe(*at, table, "test")


class Relay:
    """A way to a server that can be cut. It is a process, since the SDK keeps Python's lock."""

    def __init__(self, server, *change):
        self.command = [sys.executable, Path(__file__).with_name("relay.py"), server.address]
        self.address, self.change = "127.0.0.1:0", change

    def __enter__(self):
        command = [*self.command, self.address, *self.change]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().strip()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    @contextlib.contextmanager
    def cut(self):
        self.__exit__()
        yield
        self.__enter__()
