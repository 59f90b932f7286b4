from typing import Any

import click

from nnctl.cli.display import progress_display
from nnctl.cli.options import data_files, data_set_option
from nnctl.cli.output import print_bytes


@click.command("init")
@click.argument("data", nargs=-1, callback=data_files, required=True, type=click.Path(allow_dash=True))
@click.option("--target", "targets", multiple=True, metavar="COLUMN", help="The column or key to predict. Repeatable.")
@click.option(
    "--task",
    type=click.Choice(["classification", "multilabel", "regression", "multitarget", "autoencoder", "forecast"]),
    help="Default: going by the targets.",
)
@click.option("--horizon", type=click.IntRange(1), metavar="STEPS", help="How far to forecast. Default: one season.")
@click.option("--window", type=click.IntRange(1), metavar="STEPS", help="Learn from windows of so many rows.")
@click.option("--from-scratch", is_flag=True, help="Use no pretrained weights, so that training downloads nothing.")
@data_set_option
def command(
    data: tuple[str, ...], targets: tuple[str, ...], task: str | None, overrides: tuple[str, ...], **choices: Any
) -> None:
    """Print a commented config that trains on DATA.

    \b
    Examples:
      nnctl init passengers.csv --target Survived > passengers.yaml
      nnctl init load.csv --task forecast --target load --horizon 24 > load.yaml
      nnctl init photos/ > photos.yaml
      nnctl init sensors.h5 --task autoencoder | nnctl train -
    """
    from nnctl.api.init import init

    with progress_display() as display:
        text = init(data, targets, task, overrides, display, **choices)
    print_bytes([text.encode()])
