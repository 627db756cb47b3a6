"""Blink tables, which have only the rows of the current cycle."""

from .._table import Table

__all__ = ["blink_to_append_only"]


def blink_to_append_only(table: Table) -> Table:
    """Keeps the rows that a blink table has now, and all that come after."""
    return table._then(table._inner.to_append_only())
