"""The command's shell, on a real terminal whose screen is emulated."""

import os
import select
import stat
import subprocess
import termios
import time

import pyte
import pytest
from conftest import BINARY
from helpers import numbers

PROMPT = "tabletide>"


class Terminal:
    def __init__(self, server, home):
        self.screen = pyte.Screen(100, 50)
        self.stream = pyte.ByteStream(self.screen)
        self.end, far_end = os.openpty()
        termios.tcsetwinsize(far_end, (50, 100))
        self.process = subprocess.Popen(
            ["setsid", "--ctty", BINARY, "shell", "--server", server.address],
            env={"HOME": str(home), "TERM": "xterm", "PATH": os.environ["PATH"]},
            cwd=home,
            stdin=far_end,
            stdout=far_end,
            stderr=far_end,
        )
        self.far_end = far_end
        self.prompts("")

    def type(self, keys):
        os.write(self.end, keys.encode())

    def lines(self):
        return [line.rstrip() for line in self.screen.display[: self.screen.cursor.y + 1]]

    def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, "\n".join(self.lines())
            if select.select([self.end], [], [], 0.05)[0]:
                self.stream.feed(os.read(self.end, 1 << 16))

    def prompts(self, typed, below=None):
        """Waits until the cursor is on a prompt with this text, perhaps below some line."""
        line = f"{PROMPT} {typed}".rstrip()
        self.until(lambda: self.lines()[-1] == line and below in [None, *self.lines()[:-1]])

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.end)
        os.close(self.far_end)


@pytest.fixture
def start(server, tmp_path):
    opened = []
    yield lambda: opened.append(Terminal(server, tmp_path)) or opened[-1]
    for terminal in opened:
        terminal.close()


def test_rows_arrive_above_the_line_that_is_being_typed(start, client):
    terminal = start()
    terminal.type("subscribe news\r")
    terminal.prompts("", below="Start subscribing to subject /news.")
    terminal.type("unsubscr")
    terminal.prompts("unsubscr")
    client.send("news", {"text": ["\x1b[2Jhi"]})
    terminal.prompts("unsubscr", below="/news     \\u{1b}[2Jhi")
    assert terminal.lines()[1:4] == [
        f"{PROMPT} subscribe news",
        "Start subscribing to subject /news.",
        "_subject  text",
    ]
    terminal.type("ibe news\r")
    terminal.prompts("", below="Stop subscribing to subject /news.")
    terminal.type("\x04")
    assert terminal.process.wait(30) == 0
    assert termios.tcgetattr(terminal.far_end)[3] & termios.ECHO


def test_rows_stay_in_order_while_commands_run(start, client):
    terminal = start()
    terminal.type("subscribe n\r")
    terminal.prompts("", below="Start subscribing to subject /n.")
    seen, feed = bytearray(), terminal.stream.feed
    terminal.stream.feed = lambda more: (seen.extend(more), feed(more))
    for n in range(1000, 1300):
        client.send("n", {"n": [n]})
        terminal.type("subscribe\r" * (n % 3 == 0))
        if select.select([terminal.end], [], [], 0)[0]:
            terminal.stream.feed(os.read(terminal.end, 1 << 16))
    terminal.until(lambda: b"1299" in seen)
    shown = [int(word) for word in seen.split() if word.isdigit()]
    assert shown == list(range(1000, 1300))


def test_unsubscribe_stops_a_flood_of_rows(start, client):
    numbers(client)
    terminal, seen = start(), bytearray()
    terminal.type("subscribe t\r")
    terminal.prompts("", below="Start subscribing to subject /t.")
    terminal.stream.feed = seen.extend
    client.publish("t", {"n": range(500_000)})
    terminal.until(lambda: b"1000" in seen)
    terminal.type("unsubscribe t\rsubscribe m\r")
    terminal.until(lambda: b"subject /m." in seen)
    client.send("m", {"text": ["the end"]})
    terminal.until(lambda: b"the end" in seen)
    assert seen.count(b"\n") < 50_000


def test_tab_completes_commands_tables_subscriptions_and_files(start, client, tmp_path):
    numbers(client, table="md/trades")
    numbers(client, table="a b")
    (tmp_path / "set-up.cm").write_text("subscribe jobs/*")
    terminal = start()
    for keys, line, printed in [
        ("subs\t MD/\t", "subscribe md/trades", "Start subscribing to subject /md/trades."),
        ("subs\t a\t", 'subscribe "a b"', "Start subscribing to subject /a b."),
        ("sour\tset\t", "source set-up.cm", "Start subscribing to subject /jobs/*."),
        ("uns\t /j\t", "unsubscribe /jobs/*", "Stop subscribing to subject /jobs/*."),
        (
            "create view v as select * from m\t",
            'create view v as select * from "md/trades"',
            "done",
        ),
        (
            'create view w as select * from "/m\t',
            'create view w as select * from "/md/trades"',
            "done",
        ),
        ("seto\tp\t", "setopt project", "project default"),
    ]:
        terminal.type(keys)
        terminal.prompts(line)
        terminal.type("\r")
        terminal.prompts("", below=printed)


def test_history_outlives_the_shell_in_a_private_file(start, tmp_path):
    first = start()
    first.type("setopt project\r")
    first.prompts("", below="project default")
    first.type(" quit\r")
    assert first.process.wait(30) == 0
    assert stat.S_IMODE((tmp_path / ".tabletide_history").stat().st_mode) == 0o600
    second = start()
    second.type("\x1b[A")
    second.prompts("setopt project")


def test_ctrl_c_ends_a_line_or_a_command_and_not_the_shell(start):
    terminal = start()
    terminal.type("half a line\x03")
    terminal.prompts("", below=f"{PROMPT} half a line")
    endless = "select count(*) from generate_series(1, 9000000000000) where value % 7 = 9"
    for command in ("wait", endless, "wait 1h"):
        terminal.type(f"{command}\r")
        terminal.until(lambda typed=f"{PROMPT} {command}": terminal.lines()[-2:] == [typed, ""])
        terminal.type("\x03")
        terminal.prompts("")
    terminal.type("select 6 * 7 as n\r")
    terminal.prompts("", below="42")


def test_a_paste_may_have_several_commands_and_sql_of_several_lines(start):
    terminal = start()
    terminal.type("\x1b[200~select 6\n* 7 as n;\nsubscribe a\nsubscribe b\x1b[201~\r")
    terminal.prompts("", below="Start subscribing to subject /b.")
    assert "42" in terminal.lines()
