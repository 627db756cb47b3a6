"""Users and TLS, from the package and from the stock Flight and ADBC clients."""

import base64
import json

import pyarrow as pa
import pytest
from adbc_driver_flightsql import DatabaseOptions, dbapi
from conftest import GuardedServer
from pyarrow import flight

import tabletide as tt

PASSWORD = "pa:ss wörd"


class Guarded(GuardedServer):
    """A server that takes only TLS. Root may do everything, and ann may read all but /secret."""

    def __init__(self, folder):
        rules = ["--allow", "subscribe", "--deny", "all /secret"]
        super().__init__(folder, PASSWORD, rules, "--tls-only")

    def connect(self, user, password=PASSWORD):
        return tt.connect(self.address, user=user, password=password, tls_ca=self.ca)

    def flight(self):
        return flight.connect(f"grpc+tls://{self.address}", tls_root_certs=self.ca.read_bytes())


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    server = Guarded(tmp_path_factory.mktemp("guarded"))
    try:
        with server.connect("root") as root:
            for name in ["open", "secret"]:
                root.create_table(name, {"id": "int64"})
                root.publish(name, {"id": [1, 2]})
        yield server
    finally:
        server.kill()


def showing(header):
    return flight.FlightCallOptions(headers=[header])


def ticket(table, **more):
    return flight.Ticket(json.dumps({"table": table, **more}))


def test_the_package_logs_in_over_tls(guarded):
    with guarded.connect("ann") as ann:
        assert ann.sql("select * from open")["id"].to_pylist() == [1, 2]
        assert ann.subscribe("*", offset=0).poll(timeout=60).subject == "/open"
        with pytest.raises(tt.DeniedError, match="publish right") as refusal:
            ann.publish("open", {"id": [3]})
        assert refusal.value.outcome == "not_written"
    with pytest.raises(tt.UnauthenticatedError):
        guarded.connect("ann", "wrong")
    with pytest.raises(tt.InvalidError, match="both a user and a password"):
        guarded.connect("ann", None)
    with pytest.raises(tt.DeniedError, match="only TLS"):
        tt.connect(guarded.address, user="ann", password=PASSWORD)


def test_the_package_takes_its_login_from_the_environment(guarded, monkeypatch):
    for name, value in {"USER": "ann", "PASSWORD": PASSWORD, "TLS_CA": str(guarded.ca)}.items():
        monkeypatch.setenv(f"TABLETIDE_{name}", value)
    with tt.connect(guarded.address) as ann:
        assert ann.sql("select name from system.tables")["name"].to_pylist() == ["/open"]


def test_an_embedded_server_guards_its_port_with_its_folders_users(guarded, tmp_path):
    (tmp_path / "users.toml").write_bytes((guarded.folder / "users.toml").read_bytes())
    with tt.open(tmp_path) as owner:
        owner.create_table("t", {"id": "int64"})
        with (
            tt.connect(owner.serve("127.0.0.1:0")) as other,
            pytest.raises(tt.UnauthenticatedError),
        ):
            other.tables()


def test_flight_takes_a_token_or_a_password_and_keeps_users_apart(guarded):
    with guarded.flight() as client:
        root = showing(client.authenticate_basic_token("root", PASSWORD))
        basic = showing(
            (b"authorization", b"Basic " + base64.b64encode(f"ann:{PASSWORD}".encode()))
        )
        assert client.do_get(ticket("secret"), root).read_all().num_rows == 2
        assert [info.descriptor.path for info in client.list_flights(options=basic)] == [[b"open"]]
        with pytest.raises(flight.FlightUnauthorizedError, match="subscribe right"):
            client.do_get(ticket("secret"), basic).read_all()
        with pytest.raises(flight.FlightUnauthorizedError, match="publish right"):
            rows, path = pa.table({"id": [3]}), flight.FlightDescriptor.for_path("open")
            with client.do_put(path, rows.schema, basic)[0] as writer:
                writer.write_table(rows)
        with pytest.raises(flight.FlightUnauthenticatedError):
            client.do_get(ticket("open")).read_all()
        with pytest.raises(flight.FlightUnauthenticatedError):
            client.authenticate_basic_token("root", "wrong")


def test_a_token_is_only_its_own_users_and_ends_with_them(guarded):
    guarded.user("add", "bob", "--allow", "subscribe")
    with guarded.flight() as client:
        name, token = client.authenticate_basic_token("bob", PASSWORD)
        renamed = b"Bearer " + base64.b64encode(b"root").rstrip(b"=") + token[token.index(b".") :]
        with pytest.raises(flight.FlightUnauthenticatedError):
            list(client.list_flights(options=showing((name, renamed))))
        live = client.do_get(ticket("open", offset=0, follow=True), showing((name, token)))
        assert live.read_chunk().data.num_rows == 2
        guarded.user("remove", "bob")
        with pytest.raises(flight.FlightUnauthenticatedError, match="removed"):
            live.read_chunk()
        with pytest.raises(flight.FlightUnauthenticatedError):
            list(client.list_flights(options=showing((name, token))))


def test_adbc_logs_in_over_tls(guarded):
    options = {"username": "ann", "password": PASSWORD}
    options[DatabaseOptions.TLS_ROOT_CERTS.value] = guarded.ca.read_text()
    with (
        dbapi.connect(f"grpc+tls://{guarded.address}", options, autocommit=True) as connection,
        connection.cursor() as cursor,
    ):
        assert cursor.execute("select sum(id) from open").fetchall() == [(3,)]
        with pytest.raises(dbapi.Error, match="subscribe right"):
            cursor.execute("select * from secret")


def test_a_server_without_users_takes_any_flight_login(server):
    options = {"username": "any", "password": "any"}
    with (
        dbapi.connect(f"grpc://{server.address}", options, autocommit=True) as connection,
        connection.cursor() as cursor,
    ):
        assert cursor.execute("select 1").fetchall() == [(1,)]
