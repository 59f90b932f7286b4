from pathlib import Path

import click

from nnctl.cli.options import format_option
from nnctl.cli.output import print_result, say_notices


@click.command("export")
@click.argument("checkpoint", type=click.Path(path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), required=True, help="The .onnx file to write.")
@format_option
def command(checkpoint: Path, output: Path, form: str | None) -> None:
    """Write a model as ONNX, with its preprocessing and class names inside.

    \b
    Example:
      nnctl export runs/digits_cnn -o digits.onnx
    """
    from nnctl.api.export import export

    print_result(export(checkpoint, output, say_notices), form)
