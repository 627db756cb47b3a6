"""Every DolphinDB type, between the Python SDK and the other doors."""

import datetime as dt
import io
import json
import urllib.request
import uuid
from decimal import Decimal

import dolphindb as ddb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from dolphin import place, subscribed
from helpers import eventually
from pyarrow import flight

ID = "5d212a78-cc48-e3b1-4235-b4d91473ee87"
MOMENT = dt.datetime(2024, 2, 29, 13, 30, 10)
NANOS = pd.Timestamp("2024-02-29T13:30:10.008007006")
WIDE = "12345678901234567890.1234"

# A type, a value of it in a script, and what Arrow's clients see.
SCALARS = [
    ("BOOL", "true", pa.bool_(), True),
    ("CHAR", "'a'", pa.int8(), 97),
    ("SHORT", "-300h", pa.int16(), -300),
    ("INT", "70000", pa.int32(), 70000),
    ("LONG", "5000000000", pa.int64(), 5_000_000_000),
    ("DATE", "2024.02.29", pa.date32(), MOMENT.date()),
    ("MONTH", "2024.02M", pa.date32(), dt.date(2024, 2, 1)),
    ("TIME", "13:30:10.008", pa.time32("ms"), dt.time(13, 30, 10, 8000)),
    ("MINUTE", "13:30m", pa.time32("s"), dt.time(13, 30)),
    ("SECOND", "13:30:10", pa.time32("s"), MOMENT.time()),
    ("DATETIME", "2024.02.29T13:30:10", pa.timestamp("s"), MOMENT),
    ("DATEHOUR", "2024.02.29T13", pa.timestamp("s"), dt.datetime(2024, 2, 29, 13)),
    ("TIMESTAMP", "2024.02.29 13:30:10.008", pa.timestamp("ms"), NANOS.floor("ms")),
    ("NANOTIME", "13:30:10.008007006", pa.time64("ns"), 48_610_008_007_006),
    ("NANOTIMESTAMP", "2024.02.29T13:30:10.008007006", pa.timestamp("ns"), NANOS),
    ("FLOAT", "1.5f", pa.float32(), 1.5),
    ("DOUBLE", "-0.1", pa.float64(), -0.1),
    ("SYMBOL", "`TIDE", pa.dictionary(pa.int32(), pa.string()), "TIDE"),
    ("STRING", '"marée haute, 潮"', pa.string(), "marée haute, 潮"),
    ("UUID", f'uuid("{ID}")', pa.binary(16), uuid.UUID(ID).bytes),
    ("IPADDR", 'ipaddr("192.0.2.1")', pa.string(), "192.0.2.1"),
    ("INT128", f'int128("{uuid.UUID(ID).hex}")', pa.binary(16), uuid.UUID(ID).bytes),
    ("BLOB", 'blob("ab")', pa.binary(), b"ab"),
    ("DECIMAL32(2)", "decimal32(-1.25, 2)", pa.decimal128(10, 2), Decimal("-1.25")),
    ("DECIMAL64(3)", "decimal64(1.125, 3)", pa.decimal128(19, 3), Decimal("1.125")),
    ("DECIMAL128(4)", f'decimal128("{WIDE}", 4)', pa.decimal128(38, 4), Decimal(WIDE)),
]
FIXED = [one for one in SCALARS if one[0] not in ("SYMBOL", "STRING", "BLOB")]
NAMES = [f"c{nth}" for nth in range(len(SCALARS) + len(FIXED))]
TYPES = [one[0] for one in SCALARS] + [f"{one[0]}[]" for one in FIXED]
ARROW = pa.table(
    [pa.array([value, None], kind) for _, _, kind, value in SCALARS]
    + [pa.array([[value, None], [value]], pa.list_(kind)) for _, _, kind, value in FIXED],
    NAMES,
)


def declare(s, name):
    s.run(f"share streamTable(1:0, {json.dumps(NAMES)}, [{', '.join(TYPES)}]) as {name}")


def fill(s):
    declare(s, "every")
    columns = [f"[{one[1]}, NULL]" for one in SCALARS]
    columns += [f"[[{one[1]}, NULL], [{one[1]}]]" for one in FIXED]
    s.run(f"insert into every values({', '.join(columns)})")


@pytest.fixture
def filled(s):
    """What the SDK makes of table `every`, which a script has filled."""
    fill(s)
    return s.run("every")


def by_flight(server, table, *login):
    with flight.connect(f"grpc://{server.address}") as door:
        headers = [door.authenticate_basic_token(*login)] if login else []
        ticket = flight.Ticket(json.dumps({"table": table}))
        return door.do_get(ticket, flight.FlightCallOptions(headers=headers)).read_all()


def by_http(server, path, body):
    with urllib.request.urlopen(f"http://{server.address}/api/{path}", body) as answer:
        return answer.read()


def same(found, wanted):
    assert found.schema.types == wanted.schema.types
    for name in wanted.column_names:
        assert found[name].cast(plain(wanted[name])) == wanted[name].cast(plain(wanted[name])), name


def plain(column):
    return pa.string() if pa.types.is_dictionary(column.type) else column.type


def test_a_type_comes_back_as_it_was_declared(server, s, filled):
    assert list(s.run("schema(every).colDefs.typeString")) == TYPES
    assert list(s.run("schema(select * from every).colDefs.typeString")) == TYPES
    assert filled["c6"][0] == pd.Timestamp("2024-02-01")
    assert (filled["c19"][0], filled["c20"][0]) == (ID, "192.0.2.1")
    assert filled["c25"][0] == Decimal(WIDE)
    server.kill()
    server.start()
    assert list(ddb.Session(*place(server)).run("schema(every).colDefs.typeString")) == TYPES


