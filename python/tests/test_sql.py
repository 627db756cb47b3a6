"""Queries from Python."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import numbers

import tabletide as tt


def test_a_query_gives_a_table_even_of_no_rows(client):
    numbers(client, 5)
    assert client.sql("select sum(n) as total from t").to_pydict() == {"total": [10]}
    assert client.sql("select n from t where n > 9").to_pydict() == {"n": []}


@pytest.mark.parametrize(
    "value",
    [
        "x' or 1=1 --",
        -1,
        2**64 - 1,
        0.1,
        True,
        None,
        Decimal("1.50"),
        dt.date(2027, 1, 4),
        dt.datetime(2027, 1, 4, tzinfo=dt.UTC),
        pd.Timestamp("2027-01-04 00:00:00.000000001"),
    ],
    ids=repr,
)
def test_a_parameter_stays_the_value_that_it_is(client, value):
    assert client.sql("select $2 as v, $1 as n", [1, value]).to_pylist() == [{"v": value, "n": 1}]


def test_a_result_streams(client):
    numbers(client)
    for _ in range(4):
        client.publish("t", {"n": np.arange(500_000)})
    reader = client.sql_stream("select n from t")
    assert isinstance(reader, pa.RecordBatchReader)
    sizes = [batch.num_rows for batch in reader]
    assert len(sizes) > 1 and sum(sizes) == 2_000_000


def test_mistakes_are_sql_errors(client):
    numbers(client, 2)
    for mistake in (
        lambda: client.sql("select nope from t"),
        lambda: client.sql("select 1 / n from t"),
        lambda: client.sql_stream("select 1 / n from t").read_all(),
        lambda: client.subscribe("t", where="nope > 1"),
    ):
        with pytest.raises(tt.SqlError):
            mistake()
    with pytest.raises(TypeError, match="list or tuple"):
        client.sql("select $1", "abc")
