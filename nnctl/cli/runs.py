from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnctl.cli.options import format_option
from nnctl.cli.output import Result, print_result

if TYPE_CHECKING:
    from rich.table import Table

SHOWN = ("run", "status", "epochs", "val_loss", "val_accuracy", "val_rmse")


@click.command("runs")
@click.argument("folder", metavar="[DIR]", default="runs", type=click.Path(path_type=Path))
@click.option("--sort", metavar="KEY", help="Order by a score, the best first, or by any other column.")
@click.option("--reverse", is_flag=True, help="Turn the order round.")
@format_option
def command(folder: Path, sort: str | None, reverse: bool, form: str | None) -> None:
    """List runs, with their status and the scores of their best epoch.

    \b
    Examples:
      nnctl runs --sort val_accuracy
      nnctl runs runs/digits_mlp --sort val_loss | jq -r '.runs[0].run'
    """
    from nnctl.api.runs import list_runs

    def tables(result: Result) -> Iterator["Table"]:
        from nnctl.cli.tables import grid

        runs = result["runs"]
        loss = None if all("val_loss" in run for run in runs) else "loss"
        keys = [key for key in dict.fromkeys((*SHOWN, loss, sort)) if key and any(key in run for run in runs)]
        yield grid(keys or ["no runs"], (map(run.get, keys) for run in runs), text_columns=2)

    print_result(list_runs(folder, sort, reverse=reverse), form, tables)
