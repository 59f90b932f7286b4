from pathlib import Path

import click

from nnctl.cli.options import format_option
from nnctl.cli.output import print_result, say_notices


@click.command("plot")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--filters", is_flag=False, flag_value="", metavar="[LAYER]", help="A layer's filters. Default: the first."
)
@click.option("--reconstructions", is_flag=True, help="An autoencoder's inputs beside its outputs.")
@click.option("--activations", is_flag=False, flag_value="", metavar="[LAYER]", help="Units' mean activations.")
@click.option("-o", "--output", type=click.Path(path_type=Path), required=True, help="A .png or .svg file.")
@format_option
def command(
    runs: tuple[Path, ...],
    filters: str | None,
    reconstructions: bool,
    activations: str | None,
    output: Path,
    form: str | None,
) -> None:
    """Draw what one run, or several side by side, have learned.

    \b
    Examples:
      nnctl plot runs/sparse_autoencoder --filters -o filters.png
      nnctl plot runs/sparse_autoencoder --reconstructions --activations -o check.png
      nnctl plot runs/kmeans runs/gmm --filters conv2d_1 -o compared.png
    """
    if filters is None and activations is None and not reconstructions:
        raise click.UsageError("say what to draw: --filters, --reconstructions or --activations")
    from nnctl.api.plot import plot_models

    result = plot_models(
        runs, output, filters=filters, activations=activations, reconstructions=reconstructions, listener=say_notices
    )
    print_result(result, form)
