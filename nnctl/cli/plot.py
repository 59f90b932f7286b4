from dataclasses import asdict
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
@click.option("--forecasts", is_flag=True, help="Forecasts of held-out steps against the truth.")
@click.option("--activations", is_flag=False, flag_value="", metavar="[LAYER]", help="Units' mean activations.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="A .png or .svg file.")
@format_option
def command(
    runs: tuple[Path, ...],
    filters: str | None,
    reconstructions: bool,
    forecasts: bool,
    activations: str | None,
    output: Path | None,
    form: str | None,
) -> None:
    """Draw the curves of runs, also while they train, or what their models have learned.

    Curves go to the terminal unless -o is given.

    \b
    Examples:
      nnctl plot runs/digits_mlp
      nnctl plot runs/digits_mlp/1 runs/digits_mlp/2 -o curves.svg
      nnctl plot runs/load --forecasts -o forecasts.png
      nnctl plot runs/sparse_autoencoder --filters --reconstructions --activations -o learned.png
    """
    if filters is None and activations is None and not (reconstructions or forecasts):
        _plot_curves(runs, output, form)
        return
    if not output:
        raise click.UsageError("this picture needs a file; add -o FILE.png")
    from nnctl.api.plot import plot_models

    result = plot_models(
        runs,
        output,
        filters=filters,
        activations=activations,
        reconstructions=reconstructions,
        forecasts=forecasts,
        listener=say_notices,
    )
    print_result(result, form)


def _plot_curves(runs: tuple[Path, ...], output: Path | None, form: str | None) -> None:
    from nnctl.api.curves import curves, plot_curves

    if output:
        print_result(plot_curves(runs, output), form)
    else:
        from nnctl.cli.braille import Drawn

        charts = curves(runs)
        print_result({"charts": list(map(asdict, charts))}, form or "table", lambda result: map(Drawn, charts))
