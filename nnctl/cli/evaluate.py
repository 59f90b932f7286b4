from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnctl.cli.options import csv_option, device_option, format_option, rows_with_targets
from nnctl.cli.output import Result, print_result, say_notices

if TYPE_CHECKING:
    from rich.table import Table

    from nnctl.data.settings import SplitName

MOST_DRAWN_CLASSES = 12


@click.command("eval")
@rows_with_targets
@click.option("--layers", is_flag=True, help="Add each layer's weight, gradient and activation statistics.")
@device_option
@csv_option
@format_option
def command(
    checkpoint: Path,
    data: tuple[str, ...],
    split: "SplitName | None",
    x: str | None,
    y: str | None,
    layers: bool,
    device: str,
    overrides: tuple[str, ...],
    form: str | None,
) -> None:
    """Score a trained model.

    CHECKPOINT is a file, a run folder, or runs/<config> for that config's newest run. Without DATA the
    run's own data is used. The test split is scored, else the validation split, else the rows there are.

    \b
    Examples:
      nnctl eval runs/digits_mlp
      nnctl eval runs/digits_mlp/1/last.safetensors --split validation
      nnctl eval runs/digits_mlp new.h5 --x images --y digits | jq .accuracy
    """
    from nnctl.api.data import csv_settings
    from nnctl.api.evaluate import evaluate

    csv = csv_settings(overrides)
    result = evaluate(checkpoint, data, split, x, y, say_notices, layers=layers, csv=csv, device=device)
    print_result(result, form, _tables)


def _tables(result: Result) -> Iterator["Table"]:
    from nnctl.cli.tables import facts, grid

    baseline = result.get("baseline", {})
    yield facts({key: value for key, value in result.items() if key not in baseline})
    if baseline:
        keys = [key for key in ("baseline", "seasonal_baseline") if key in result]
        scores = ([name, result[name], *(result[key][name] for key in keys)] for name in baseline)
        yield grid(["", "model", *(key.replace("_", " ") for key in keys)], scores)
    for key, title in (
        ("per_class", "class"),
        ("per_column", "column"),
        ("mean_activation", "mean activation"),
        ("layers", "layer"),
    ):
        if rows := result.get(key):
            yield grid([title, *next(iter(rows.values()))], ([name, *row.values()] for name, row in rows.items()))
    if 0 < len(names := [str(label) for label in result.get("classes", ())]) <= MOST_DRAWN_CLASSES:
        counts = (
            [name, *(count or "." for count in row)] for name, row in zip(names, result["confusion"], strict=True)
        )
        yield grid(["true \\ predicted", *names], counts)
