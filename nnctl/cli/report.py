from pathlib import Path

import click

from nnctl.cli.display import progress_display
from nnctl.cli.options import format_option
from nnctl.cli.output import print_result


@click.command("report")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="report.html",
    show_default=True,
    help="The page to write.",
)
@format_option
def command(runs: tuple[Path, ...], output: Path, form: str | None) -> None:
    """Write one HTML page on a run, or comparing several.

    \b
    Examples:
      nnctl report runs/digits_cnn
      nnctl report runs/digits_mlp/* -o compared.html
    """
    from nnctl.api.report import report

    with progress_display() as display:
        result = report(runs, output, display)
    print_result(result, form)
