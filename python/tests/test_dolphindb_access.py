"""DolphinDB's SDKs against a server with users and TLS. The JavaScript SDK's tests run here too."""

import faulthandler
import os
import shutil
import subprocess
from pathlib import Path

import dolphindb as ddb
import pytest
from conftest import BINARY, GuardedServer
from dolphin import TRADES, add, place, subscribed, subscribers
from helpers import eventually
from test_dolphindb_types import ARROW, by_flight, declare, fill, same

PASSWORD = "slack water"


class Guarded(GuardedServer):
    """Root may do everything, and ann may read /trades."""

    def __init__(self, folder):
        super().__init__(folder, PASSWORD, ["--allow", "subscribe /trades"])
        self.environment = os.environ | {
            "TABLETIDE_SERVER": self.address,
            "TABLETIDE_PASSWORD": PASSWORD,
        }

    def session(self, user, **options):
        return ddb.Session(*place(self), user, PASSWORD, **options)


@pytest.fixture
def guarded(tmp_path):
    server = Guarded(tmp_path)
    yield server
    server.kill()


@pytest.fixture
def root(guarded):
    session = guarded.session("root")
    session.run(TRADES + "; share streamTable(1 2 as id) as secret")
    add(session, "AB", 0)
    return session


def test_a_stranger_may_do_nothing(guarded, root):
    stranger = ddb.Session(*place(guarded))
    for script in ["trades", "x = 1", "1..3", "getStreamingStat()", "for (i in 1 2) {}"]:
        with pytest.raises(RuntimeError, match="unauthenticated"):
            stranger.run(script)
    with pytest.raises(RuntimeError, match="unauthenticated"), subscribed(place(guarded)):
        pass
    with pytest.raises(RuntimeError, match="unauthenticated"):
        stranger.login("root", "wrong")
    stranger.login("root", PASSWORD)
    assert stranger.run("size(trades)") == 2
    stranger.run("logout()")
    with pytest.raises(RuntimeError, match="unauthenticated"):
        stranger.run("size(trades)")


def test_a_user_has_only_their_rights(guarded, root):
    ann = guarded.session("ann")
    assert list(ann.run("exec qty from trades")) == [0, 1]
    with subscribed(place(guarded), userName="root", password=PASSWORD):
        host, port = subscribers(ann)["subscriber"][0].split(":")
        for script in [
            "secret",
            "select * from secret",
            "schema(secret)",
            "insert into trades values(`C, 2)",
            "setStreamTableFilterColumn(trades, `sym)",
            "share streamTable(1 2 as id) as more",
            f'stopPublishTable("{host}", {port}, `trades, `test)',
        ]:
            with pytest.raises(RuntimeError, match="denied"):
                ann.run(script)
    with subscribed(place(guarded), "secret", userName="root", password=PASSWORD):
        eventually(lambda: list(subscribers(root)["tableName"]) == ["secret"])
        assert subscribers(ann).empty


def test_a_subscription_ends_with_its_right(guarded, root):
    with subscribed(place(guarded), offset=0, userName="ann", password=PASSWORD) as got:
        eventually(lambda: len(got) == 2)
        guarded.user("revoke", "ann", "subscribe /trades")
        eventually(lambda: subscribers(root).empty)


def test_the_sdk_and_the_command_use_tls(guarded, root):
    assert guarded.session("ann", enableSSL=True).run("size(trades)") == 2
    command = [BINARY, "run", "-", "--user", "ann", "--tls-ca", guarded.ca]
    printed = subprocess.check_output(command, input=b"size(trades)", env=guarded.environment)
    assert printed == b"2\n"


def test_the_javascript_sdk(guarded, root, tmp_path):
    folder = shutil.copytree(
        Path(__file__).with_name("javascript"),
        tmp_path / "javascript",
        ignore=shutil.ignore_patterns("node_modules"),
    )
    # The SDK brings hundreds of packages, which may take longer than a test is usually given.
    faulthandler.cancel_dump_traceback_later()
    install = ["npm", "ci", "--ignore-scripts", "--no-audit", "--loglevel=error"]
    subprocess.run(install, cwd=folder, check=True, timeout=900)
    fill(root)
    declare(root, "copy")
    for script in ["lint", "test"]:
        subprocess.run(
            ["npm", "run", script], cwd=folder, env=guarded.environment, check=True, timeout=300
        )
    same(by_flight(guarded, "copy", "root", PASSWORD), ARROW)
