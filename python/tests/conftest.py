"""A real server for each test that asks for one, and a client of it."""

import os
import subprocess
from pathlib import Path

import pytest
from helpers import free_port

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TABLETIDE_BIN", ROOT / "target/debug/tabletide"))


class Server:
    """`tabletide serve` on a folder. It keeps its address when it is started again."""

    def __init__(self, folder, *options):
        self.folder, self.options = folder, options
        self.address = "127.0.0.1:0"
        self.start()

    def start(self):
        command = [BINARY, "serve", "--data", self.folder, "--listen", self.address, *self.options]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        ready = self.process.stdout.readline()
        assert ready.startswith("listening on "), f"{BINARY} did not start"
        self.address = ready.split()[-1]

    def kill(self):
        self.process.kill()
        self.process.communicate()


class GuardedServer(Server):
    """One with TLS and users. Root may do everything, and ann what her rules say."""

    def __init__(self, folder, password, rules, *options):
        self.folder, self.password = folder / "data", password
        self.ca, key = folder / "cert.pem", folder / "key.pem"
        request = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
            "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        )
        subprocess.run([*request.split(), "-keyout", key, "-out", self.ca], check=True)
        self.user("add", "root", "--admin")
        self.user("add", "ann", *rules)
        super().__init__(self.folder, "--tls-cert", self.ca, "--tls-key", key, *options)

    def user(self, *words):
        command = [BINARY, "user", "--data", self.folder, *words]
        subprocess.run(command, input=self.password.encode(), check=True)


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


@pytest.fixture
def s(server):
    """A session of DolphinDB's SDK, which only its own tests import."""
    from dolphin import logged_in

    with logged_in(server) as session:
        yield session


class Node:
    def __init__(self, folder, number, addresses):
        peers = ",".join(f"{n}={address}" for n, address in enumerate(addresses, 1))
        command = [BINARY, "serve", "--data", folder / str(number), "--alias", f"node{number}"]
        command += ["--node", str(number), "--peers", peers]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.address, self.alias = addresses[number - 1], f"node{number}"

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def nodes(tmp_path):
    addresses = [f"127.0.0.1:{free_port()}" for _ in range(3)]
    started = [Node(tmp_path, number, addresses) for number in [1, 2, 3]]
    try:
        for node in started:
            assert node.process.stdout.readline().startswith("listening on ")
        yield started
    finally:
        for node in started:
            node.kill()
