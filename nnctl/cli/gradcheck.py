from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from nnctl.cli.options import format_option, set_option
from nnctl.cli.output import Result, print_result, say_notices
from nnctl.errors import WorkError

if TYPE_CHECKING:
    from rich.table import Table


@click.command("gradcheck")
@click.argument("config", required=False, type=click.Path(allow_dash=True))
@set_option
@format_option
def command(config: str | None, overrides: tuple[str, ...], form: str | None) -> None:
    """Check backpropagation against finite differences.

    Checks the network of CONFIG on a few of its rows, or without one every component and plug-in.

    \b
    Examples:
      nnctl gradcheck
      nnctl gradcheck configs/sparse_autoencoder.yaml | jq .max_error
    """
    from nnctl.api.gradcheck import gradcheck

    result = gradcheck(config, overrides, say_notices)
    print_result(result, form, _tables)
    if failed := [tensor["name"] for tensor in result["tensors"] if tensor["status"] == "failed"]:
        raise WorkError(f"the gradient check failed for {', '.join(failed)}")


def _tables(result: Result) -> Iterator["Table"]:
    from nnctl.cli.tables import facts, grid

    rows = (tensor.values() for tensor in result["tensors"])
    yield grid(["tensor", "status", "error", "checked", "skipped"], rows, text_columns=2)
    yield facts(result)
