from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnctl.cli.display import progress_display
from nnctl.cli.options import SPLITS, csv_option, data_files, device_option, interval_option, threshold_option
from nnctl.cli.output import print_bytes, say_notices

if TYPE_CHECKING:
    from nnctl.data.preprocessing import Threshold
    from nnctl.data.settings import SplitName


@click.command("predict")
@click.argument("checkpoint", type=click.Path(path_type=Path))
@click.argument("data", nargs=-1, callback=data_files, type=click.Path(allow_dash=True))
@click.option("--x", metavar="KEY", help="The key of the inputs in DATA.")
@click.option("--keep", multiple=True, metavar="COLUMN", help="Pass a column of the input on. Repeatable.")
@click.option("--layer", metavar="NAME", help="Give this layer's outputs in place of predictions.")
@threshold_option
@interval_option
@click.option("--split", type=SPLITS, help="Predict this split of the run's own data, and add actual.")
@click.option("--stretches", is_flag=True, help="For an autoencoder of windows: a row for each anomalous stretch.")
@click.option("--keep-going", is_flag=True, help="For JSON Lines: answer a bad line with an error object, and go on.")
@click.option(
    "--format", "form", type=click.Choice(["csv", "jsonl"]), help="Default: CSV, or as the name after -o says."
)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="A .csv, .jsonl or .h5 file. Default: standard output."
)
@click.option("--force", is_flag=True, help="Replace an HDF5 file that is already there.")
@device_option
@csv_option
def command(
    checkpoint: Path,
    data: tuple[str, ...],
    x: str | None,
    keep: tuple[str, ...],
    layer: str | None,
    threshold: "Threshold | None",
    interval: float | None,
    split: "SplitName | None",
    stretches: bool,
    keep_going: bool,
    form: str | None,
    output: Path | None,
    force: bool,
    device: str,
    overrides: tuple[str, ...],
) -> None:
    """Write one row of predictions for each row of DATA, or of standard input.

    For a forecast, DATA is the history, and the rows are the steps that follow each series.

    \b
    Examples:
      nnctl predict runs/passengers new.csv --keep PassengerId
      nnctl predict runs/price --split test --interval 0.9
      nnctl predict runs/photos *.jpg
      nnctl predict runs/sensors sensors.h5 --layer code -o features.h5
      tail -f events.jsonl | nnctl predict runs/events --keep-going
    """
    from nnctl.api.data import csv_settings
    from nnctl.api.predict import JSON_SUFFIXES, TrainedModel, as_text, save, save_text

    if split and (data or x):
        raise click.UsageError("--split predicts the run's own data, so it takes no DATA and no --x")
    data, output = data or ("-",), None if output == Path("-") else output
    if keep_going and (split or stretches or form == "csv" or (output and output.suffix.lower() not in JSON_SUFFIXES)):
        raise click.UsageError(
            "--keep-going reads JSON Lines from DATA, and writes them to standard output or a .jsonl file"
        )
    with progress_display() if output else nullcontext(say_notices) as display:
        model = TrainedModel(checkpoint, display, csv_settings(overrides), device=device)
        if output:
            model.check_output(output, data, force=force)
        if keep_going:
            answers = model.answer_lines(data, x, keep, layer, threshold=threshold, interval=interval)
            return save_text(answers, output) if output else print_bytes(answers)
        blocks = model.stream(
            data, x, keep, layer, threshold=threshold, interval=interval, split=split, stretches=stretches
        )
        return save(blocks, output, form, layer) if output else print_bytes(as_text(blocks, form))
