"""A table's first and last rows, for a terminal or a notebook."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

_EDGE_ROWS = 10
_CELL_CHARACTERS = 40


def as_text(title: str, table: pa.Table) -> str:
    columns = _columns(table)
    widths = [max(map(len, column)) for column in columns]
    lines = ("  ".join(map(str.rjust, row, widths)) for row in zip(*columns, strict=True))
    return "\n".join([_printable(title), *lines])


def as_html(title: str, table: pa.Table) -> str:
    def row(tag: str, cells: tuple[str, ...]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

    names, *rows = zip(*_columns(table), strict=True)
    # The classes keep a notebook from reading dollar signs as mathematics.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(title)}</caption>'
        f"<thead>{row('th', names)}</thead>"
        f"<tbody>{''.join(row('td', cells) for cells in rows)}</tbody></table>"
    )


def _columns(table: pa.Table) -> list[list[str]]:
    """Each column's name and cells."""

    def cells(column: pa.ChunkedArray) -> list[str]:
        if len(column) <= 2 * _EDGE_ROWS:
            return list(map(_text, column))
        return [*map(_text, column[:_EDGE_ROWS]), "…", *map(_text, column[-_EDGE_ROWS:])]

    named = zip(table.column_names, table.columns, strict=True)
    return [[_printable(_short(text)) for text in (name, *cells(column))] for name, column in named]


def _text(value: pa.Scalar) -> str:
    import pyarrow as pa

    if not value.is_valid:
        return "null"
    if pa.types.is_list(value.type):
        return f"[{', '.join(map(_text, value.values[:_CELL_CHARACTERS]))}]"
    if pa.types.is_duration(value.type):
        return f"{value.value}{value.type.unit}"
    # Python's own types would lose nanoseconds, and add digits to a float32.
    if pa.types.is_temporal(value.type) or pa.types.is_floating(value.type):
        value = value.cast(pa.string())
    return str(value.as_py())


def _short(text: str) -> str:
    return text if len(text) <= _CELL_CHARACTERS else text[: _CELL_CHARACTERS - 1] + "…"


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
