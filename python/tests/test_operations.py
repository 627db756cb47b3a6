"""What each operation shows, and tells its listeners, over four cycles of one blink table."""

import pytest

import tabletide as tt
from tabletide import SortDirection, UpdateGraph, agg, merge, new_table, ring_table
from tabletide.stream import blink_to_append_only
from tabletide.stream.table_publisher import table_publisher

CYCLES = ["a1 b2 a3", "b4 c5", "", "a6"]
NAMES = new_table({"K": ["a", "b"], "Name": ["X", "Y"]})
QUOTES = new_table({"K": ["a", "a", "b"], "V": [0, 3, 2], "Q": ["p", "q", "r"]})


def shown(table):
    """Each row as its values, with nothing between and a dot for null."""
    rows = (row.values() for row in table.to_arrow().to_pylist())
    return " ".join("".join("." if value is None else str(value) for value in row) for row in rows)


def run(make, cycles=CYCLES):
    """The table, and for each cycle its rows and its counts of added, removed and modified."""
    graph, rows, counts = UpdateGraph(manual=True), [], []
    source, publisher = table_publisher("t", "K string, V int32", update_graph=graph)
    table = make(source)

    def note(update):
        counts[-1] = f"{len(update.added)}{len(update.removed)}{len(update.modified)}"

    table.listen(note, lambda error: None)
    for cycle in cycles:
        keys, values = ([None if r[n] == "." else r[n] for r in cycle.split()] for n in (0, 1))
        publisher.add({"K": keys, "V": values})
        counts.append("-")
        graph.step()
        rows.append(shown(table))
    return table, " | ".join(rows), " ".join(counts)


def diamond(t):
    sums = t.sum_by("K").natural_join(t.count_by("N", by="K"), "K")
    return sums.natural_join(t.last_by("K"), "K", "L=V")


LASTING = {
    "append only": (
        blink_to_append_only,
        "a1 b2 a3 | a1 b2 a3 b4 c5 | a1 b2 a3 b4 c5 | a1 b2 a3 b4 c5 a6",
        "300 200 - 100",
    ),
    "ring": (lambda t: ring_table(t, 2), "b2 a3 | b4 c5 | b4 c5 | c5 a6", "200 220 - 110"),
    "head": (lambda t: t.head(4), "a1 b2 a3" + " | a1 b2 a3 b4" * 3, "300 100 - -"),
    "tail": (lambda t: t.tail(2), "b2 a3 | b4 c5 | b4 c5 | c5 a6", "200 220 - 110"),
    "tail by": (
        lambda t: t.tail_by(1, "K"),
        "b2 a3 | a3 b4 c5 | a3 b4 c5 | b4 c5 a6",
        "200 210 - 110",
    ),
    "distinct": (lambda t: t.select_distinct("K"), "a b" + " | a b c" * 3, "200 100 - -"),
    "last": (lambda t: t.last_by("K"), "a3 b2 | a3 b4 c5 | a3 b4 c5 | a6 b4 c5", "200 101 - 001"),
    "first": (lambda t: t.first_by("K"), "a1 b2" + " | a1 b2 c5" * 3, "200 100 - -"),
    "least": (lambda t: t.min_by("K"), "a1 b2" + " | a1 b2 c5" * 3, "200 100 - -"),
    "sum": (lambda t: t.sum_by("K"), "a4 b2 | a4 b6 c5 | a4 b6 c5 | a10 b6 c5", "200 101 - 001"),
    "sum of a cycle": (
        lambda t: t.remove_blink().sum_by("K"),
        "a4 b2 | b4 c5 |  | a6",
        "200 111 020 100",
    ),
    "mean": (lambda t: t.view("V").avg_by(), "2.0 | 3.0 | 3.0 | 3.5", "100 001 - 001"),
    "count after a filter": (
        lambda t: t.where("V > 3").count_by("N"),
        " | 2 | 2 | 3",
        "- 100 - 001",
    ),
    "count of nothing": (
        lambda t: t.where("V > 3").agg_by(agg.count_("N"), preserve_empty=True),
        "0 | 2 | 2 | 3",
        "- 001 - 001",
    ),
    "count after aj": (
        lambda t: t.aj(QUOTES, ["K", "V"]).count_by("N"),
        "3 | 5 | 5 | 6",
        "100 001 - 001",
    ),
    "leaders": (
        lambda t: t.max_by("K").sort(["V", "K"], SortDirection.DESCENDING).head(2),
        "a3 b2 | c5 b4 | c5 b4 | a6 c5",
        "200 111 - 110",
    ),
    "diamond": (
        diamond,
        "a423 b212 | a423 b624 c515 | a423 b624 c515 | a1036 b624 c515",
        "200 101 - 001",
    ),
    "blink on the right": (
        lambda t: QUOTES.aj(t.update("W = V"), ["K", "V"], "W").view("W"),
        ". 3 2 | . . . | . . . | . . .",
        "002 002 - -",
    ),
}

