"""Data from pyarrow, pandas, polars and plain Python keeps its values, or is refused."""

import datetime as dt
import enum
import math
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import numbers, rows

import tabletide as tt

NOON = dt.datetime(2027, 1, 4, 12)
UTC_NOON = NOON.replace(tzinfo=dt.UTC)
FINE = pd.Timestamp("2027-01-04 12:00:00.000000001")
ID = UUID(int=7)
Side = enum.StrEnum("Side", "BUY")
Level = enum.IntEnum("Level", "LOW")


@pytest.fixture(scope="module")
def shared():
    with tt.open() as client:
        yield client


@pytest.fixture
def local(shared):
    yield shared
    shared.drop_table("t")


def ways_to_publish(client, value):
    def write_row():
        with client.writer("t") as writer:
            writer.write_row(value)

    return [
        write_row,
        lambda: client.publish_row("t", value),
        lambda: client.publish("t", {"v": [value]}),
        lambda: client.publish("t", pd.DataFrame({"v": pd.Series([value], dtype=object)})),
    ]


@pytest.mark.parametrize(
    ("column_type", "given", "stored"),
    [
        ("bool", True, True),
        ("bool", np.True_, True),
        ("int8", -128, -128),
        ("int32", 3.0, 3),
        ("int32", "12", 12),
        ("int32", Level.LOW, 1),
        ("int64", np.int16(5), 5),
        ("int64", pd.NA, None),
        ("int64", pa.scalar(4), 4),
        ("uint64", 2**64 - 1, 2**64 - 1),
        ("float32", 0.1, float(np.float32(0.1))),
        ("float64", 2, 2.0),
        ("float64", np.float64(0.1), 0.1),
        ("float64", Decimal("0.1"), 0.1),
        ("float64", -math.inf, -math.inf),
        ("decimal(38,0)", 10**30, Decimal(10**30)),
        ("decimal(5,2)", Decimal("1.50"), Decimal("1.50")),
        ("string", "naïve 🌊", "naïve 🌊"),
        ("string", None, None),
        ("symbol", Side.BUY, "buy"),
        ("symbol", np.str_("a"), "a"),
        ("binary", bytearray(b"\0\xff"), b"\0\xff"),
        ("uuid", ID, ID.bytes),
        ("date", NOON.date(), NOON.date()),
        ("time(us)", dt.time(1, 2, 3, 4), dt.time(1, 2, 3, 4)),
        ("timestamp", FINE, FINE),
        ("timestamp", FINE.to_datetime64(), FINE),
        ("timestamp", pd.NaT, None),
        ("timestamp", np.datetime64("NaT"), None),
        ("timestamp(ms)", np.datetime64(NOON, "ns"), NOON),
        ("timestamp(us, UTC)", UTC_NOON.astimezone(dt.timezone(dt.timedelta(hours=2))), UTC_NOON),
        ("duration(us)", dt.timedelta(-1, 1, 1), dt.timedelta(-1, 1, 1)),
        ("duration", pd.Timedelta(-1, "ns"), pd.Timedelta(-1, "ns")),
        ("duration(ms)", np.timedelta64(2_000_000, "ns"), dt.timedelta(milliseconds=2)),
        ("duration(s)", np.timedelta64(-2, "D"), dt.timedelta(-2)),
        ("list<list<string>>", [("a", None), None, []], [["a", None], None, []]),
        ("list<float32>", np.array([0.5, 2]), [0.5, 2.0]),
        ("list<date>", [NOON.date()], [NOON.date()]),
    ],
)
def test_a_python_value_is_read_as_its_columns_type(local, column_type, given, stored):
    local.create_table("t", {"v": column_type})
    for publish in ways_to_publish(local, given):
        publish()
    assert rows(local, "t") == {"v": [stored] * 4}


@pytest.mark.parametrize(
    ("column_type", "given"),
    [
        ("int8", 128),
        ("int64", 1.5),
        ("int64", 2**64),
        ("int64", True),
        ("int64", [1]),
        ("int64", np.True_),
        ("int64", np.timedelta64(5, "ns")),
        ("int64", pa.scalar(5, pa.timestamp("s"))),
        ("int64", np.datetime64(5, "ns")),
        ("float32", 1e39),
        ("float64", 2**53 + 1),
        ("float64", Decimal("0.12345678901234567890123")),
        ("decimal(5,2)", Decimal("1.505")),
        ("string", 1),
        ("string", NOON),
        ("string", object()),
        ("string", "\ud800"),
        ("date", NOON),
        ("timestamp", UTC_NOON),
        ("timestamp", dt.time(1)),
        ("timestamp(UTC)", NOON),
        ("timestamp(us)", FINE),
        ("duration", np.timedelta64(1, "M")),
        ("list<int8>", [1, 300]),
        ("list<string>", "abc"),
    ],
    ids=ascii,
)
def test_a_value_that_would_change_is_refused(local, column_type, given):
    local.create_table("t", {"v": column_type})
    for publish in ways_to_publish(local, given):
        with pytest.raises(tt.BadValueError, match='column "v"') as raised:
            publish()
        assert raised.value.outcome == "not_written"
    assert rows(local, "t") == {"v": []}


