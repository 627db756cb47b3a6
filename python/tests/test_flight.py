"""Publishing, replay and listing with the stock `pyarrow.flight` client."""

import datetime as dt
import json
import socket
import subprocess
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest
from conftest import BINARY
from helpers import eventually
from pyarrow import flight

TRADES = "sym symbol, price float64"


class Door:
    def __init__(self, address):
        self.address = address
        self.client = flight.connect(f"grpc://{address}")

    def run(self, *words):
        command = [BINARY, "--server", self.address, *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def writer(self, table, schema, **options):
        path = flight.FlightDescriptor.for_path(table)
        return self.client.do_put(path, schema, flight.FlightCallOptions(timeout=60, **options))

    def put(self, table, *batches, **options):
        writer, acks = self.writer(table, batches[0].schema, **options)
        with writer:
            for batch in batches:
                writer.write(batch)
            writer.done_writing()
            return list(remaining(acks))

    def get(self, table, headers=(), **keys):
        ticket = flight.Ticket(json.dumps({"table": table, **keys}))
        return self.client.do_get(ticket, flight.FlightCallOptions(timeout=60, headers=headers))

    def column(self, table, name, **keys):
        return self.get(table, **keys).read_all()[name].to_pylist()


@pytest.fixture
def door(server):
    opened = Door(server.address)
    opened.run("create", "trades", TRADES, "--filter-column", "sym")
    with opened.client:
        yield opened


def trades(*symbols, first=0):
    prices = pa.array(range(first, first + len(symbols)), pa.float64())
    return pa.record_batch({"sym": pa.array(symbols, pa.string()), "price": prices})


def remaining(acks):
    while (ack := acks.read()) is not None:
        yield json.loads(ack.to_pybytes())


def position(chunk):
    return json.loads(chunk.app_metadata.to_pybytes())


def test_each_batch_is_acknowledged_with_its_offsets(door):
    acks = door.put("trades", trades("A", "B"), trades(), trades("C", first=2))
    assert [ack["offsets"] for ack in acks] == [[0, 2], [2, 2], [2, 3]]
    assert [ack["batch"] for ack in acks] == [0, 1, 2]
    assert door.get("trades").read_all().to_pydict() == trades("A", "B", "C").to_pydict()


def test_acknowledged_rows_survive_a_kill(door, server):
    writer, acks = door.writer("trades", trades().schema)
    writer.write(trades("A", "B"))
    assert json.loads(acks.read().to_pybytes())["offsets"] == [0, 2]
    server.kill()
    with pytest.raises(flight.FlightUnavailableError):
        writer.close()
    server.start()
    assert Door(server.address).column("trades", "sym") == ["A", "B"]


def test_duplicates_are_counted(door):
    door.run("create", "keyed", TRADES, "--dedupe-on", "sym")
    acks = door.put("keyed", trades("A", "B"), trades("B", "C"))
    assert acks[1] == {"batch": 1, "offsets": [2, 3], "duplicates": 1}


def write_without_reading(door, count):
    """The client's window is kept small, so that the acknowledgements wait in the server."""
    door.run("create", "small", "n int8", "--storage", "memory")
    small = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    door.client = flight.connect(f"grpc://{door.address}", generic_options=small)
    one = pa.record_batch({"n": [1]})
    writer, acks = door.writer("small", one.schema)
    for _ in range(count):
        writer.write(one)
    return writer, acks


def test_closing_waits_for_acknowledgements_that_were_never_read(door):
    writer, _ = write_without_reading(door, 3000)
    writer.close()
    assert door.get("small").read_all().num_rows == 3000


def test_an_error_gets_past_acknowledgements_that_were_never_read(door):
    writer, _ = write_without_reading(door, 3000)
    with pytest.raises(pa.ArrowInvalid, match="batch 3000: row 0"), writer:
        for _ in range(20):
            writer.write(pa.record_batch({"n": [1000] * 100_000}))
    assert door.get("small").read_all().num_rows == 3000


def test_unread_acknowledgements_are_bounded_and_the_newest_is_kept(door):
    count = 68_000
    writer, acks = write_without_reading(door, count)
    next(c for c in door.get("small", follow=True, offset=0) if position(c)["offset"] == count)
    writer.done_writing()
    got = [ack["batch"] for ack in remaining(acks)]
    assert got[:65_536] == list(range(65_536))
    assert len(got) < count
    assert got[-1] == count - 1


def test_a_refused_batch_ends_the_call_and_leaves_no_hole(door):
    door.run("create", "small", "n int8")
    writer, _ = door.writer("small", pa.schema({"n": pa.int64()}))
    words = r'batch 1: row 1, column "n": 300.*\(not written\) \[value\]'
    with pytest.raises(pa.ArrowInvalid, match=words), writer:
        for values in [[1], [2, 300], [3]]:
            writer.write(pa.record_batch({"n": values}))
    assert door.column("small", "n") == [1]


def test_a_table_that_is_dropped_under_a_writer_fails_it(door):
    writer, acks = door.writer("trades", trades().schema)
    writer.write(trades("A"))
    acks.read()
    door.run("drop", "trades")
    with pytest.raises(pa.ArrowException, match=r"batch 1.*\(not written\)"), writer:
        writer.write(trades("B"))


def test_columns_match_by_name(door):
    door.put("trades", pa.record_batch({"price": [1], "sym": pa.array(["A"], pa.large_string())}))
    assert door.get("trades").read_all().to_pylist() == [{"sym": "A", "price": 1.0}]
    for columns, words in [
        ({"sym": ["A"]}, '"price" is missing'),
        ({"sym": ["A"], "price": [1.0], "more": [1]}, '"more" is not in the table'),
        ({"sym": [{"a": 1}], "price": [1.0]}, 'column "sym"'),
    ]:
        with pytest.raises(pa.ArrowInvalid, match=words):
            door.put("trades", pa.record_batch(columns))


def test_a_time_without_a_zone_needs_the_header(door):
    door.run("create", "times", "ts timestamp(UTC)")
    noon = pa.record_batch({"ts": [dt.datetime(2027, 1, 4, 12)]})
    with pytest.raises(pa.ArrowInvalid, match="zone"):
        door.put("times", noon)
    door.put("times", noon, headers=[(b"tabletide-zone", b"Europe/Paris")])
    assert door.column("times", "ts") == [dt.datetime(2027, 1, 4, 11, tzinfo=dt.UTC)]


TYPES = {
    "bool": (pa.bool_(), True),
    **{f"int{n}": (getattr(pa, f"int{n}")(), -(2 ** (n - 1))) for n in (8, 16, 32, 64)},
    **{f"uint{n}": (getattr(pa, f"uint{n}")(), 2**n - 1) for n in (8, 16, 32, 64)},
    "float32": (pa.float32(), 1.5),
    "float64": (pa.float64(), 0.1),
    "decimal(20,2)": (pa.decimal128(20, 2), Decimal("-123456789012345678.90")),
    "string": (pa.string(), "naïve"),
    "symbol": (pa.dictionary(pa.int32(), pa.string()), "AAPL"),
    "binary": (pa.binary(), b"\x00\xff"),
    "uuid": (pa.binary(16), uuid.UUID(int=7).bytes),
    "date": (pa.date32(), dt.date(2027, 1, 4)),
    "time": (pa.time64("ns"), dt.time(9, 30)),
    "timestamp": (pa.timestamp("ns"), 1_700_000_000_000_000_001),
    "timestamp(ms, Europe/Paris)": (pa.timestamp("ms", "Europe/Paris"), 1_700_000_000_001),
    "duration": (pa.duration("ns"), -1),
    "list<list<string>>": (pa.list_(pa.list_(pa.string())), [["a", None], [], None]),
}


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_every_column_type_comes_back_as_it_went(door, compression):
    door.run("create", "all", ", ".join(f'"{name}" {name}' for name in TYPES))
    columns = {name: pa.array([v, None, v] * 50, kind) for name, (kind, v) in TYPES.items()}
    batch = pa.record_batch(columns)
    options = pa.ipc.IpcWriteOptions(compression=compression)
    door.put("all", batch, batch.slice(1, 70), write_options=options)
    got = door.get("all").read_all()
    got.validate(full=True)
    assert got.equals(pa.Table.from_batches([batch, batch.slice(1, 70)]))


def test_other_layouts_are_taken(door):
    runs = pa.RunEndEncodedArray.from_arrays([2], ["A"])
    categories = pa.DictionaryArray.from_arrays(
        pa.array([0, 0], pa.int8()), pa.array(["A"], pa.large_string())
    )
    for symbols in [runs, categories, pa.array(["A", "A"], pa.string_view())]:
        door.put("trades", pa.record_batch({"sym": symbols, "price": pa.nulls(2)}))
    assert door.column("trades", "sym") == ["A"] * 6


@pytest.mark.parametrize("deltas", [False, True])
def test_dictionaries_may_change_between_batches(door, deltas):
    def coded(codes, names):
        symbols = pa.DictionaryArray.from_arrays(pa.array(codes, pa.int32()), names)
        return pa.record_batch({"sym": symbols, "price": [0.0] * len(codes)})

    batches = [coded([0, 1], ["A", "B"]), coded([2, 0], ["A", "B", "C"]), coded([0, 1], ["Z", "A"])]
    wanted = ["A", "B", "C", "A", "Z", "A"]
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=deltas)
    writer, _ = door.writer("trades", batches[0].schema, write_options=options)
    following, live = door.get("trades", follow=True), []
    with writer:
        for batch in batches:
            writer.write(batch)
            live += following.read_chunk().data["sym"].to_pylist()
    assert live == wanted
    assert door.column("trades", "sym") == wanted


