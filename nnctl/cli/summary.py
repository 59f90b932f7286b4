from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnctl.cli.options import format_option, set_option
from nnctl.cli.output import Result, print_result, say_notices

if TYPE_CHECKING:
    from rich.table import Table


@click.command("summary")
@click.argument("source", metavar="CONFIG|CHECKPOINT", type=click.Path(path_type=Path, allow_dash=True))
@set_option
@format_option
def command(source: Path, overrides: tuple[str, ...], form: str | None) -> None:
    """Show a network's layers, sizes and costs.

    FLOPs are those of the matrix products in one row's forward pass.

    \b
    Examples:
      nnctl summary configs/digits_mlp.yaml
      nnctl summary runs/digits_mlp | jq .parameters
    """
    from nnctl.api.summary import summary

    print_result(summary(source, overrides, say_notices), form, _tables)


def _tables(result: Result) -> Iterator["Table"]:
    from rich.filesize import decimal

    from nnctl.cli.tables import facts, grid

    rows = [["input", "", "", result["input_shape"], "", ""], *(layer.values() for layer in result["layers"])]
    yield grid(["layer", "type", "activation", "output", "parameters", "FLOPs"], rows, text_columns=3)
    yield facts(
        {
            "task": f"{result['task']}, with {result['loss']}",
            "parameters": f"{result['parameters']:,} ({result['trainable_parameters']:,} trainable)",
            "FLOPs a row": result["flops"],
            "weights": decimal(result["weight_bytes"]),
            "training": f"{decimal(result['training_bytes'])}, without the data",
        }
    )
