"""Flight SQL with the stock ADBC driver."""

import subprocess

import pyarrow as pa
import pytest
from adbc_driver_flightsql import DatabaseOptions, dbapi
from conftest import BINARY

TRADES = pa.table(
    {"sym": pa.array(["A", "B", "A"]).dictionary_encode(), "Price": [1.5, 2.5, None]},
)


@pytest.fixture
def connection(server):
    with dbapi.connect(f"grpc://{server.address}", autocommit=True) as connected:
        yield connected


@pytest.fixture
def cursor(connection):
    with connection.cursor() as opened:
        assert opened.adbc_ingest("trades", TRADES) == 3
        yield opened


def rows(cursor, query, parameters=None):
    cursor.execute(query, parameters)
    return cursor.fetchall()


def test_a_query_gives_rows_and_their_description(cursor):
    query = "select sym, sum(Price) as total from trades group by sym order by sym"
    assert rows(cursor, query) == [("A", 1.5), ("B", 2.5)]
    assert [column[0] for column in cursor.description] == ["sym", "total"]
    assert cursor.adbc_execute_schema(query).names == ["sym", "total"]


def test_a_query_with_no_rows_gives_its_schema(cursor):
    cursor.execute("select * from trades where Price > 9")
    empty = cursor.fetch_arrow_table()
    assert (empty.num_rows, empty.column_names) == (0, ["sym", "Price"])


def test_views_are_made_and_dropped_without_a_fetch(connection, cursor):
    cursor.execute("create view dear as select Price from trades where Price > 2")
    assert rows(cursor, "select * from dear where Price > ? and Price < ?", (1, 3)) == [(2.5,)]
    with connection.cursor() as other:
        other.adbc_statement.set_sql_query("drop view dear")
        other.adbc_statement.execute_update()
    assert rows(cursor, "select name from system.tables") == [("/trades",)]


def test_parameters_are_bound_afresh_for_each_run_and_stay_values(cursor):
    query = "select Price from trades where sym = $1 and Price > $2"
    assert rows(cursor, query, ("A", 1)) == [(1.5,)]
    assert rows(cursor, query, ("B", 1.0)) == [(2.5,)]
    assert rows(cursor, query, ("A' or 'a' = 'a", 0)) == []
    assert len(cursor.adbc_prepare(query)) == 2
    with pytest.raises(dbapi.Error, match="one row of parameters"):
        rows(cursor, query, pa.record_batch({"a": ["A", "B"], "b": [1, 2]}))


def test_a_large_result_streams_in_messages_that_the_driver_takes(cursor):
    count = 30_000
    names = pa.array([f"s{n}" for n in range(count)]).dictionary_encode()
    wide = pa.table({"n": range(count), "sym": names, "text": ["x" * 1000] * count})
    assert cursor.adbc_ingest("wide", wide.to_reader(10_000)) == count
    for order in ["", "order by n desc"]:
        cursor.execute(f"select * from wide {order}")
        got = cursor.fetch_arrow_table().sort_by("n")
        assert got.to_pydict() == wide.to_pydict()


def test_a_query_can_be_left_unfinished(connection, cursor):
    cursor.adbc_ingest("numbers", pa.table({"n": range(100_000)}))
    with connection.cursor() as endless:
        endless.execute("select a.n from numbers a, numbers b")
        assert endless.fetchone() is not None
    assert rows(cursor, "select count(*) from trades") == [(3,)]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("select nope from trades", "nope"),
        ("select * from missing", "missing"),
        ("select 1 / (length(sym) - 1) from trades", "zero"),
        ("copy trades to 'out.csv'", "(?i)select"),
    ],
)
def test_errors_reach_the_client(cursor, query, words):
    with pytest.raises((dbapi.Error, pa.ArrowException), match=words):
        rows(cursor, query)


def test_ingest_keeps_to_its_mode(connection, cursor):
    def count(table):
        return rows(cursor, f"select count(*) from {table}")[0][0]

    with pytest.raises(dbapi.Error, match="table_exists"):
        cursor.adbc_ingest("trades", TRADES, mode="create")
    with pytest.raises(dbapi.Error, match="no_such_table"):
        cursor.adbc_ingest("other", TRADES, mode="append")
    with pytest.raises(dbapi.NotSupportedError, match="temporary"):
        cursor.adbc_ingest("other", TRADES, temporary=True)
    with connection.cursor() as other, pytest.raises(dbapi.Error, match="public"):
        other.adbc_ingest("trades", TRADES, mode="append", db_schema_name="elsewhere")
    with pytest.raises(dbapi.Error, match="nested"):
        cursor.adbc_ingest("trades", pa.table({"nested": [{"a": 1}]}), mode="replace")
    cursor.adbc_ingest("trades", TRADES, mode="append")
    assert count("trades") == 6
    cursor.adbc_ingest("trades", pa.table({"n": [1]}), mode="replace")
    assert rows(cursor, "select * from trades") == [(1,)]
    for _ in range(2):
        cursor.adbc_ingest("other", TRADES, mode="create_append")
    assert count("other") == 6


def test_an_empty_table_is_made_from_an_empty_batch(cursor):
    with pytest.raises(dbapi.Error, match="send a batch"):
        cursor.adbc_ingest("empty", TRADES.schema.empty_table())
    assert cursor.adbc_ingest("empty", TRADES.to_batches()[0].slice(0, 0)) == 0
    assert rows(cursor, "select * from empty") == []


def test_every_listed_table_can_be_queried_by_its_listed_name(connection, cursor):
    cursor.adbc_ingest("md/Quotes", TRADES)
    [catalog] = connection.adbc_get_objects().read_all().to_pylist()
    found = set()
    for schema in catalog["catalog_db_schemas"]:
        for table in schema["db_schema_tables"]:
            names = [catalog["catalog_name"], schema["db_schema_name"], table["table_name"]]
            rows(cursor, "select * from " + ".".join(f'"{name}"' for name in names))
            columns = [column["column_name"] for column in table["table_columns"]]
            assert [column[0] for column in cursor.description] == columns
            found.add(".".join(names[1:]))
    assert found >= {"public.trades", "public.md/Quotes", "system.tables", "system.connections"}


def test_the_server_describes_itself(connection, cursor):
    assert connection.adbc_get_info()["vendor_name"] == "Tabletide"
    assert "TABLE" in connection.adbc_get_table_types()
    assert connection.adbc_get_table_schema("trades") == TRADES.schema
    with pytest.raises(dbapi.Error):
        connection.adbc_get_table_schema("missing")


def test_a_header_chooses_the_project(server, cursor):
    create = ["--server", server.address, "--project", "other", "create", "trades", "n int32"]
    subprocess.run([BINARY, *create], check=True, capture_output=True)
    header = {f"{DatabaseOptions.RPC_CALL_HEADER_PREFIX.value}tabletide-project": "other"}
    with dbapi.connect(f"grpc://{server.address}", header, autocommit=True) as other:
        assert other.adbc_get_table_schema("trades").names == ["n"]
        with other.cursor() as there:
            assert rows(there, "select count(*) from trades") == [(0,)]