def test_a_dictionary_that_stays_the_same_is_sent_once(door):
    door.put("trades", *[trades(*map(str, range(1000)))] * 10)
    reader = door.get("trades")
    dictionaries = [chunk.data["sym"].dictionary for chunk in reader]
    assert len(dictionaries) == 10
    assert len({dictionary.buffers()[2].address for dictionary in dictionaries}) == 1


def test_a_large_dictionary_that_grows_is_not_sent_with_every_row(door):
    door.put("trades", trades(*map(str, range(20_000))))
    following = door.get("trades", follow=True)
    for name in ["new", "7", "newer"]:
        door.put("trades", trades(name))
        symbols = following.read_chunk().data["sym"]
        assert (symbols.to_pylist(), len(symbols.dictionary)) == ([name], 1)


def test_large_batches_go_in_whole_and_come_out_in_small_messages(door):
    door.run("create", "wide", "n int64, text string")
    texts = ["x" * 100_000] * 100 + ["y"] * 500_000
    batch = pa.record_batch({"n": range(len(texts)), "text": texts})
    assert door.put("wide", batch)[0]["offsets"] == [0, len(texts)]
    usual = [("grpc.max_receive_message_length", 4 << 20)]
    door.client = flight.connect(f"grpc://{door.address}", generic_options=usual)
    chunks = list(door.get("wide"))
    assert pa.concat_batches([chunk.data for chunk in chunks]).equals(batch)
    assert all(position(chunk)["offset"] == chunk.data["n"][-1].as_py() + 1 for chunk in chunks)


