from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnctl.cli.options import format_option, set_option
from nnctl.cli.output import Result, print_result, say_notices

if TYPE_CHECKING:
    from rich.table import Table

SMALL_SHARE = 0.005  # of a step; the table gives the kernels below it one line together


@click.command("summary")
@click.argument("source", metavar="CONFIG|CHECKPOINT", type=click.Path(path_type=Path, allow_dash=True))
@set_option
@click.option("--time", "timed", is_flag=True, help="Also time a training step, layer by layer.")
@click.option("--kernels", is_flag=True, help="Also list the compiled step's kernels, with their times.")
@format_option
def command(source: Path, overrides: tuple[str, ...], timed: bool, kernels: bool, form: str | None) -> None:
    """Show a network's layers, sizes and costs.

    FLOPs are those of the matrix products in one row's forward pass. The table of kernels adds up the smallest in
    one line, and JSON has them all.

    \b
    Examples:
      nnctl summary configs/digits_mlp.yaml
      nnctl summary configs/digits_cnn.yaml --time
      nnctl summary configs/digits_cnn.yaml --kernels
      nnctl summary runs/digits_mlp | jq .parameters
    """
    from nnctl.api.summary import summary

    print_result(summary(source, overrides, say_notices, timed=timed, kernels=kernels), form, _tables)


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
    if timing := result.get("timing"):
        parts = [*timing["parts"], timing | {"name": f"a step of {timing['rows']} rows", "share": 1}]
        rows = [
            [
                part["name"],
                f"{1000 * part['seconds']:.3f}",
                f"{part['share']:.0%}",
                part["gflops"] and round(part["gflops"]),
            ]
            for part in parts
        ]
        yield grid(["time", "ms", "share", "GFLOP/s"], rows)
    if kernels := result.get("kernels"):
        headers = ["stage", "layer", "operations", "loops", "tasks", "block", "µs", "share"]
        yield grid(headers, _kernel_rows(kernels), text_columns=4)


def _kernel_rows(kernels: list[Result]) -> Iterator[list[object]]:
    total = sum(kernel["seconds"] for kernel in kernels)
    least = min(SMALL_SHARE, 1 / len(kernels)) * total

    def times(seconds: float) -> list[str]:
        return [f"{1e6 * seconds:,.1f}", f"{seconds / total:.1%}"]

    for kernel in kernels:
        if kernel["seconds"] >= least:
            operations = " ".join(dict.fromkeys(kernel["operations"]))
            sizes = ["x".join(map(str, kernel["shape"])), kernel["tasks"], kernel["block_size"] or ""]
            yield [kernel["stage"], kernel["layer"], operations, *sizes, *times(kernel["seconds"])]
    if small := [kernel["seconds"] for kernel in kernels if kernel["seconds"] < least]:
        yield ["", "", f"smaller kernels ({len(small)})", "", "", "", *times(sum(small))]
    yield ["", "", f"all kernels ({len(kernels)})", "", "", "", *times(total)]
