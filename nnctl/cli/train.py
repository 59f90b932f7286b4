from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnctl.cli.display import progress_display
from nnctl.cli.options import config_argument, format_option, set_option
from nnctl.cli.output import Result, print_result
from nnctl.events import ignore
from nnctl.system.ranks import join

if TYPE_CHECKING:
    from rich.table import Table


@click.command("train")
@config_argument
@set_option
@click.option("--out", type=click.Path(path_type=Path), help="The run's folder. Default: runs/<config>/<n>.")
@click.option("--resume", is_flag=True, help="Go on with the run in --out, or with this config's latest.")
@click.option(
    "--from", "from_run", metavar="RUN", type=click.Path(path_type=Path), help="Start a new run from this run's model."
)
@format_option
def command(
    config: str, overrides: tuple[str, ...], out: Path | None, resume: bool, from_run: Path | None, form: str | None
) -> None:
    """Train the network of CONFIG, and write a run folder.

    CONFIG is a YAML file, or - for standard input. The result has the scores of the best
    checkpoint, and under `last` those of the last epoch.

    \b
    Examples:
      nnctl train configs/digits_mlp.yaml
      nnctl train configs/digits_mlp.yaml --set optimizer.lr=1e-2 --set layers.0.units=64
      nnctl train configs/digits_mlp.yaml --resume --set train.epochs=60
      nnctl train config.yaml --from runs/config/1 --set data.path=march.csv
      mpiexec -n 4 nnctl train config.yaml
      nnctl train config.yaml --out runs/first | jq .val_loss
    """
    from nnctl.api.train import train_this_rank

    is_first = join().rank == 0
    with progress_display() if is_first else nullcontext(ignore) as display:
        result = train_this_rank(config, overrides, out, display, resume=resume, from_run=from_run)
    if is_first:
        print_result(result, form, _tables)


def _tables(result: Result) -> Iterator["Table"]:
    from nnctl.cli.tables import facts, grid

    yield facts({key: result[key] for key in ("run", "checkpoint")})
    last = result["last"] or {}
    best = {"epoch": result["best_epoch"]} | {
        key: value for key, value in result.items() if key in last or key.startswith("val_")
    }
    if last.get("epoch", 0) == best["epoch"]:
        columns = {"checkpoint": best | last}
    else:
        columns = {"checkpoint": best, "last epoch": last}
    columns |= {"baseline": result["baseline"]} if result["baseline"] else {}
    yield grid(["", *columns], ([key, *(column.get(key) for column in columns.values())] for key in best | last))