def test_other_doors_read_ordinary_arrow_values(server, client, filled):
    same(by_flight(server, "every"), ARROW)
    with client.subscribe("every", follow=False) as subscription:
        same(pa.Table.from_batches([delivery.data for delivery in subscription]), ARROW)
    answer = by_http(server, "sql?format=arrow", b"select * from every")
    same(pa.ipc.open_stream(answer).read_all(), ARROW)


def test_the_sdk_reads_what_other_doors_write(server, client, s, filled):
    for name in ["native", "flight", "http"]:
        declare(s, name)
    client.publish("native", ARROW)
    with flight.connect(f"grpc://{server.address}") as door:
        writer, _ = door.do_put(flight.FlightDescriptor.for_path("flight"), ARROW.schema)
        writer.write(ARROW)
        writer.close()
    stream = io.BytesIO()
    with pa.ipc.new_stream(stream, ARROW.schema) as writer:
        writer.write(ARROW)
    by_http(server, "tables/http?format=arrow", stream.getvalue())
    for name in ["native", "flight", "http"]:
        pd.testing.assert_frame_equal(s.run(name), filled)


@pytest.mark.parametrize("compress", [False, True])
def test_the_appender_writes_every_type(server, s, filled, compress):
    declare(s, "copy")
    session = ddb.Session(*place(server), compress=compress)
    # The SDK reads integers with nulls as floats, and cannot write those back.
    for name, kind in zip(NAMES, ARROW.schema.types, strict=True):
        if pa.types.is_integer(getattr(kind, "value_type", kind)):
            filled[name] = pd.Series(ARROW[name].to_pylist(), dtype=object)
    assert ddb.TableAppender(table_name="copy", conn=session).append(filled) == 2
    same(by_flight(server, "copy"), ARROW)


def test_a_subscriber_gets_every_type(server, filled):
    options = {"offset": 0, "msgAsTable": True, "batchSize": 2, "throttle": 0.1}
    with subscribed(place(server), "every", **options) as got:
        eventually(lambda: got)
    pd.testing.assert_frame_equal(got[0], filled)


def test_complex_numbers_and_points_are_pairs(server, s):
    s.run("share streamTable(complex(1 NULL, 2 NULL) as c, point(3 NULL, 4 NULL) as p) as plane")
    assert by_flight(server, "plane").to_pydict() == {"c": [[1, 2], None], "p": [[3, 4], None]}
    assert list(s.run("schema(plane).colDefs.typeString")) == ["COMPLEX", "POINT"]


def test_types_that_dolphindb_lacks_are_widened(client, s):
    types = {"u": "uint32", "t": "timestamp(us, Asia/Tokyo)", "d": "duration(ms)"}
    client.create_table("wide", types | {"l": "list<string>"})
    row = {"u": [4_000_000_000], "t": ["2024-01-01T09:00:00+09:00"], "d": ["2s"], "l": [["a", "b"]]}
    client.publish("wide", row)
    s.run("insert into wide values(1, 2024.01.01T00:00:01, 5, [`c`d])")
    found = s.run("select * from wide where t <= 2024.01.01T00:00:01")
    assert list(found["u"]) == [4_000_000_000, 1] and list(found["d"]) == [2000, 5]
    assert list(found["t"]) == list(pd.to_datetime(["2024-01-01T00:00:00", "2024-01-01T00:00:01"]))
    assert [list(words) for words in found["l"]] == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize(
    ("kind", "value", "words"),
    [
        ("MONTH", dt.date(2024, 2, 2), "not a whole MONTH"),
        ("STRING", "a\0b", "NUL"),
        ("IPADDR", "nowhere", "not an IP address"),
    ],
)
def test_a_value_that_the_protocol_cannot_carry_is_refused(client, s, kind, value, words):
    s.run(f"share streamTable(1:0, [`v], [{kind}]) as odd")
    client.publish("odd", {"v": [value]})
    with pytest.raises(RuntimeError, match=words):
        s.run("odd")
    assert s.run("size(odd)") == 1


@pytest.mark.filterwarnings("ignore:Pandas doesn't allow columns")
def test_uploads_come_back_in_every_form(s):
    frame = pd.DataFrame({"n": [1, 2], "text": ["a", "b"], "sym": ["x", "y"]})
    frame.__DolphinDB_Type__ = {"sym": ddb.settings.DT_SYMBOL}
    matrix = np.arange(6.0).reshape(2, 3)
    mixed = [1, "two", [3.5, None]]
    s.upload({"f": frame, "m": matrix, "l": mixed, "d": {"k": 1, "j": "b"}, "e": {1, 2}, "n": None})
    assert s.run("f").to_dict("list") == frame.to_dict("list")
    assert s.run("typestr(f.sym)") == "FAST SYMBOL VECTOR"
    assert (s.run("m")[0] == matrix).all()
    assert s.run("l")[:2] == [1, "two"] and s.run("l[2][0]") == 3.5
    assert (s.run("d"), s.run("e"), s.run("n")) == ({"k": 1, "j": "b"}, {1, 2}, None)
    assert list(s.run("exec text from f where n > 1")) == ["b"]