def test_batches_past_a_limit_are_refused_and_the_server_goes_on(door):
    door.run("create", "texts", "text string")
    huge = pa.record_batch({"text": ["x" * (1 << 20)] * 129})
    shared = pa.DictionaryArray.from_arrays([0] * 100_000, huge["text"][:1].cast(pa.large_string()))
    zstd = {"write_options": pa.ipc.IpcWriteOptions(compression="zstd")}
    for batch, options, words in [
        (huge, {}, "a message may have at most 128 MiB"),
        (huge, zstd, "decompress to at most 128 MiB"),
        (huge.slice(0, 65), zstd, "64 MiB"),
        (pa.record_batch({"text": shared}), {}, "256 MiB of text"),
        (pa.record_batch({"text": pa.nulls(20_000_000)}), {}, "16777216 rows"),
    ]:
        with pytest.raises(pa.ArrowInvalid, match=rf"{words}.*\(not written\) \[limit\]"):
            door.put("texts", batch, **options)
    assert door.put("texts", huge.slice(0, 1))[0]["offsets"] == [0, 1]


def test_malformed_batches_are_refused(door):
    def text(offsets, data):
        buffers = [None, pa.array(offsets, pa.int32()).buffers()[1], pa.py_buffer(data)]
        return pa.Array.from_buffers(pa.string(), 2, buffers)

    stray = pa.DictionaryArray.from_arrays(pa.array([0, 9], pa.int32()), ["A"], safe=False)
    for symbols in [text([0, 1, 2], b"\xff\xfe"), text([0, 9, 2], b"ab"), stray]:
        with pytest.raises(pa.ArrowInvalid, match="malformed"):
            door.put("trades", pa.record_batch({"sym": symbols, "price": [1.0, 2.0]}))
    assert door.column("trades", "sym") == []