def test_a_refusal_names_the_row(local):
    local.create_table("t", {"v": "timestamp(UTC)"})
    with pytest.raises(tt.BadValueError, match=r"row 1.*zone") as raised:
        local.publish("t", {"v": [UTC_NOON, NOON]})
    assert raised.value.rows == range(1, 2)


def test_a_named_zone_places_times_that_have_none():
    with tt.open(zone="Europe/Paris") as client:
        client.create_table("t", {"v": "timestamp(us, UTC)"})
        for publish in ways_to_publish(client, NOON):
            publish()
        client.publish("t", pd.DataFrame({"v": [NOON]}))
        assert rows(client, "t") == {"v": [UTC_NOON.replace(hour=11)] * 5}


def test_pandas_works_as_it_comes(local):
    local.create_table(
        "t", "ts timestamp, f float64, i int32, m int64, c symbol, o string, s symbol, b bool"
    )
    frame = pd.DataFrame(
        {
            "ts": [NOON, pd.NaT],
            "f": [1.5, np.nan],
            "i": [1, np.nan],
            "m": pd.array([2**62 + 1, None], dtype="Int64"),
            "c": pd.Categorical(["a", None]),
            "o": pd.Series(["x", np.nan], dtype=object),
            "s": ["y", None],
            "b": [True, None],
        }
    )
    first = [NOON, 1.5, 1, 2**62 + 1, "a", "x", "y", True]
    local.publish("t", frame)
    local.publish("t", frame.set_index("ts"))
    local.publish("t", frame.set_index(["c", "i"], drop=False))
    local.publish("t", frame.set_axis([7, 9]))
    local.publish("t", dict(frame.items()))
    assert local.publish("t", frame[:0]).offsets == range(10, 10)
    assert rows(local, "t") == {n: [v, None] * 5 for n, v in zip(frame, first, strict=True)}
    with pytest.raises(tt.SchemaError, match='"key" is not in the table'):
        local.publish("t", frame.rename_axis("key"))
    with pytest.raises(tt.SchemaError, match="period"):
        local.publish("t", frame.assign(ts=pd.period_range("2027", periods=2, freq="D")))


def test_polars_works_as_it_comes(local):
    local.create_table("t", "s string, c symbol, e symbol, l list<string>, n int8, ts timestamp")
    values = {
        "s": ["longer than twelve bytes", None],
        "c": ["a", None],
        "e": ["y", "x"],
        "l": [["p"], None],
        "n": [None, None],
        "ts": [NOON, None],
    }
    frame = pl.DataFrame(values, schema_overrides={"c": pl.Categorical, "e": pl.Enum(["x", "y"])})
    local.publish("t", frame)
    local.publish("t", pl.concat([frame, frame], rechunk=False))
    local.publish("t", frame.to_dict())
    local.publish("t", frame.clear())
    assert rows(local, "t") == {name: column * 4 for name, column in values.items()}
    delivery = local.subscribe("t", offset=0, stop=2).poll(10)
    assert pl.DataFrame(delivery).to_dict(as_series=False) == values


def test_chunks_slices_and_streams_are_each_one_publish(local):
    local.create_table("t", {"v": "symbol"})
    names = [str(n) for n in range(200)]
    narrow = pa.dictionary(pa.int8(), pa.string())
    table = pa.table({"v": pa.chunked_array([names[:100], names[100:]]).cast(narrow)})
    assert local.publish("t", table).offsets == range(200)
    local.publish("t", table.to_reader())
    local.publish("t", table.to_batches()[0].slice(98))
    local.publish("t", {"v": np.array(["n"])})
    assert rows(local, "t") == {"v": [*names, *names, "98", "99", "n"]}


def test_data_of_the_wrong_shape_is_refused(local):
    local.create_table("t", {"a": "string", "b": "int64"})
    for data, words in [
        ({}, "missing"),
        (pa.array([1]), "cannot be read as a table"),
        ({"a": ["x"]}, '"b" is missing'),
        ({"a": ["x"], "b": [1], "c": [2]}, '"c" is not in the table'),
        ({"a": ["x"], "b": [1, 2]}, "differ in length"),
        ({"a": "xy", "b": [1, 2]}, "must be a list"),
    ]:
        with pytest.raises(tt.SchemaError, match=words):
            local.publish("t", data)
    with pytest.raises(TypeError, match="dict of columns"):
        local.publish("t", [("x", 1)])
    assert rows(local, "t")["a"] == []


def test_a_delivery_is_not_copied_and_outlives_its_subscription(local):
    numbers(local, 1000)
    with local.subscribe("t", offset=0) as subscription:
        delivery = subscription.poll(10)
    first, second = delivery.data, pa.record_batch(delivery)
    del delivery, subscription
    assert first["n"].buffers()[1].address == second["n"].buffers()[1].address
    assert first["n"].to_pylist() == list(range(1000))