BLINKING = {
    "where": (lambda t: t.where(["V > 2", "K <> 'c'"]), "a3 | b4 |  | a6", "100 110 010 100"),
    "update": (
        lambda t: t.update("W = V * 2"),
        "a12 b24 a36 | b48 c510 |  | a612",
        "300 230 020 100",
    ),
    "sort": (lambda t: t.sort_descending("V"), "a3 b2 a1 | c5 b4 |  | a6", "300 230 020 100"),
    "merge": (
        lambda t: merge([t, t]).view("V"),
        "1 2 3 1 2 3 | 4 5 4 5 |  | 6 6",
        "600 460 040 200",
    ),
    "lookup": (
        lambda t: t.natural_join(NAMES, "K"),
        "a1X b2Y a3X | b4Y c5. |  | a6X",
        "300 230 020 100",
    ),
    "aj": (lambda t: t.aj(QUOTES, ["K", "V"]), "a1p b2r a3q | b4r c5. |  | a6q", "300 230 020 100"),
}


@pytest.mark.parametrize("name", [*LASTING, *BLINKING])
def test_an_operation(name):
    make, *wanted = (LASTING | BLINKING)[name]
    table, *found = run(make)
    assert found == wanted
    assert table.is_blink == (name in BLINKING)


def test_nulls_in_aggregates():
    aggs = [agg.count_("N"), agg.sum_("S=V"), agg.avg("A=V"), agg.min_("Lo=V"), agg.last("L=V")]
    table, *_ = run(lambda t: t.agg_by([*aggs, agg.std("D=V")], "K"), ["a. .1 b2 b.", ".3 .5"])
    assert [tuple(row.values()) for row in table.to_arrow().to_pylist()] == [
        ("a", 1, None, None, None, None, None),
        (None, 3, 9, 3.0, 1, 5, 2.0),
        ("b", 2, 2, 2.0, 2, None, None),
    ]
    assert list(map(str, table.schema.types[1:5])) == ["int64", "int64", "double", "int32"]


def test_a_repeated_row_is_a_new_last_row_but_no_new_maximum():
    assert run(lambda t: t.last_by("K"), ["a1", "a1"])[2] == "100 001"
    assert run(lambda t: t.max_by("K"), ["a1", "a1"])[2] == "100 -"


def test_two_matches_fail_a_lookup():
    table, rows, _ = run(lambda t: NAMES.natural_join(t, "K"), ["a1", "", "a2 a3"])
    assert rows == "aX1 bY. | aX. bY. | aX. bY."
    assert "last_by" in table.failure


def test_a_late_table_starts_from_the_current_cycle():
    graph = UpdateGraph(manual=True)
    source, publisher = table_publisher("t", "V int32", update_graph=graph)
    for value in [1, 2, 4]:
        if value == 4:
            late = [source.sum_by(), ring_table(source, 5), ring_table(source, 5, initialize=False)]
        publisher.add({"V": [value]})
        graph.step()
    assert list(map(shown, late)) == ["6", "2 4", "4"]


def test_tables_that_never_change_have_every_operation():
    table = merge([QUOTES, QUOTES]).agg_by(agg.weighted_avg("V", "W=V"), "K").sort_descending("K")
    assert (shown(table), table.is_refreshing) == ("b2.0 a3.0", False)
    with pytest.raises(tt.SqlError, match="the columns are K, W"):
        table.where("w > 1")