def test_an_empty_table_gives_its_schema(door):
    writer, _ = door.writer("trades", trades().schema)
    writer.close()
    got = door.get("trades").read_all()
    assert got.num_rows == 0
    assert got.schema.types == [pa.dictionary(pa.int32(), pa.string()), pa.float64()]


def test_a_ticket_selects_rows_and_columns(door):
    door.put("trades", trades("A", "B", "A", "C", "A"))
    assert door.column("trades", "price", offset=3) == [3, 4]
    assert door.column("trades", "price", offset="latest") == []
    assert door.column("trades", "price", filter=["B", "C"]) == [1, 3]
    got = door.get("trades", filter=["A"], where="price > 1", columns=["price", "_offset"])
    assert got.read_all().to_pydict() == {"price": [2, 4], "_offset": [2, 4]}


def test_a_column_that_is_added_does_not_disturb_a_follower(door):
    following = door.get("trades", follow=True)
    door.put("trades", trades("A"))
    door.run("alter", "trades", "--add", "venue symbol")
    assert following.read_chunk().data.to_pylist() == [{"sym": "A", "price": 0}]
    door.put("trades", trades("B").append_column("venue", pa.array(["X"])))
    assert following.read_chunk().data.to_pylist() == [{"sym": "B", "price": 0}]
    assert door.column("trades", "venue") == [None, "X"]


def test_a_follower_resumes_where_it_was(door):
    door.put("trades", trades("old"))
    following = door.get("trades", follow=True)
    assert json.loads(following.schema.metadata[b"tabletide.start"])["offset"] == 1
    door.put("trades", trades("A", "B"))
    reached = position(following.read_chunk())
    following.cancel()
    door.put("trades", trades("C"))
    assert door.column("trades", "sym", **reached) == ["C"]

    door.run("drop", "trades")
    door.run("create", "trades", TRADES)
    door.put("trades", trades(*"VWXYZ"))
    with pytest.raises(pa.ArrowException, match="table_changed"):
        door.column("trades", "sym", **reached)


def test_cancelling_ends_the_subscription(door):
    def subscribers():
        return door.run("sql", "select count(*) from system.subscriptions", "--format", "csv")

    following = door.get("trades", follow=True)
    assert subscribers().split()[-1] == "1"
    following.cancel()
    eventually(lambda: subscribers().split()[-1] == "0")


