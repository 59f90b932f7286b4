from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nnctl.cli.display import progress_display
from nnctl.cli.options import csv_option, device_option, format_option, rows_with_targets
from nnctl.cli.output import Result, print_result

if TYPE_CHECKING:
    from rich.table import Table


@click.command("explain")
@rows_with_targets
@click.option("--repeats", type=click.IntRange(1), default=5, show_default=True, help="Shuffles of each column.")
@click.option("--rows", type=click.IntRange(2), help="The most rows to use. Default: up to 20,000, by their cost.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Of the sample and the shuffles.")
@device_option
@csv_option
@format_option
def command(checkpoint: Path, overrides: tuple[str, ...], form: str | None, **options: Any) -> None:
    """Rank the input columns by how much a model relies on them.

    A column's importance is the rise in loss when it is shuffled among the rows. The rows are
    those that `nnctl eval` would score.

    \b
    Examples:
      nnctl explain runs/price
      nnctl explain runs/price new.csv --repeats 20 | jq .importance
    """
    from nnctl.api.data import csv_settings
    from nnctl.api.explain import explain

    with progress_display() as display:
        result = explain(checkpoint, listener=display, csv=csv_settings(overrides), **options)
    print_result(result, form, _tables)


def _tables(result: Result) -> Iterator["Table"]:
    from nnctl.cli.tables import facts, grid

    yield facts(result)
    rows = ([name, rise, result["importance_std"][name]] for name, rise in result["importance"].items())
    yield grid(["column", "importance", "std"], rows)
