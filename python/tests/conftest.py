"""A real server for each test that asks for one, and a client of it."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TABLETIDE_BIN", ROOT / "target/debug/tabletide"))


class Server:
    """`tabletide serve` on a folder. It keeps its address when it is started again."""

    def __init__(self, folder):
        self.folder = folder
        self.address = "127.0.0.1:0"
        self.start()

    def start(self):
        command = [BINARY, "serve", "--data", self.folder, "--listen", self.address]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        ready = self.process.stdout.readline()
        assert ready.startswith("listening on "), f"{BINARY} did not start"
        self.address = ready.split()[-1]

    def kill(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def server(tmp_path):
    running = Server(tmp_path / "server-data")
    yield running
    if running.process.returncode is None:
        running.kill()


@pytest.fixture
def client(server):
    # Imported here, so that the tests of stock clients run without the package.
    import tabletide

    with tabletide.connect(server.address) as connected:
        yield connected