@pytest.mark.parametrize(
    ("command", "words"), [("drop", "dropped"), ("unsubscribe", r"\[closed\]")]
)
def test_a_follower_is_told_why_it_ends(door, command, words):
    following = door.get("trades", follow=True)
    door.run(command, "trades")
    with pytest.raises(pa.ArrowException, match=words):
        following.read_chunk()


def test_trimmed_rows_are_an_error(door):
    start = json.loads(door.get("trades").schema.metadata[b"tabletide.start"])
    door.put("trades", trades(*"ABCD"))
    door.run("trim", "trades", "--before", "2")
    with pytest.raises(pa.ArrowInvalid, match="start from 2 to 4"):
        door.column("trades", "sym", offset=1)
    with pytest.raises(pa.ArrowInvalid, match=r"offsets 0 to 1 .*\[gap\]"):
        door.column("trades", "sym", **start)
    assert door.column("trades", "sym") == ["C", "D"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"ofset": 1}, "unknown field `ofset`"),
        ({"offset": 1.5}, "not an offset"),
        ({"identity": "abc"}, "identity and the offset"),
        ({"columns": ["nope"]}, "the columns are sym, price"),
        ({"columns": ["x" * 100_000]}, r"the columns are sym, price \[schema\]"),
        ({"where": "nope > 1"}, "nope"),
        ({"filter": [None]}, "text or numbers"),
    ],
)
def test_a_bad_ticket_is_refused(door, keys, words):
    with pytest.raises(pa.ArrowInvalid, match=words):
        door.get("trades", **keys)


def test_what_is_not_there_is_named(door):
    with pytest.raises(pa.ArrowKeyError, match="/nope"):
        door.get("nope")
    with pytest.raises(pa.ArrowKeyError, match="/nope"):
        door.put("nope", trades("A"))
    with pytest.raises(pa.ArrowInvalid, match="give JSON"):
        door.client.do_get(flight.Ticket(b"trades"))
    with pytest.raises(pa.ArrowNotImplementedError, match="nope"):
        list(door.client.do_action("nope"))


def test_tables_are_listed_and_described(door):
    door.run("create", "md/quotes", "bid float64")
    door.put("trades", trades("A", "B"))
    listed = {info.descriptor.path[0]: info for info in door.client.list_flights()}
    assert {name: info.total_records for name, info in listed.items()} == {
        b"md/quotes": 0,
        b"trades": 2,
    }
    whole = door.client.do_get(listed[b"trades"].endpoints[0].ticket).read_all()
    assert (whole.num_rows, whole.schema) == (2, listed[b"trades"].schema)
    quotes = flight.FlightDescriptor.for_path("md", "quotes")
    assert door.client.get_schema(quotes).schema == pa.schema({"bid": pa.float64()})

    command = json.dumps({"table": "trades", "columns": ["price"], "offset": 1})
    info = door.client.get_flight_info(flight.FlightDescriptor.for_command(command))
    assert info.schema.names == ["price"]
    assert door.client.do_get(info.endpoints[0].ticket).read_all().to_pydict() == {"price": [1]}


def test_a_header_chooses_the_project(door):
    other = [(b"tabletide-project", b"other")]
    door.run("--project", "other", "create", "trades", TRADES)
    door.put("trades", trades("A"), headers=other)
    assert door.column("trades", "sym", headers=other) == ["A"]
    assert door.column("trades", "sym") == []
    with pytest.raises(pa.ArrowInvalid, match="project name"):
        door.get("trades", headers=[(b"tabletide-project", b"no good")])


def test_connections_that_stay_silent_are_closed(door):
    host, port = door.address.split(":")
    following = door.get("trades", follow=True)
    greetings = [b"", b"P", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"]
    connections = [socket.create_connection((host, port), timeout=30) for _ in greetings]
    for connection, greeting in zip(connections, greetings, strict=True):
        connection.sendall(greeting)
    for connection in connections:
        with connection:
            while connection.recv(4096):
                pass
    door.put("trades", trades("A"))
    assert following.read_chunk().data.num_rows == 1
