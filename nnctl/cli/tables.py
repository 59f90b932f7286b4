"""Results as tables for a terminal."""

from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.table import Table

from nnctl.wording import printable, rounded


def cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return rounded(value)
        case list() if all(isinstance(item, int) for item in value):
            return " x ".join(map(str, value))
    return printable(str(value))


def facts(values: Mapping[str, object]) -> Table:
    """The single values of a result, one a line."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim")
    table.add_column(overflow="fold")
    for key, value in values.items():
        if not isinstance(value, dict | list):
            table.add_row(key, cell(value))
        elif key in ("inputs", "outputs", "runs"):
            table.add_row(key, cell(", ".join(value)))
    return table


def grid(headers: Sequence[str], rows: Iterable[Iterable[object]], text_columns: int = 1) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        table.add_column(printable(header), justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(cell, row))
    return table
