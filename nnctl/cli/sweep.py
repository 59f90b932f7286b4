from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnctl.cli.display import progress_display
from nnctl.cli.options import config_argument, format_option, set_option
from nnctl.cli.output import Result, print_result

if TYPE_CHECKING:
    from rich.table import Table


@click.command("sweep")
@config_argument
@set_option
@click.option("--out", type=click.Path(path_type=Path), help="The sweep's folder. Default: runs/<config>-sweep.")
@click.option("--workers", type=click.IntRange(min=1), help="Trials at a time, one core each. Default: all cores.")
@click.option(
    "--storage",
    metavar="URL",
    envvar="NNCTL_STORAGE",
    help="A database that machines share, in place of the folder's journal.",
)
@format_option
def command(
    config: str,
    overrides: tuple[str, ...],
    out: Path | None,
    workers: int | None,
    storage: str | None,
    form: str | None,
) -> None:
    """Search for good settings, and write the best config.

    The same command again goes on with a sweep that was stopped. CONFIG needs a block such as:

    \b
      sweep:
        folds: 5
        parameters:
          layers.0.units: [32, 64, 128]
          optimizer.lr: {min: 1e-4, max: 1e-1, log: true}

    \b
    Example:
      nnctl sweep configs/digits_sweep.yaml | jq -r .config | xargs nnctl train
    """
    from nnctl.api.sweep import sweep

    with progress_display() as display:
        result = sweep(config, overrides, out, workers=workers, storage=storage, listener=display)
    print_result(result, form, _tables)


def _tables(result: Result) -> Iterator["Table"]:
    from nnctl.cli.tables import facts, grid

    keys = [key for key in ("trial", "status", "score", "deviation") if result["best"][key] is not None]
    headers = [result["metric"] if key == "score" else key for key in keys] + list(result["best"]["parameters"])
    yield grid(
        headers, ([*map(trial.get, keys), *trial["parameters"].values()] for trial in result["trials"]), text_columns=2
    )
    yield facts({"best config": result["config"]})
