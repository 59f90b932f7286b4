from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnctl.cli.options import device_option, interval_option, threshold_option
from nnctl.cli.output import print_result, say_notices

if TYPE_CHECKING:
    from nnctl.data.preprocessing import Threshold


@click.command("serve")
@click.argument("checkpoint", type=click.Path(path_type=Path))
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 lets other machines in.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks a free one.")
@click.option(
    "--max-body",
    type=click.IntRange(1),
    default=16,
    show_default=True,
    metavar="MB",
    help="A larger request gets the status 413.",
)
@threshold_option
@interval_option
@device_option
def command(
    checkpoint: Path,
    host: str,
    port: int,
    max_body: int,
    threshold: "Threshold | None",
    interval: float | None,
    device: str,
) -> None:
    """Answer HTTP requests for predictions, as MLflow's scoring server does.

    \b
    Example:
      nnctl serve runs/passengers &
      curl localhost:8000/invocations -H 'Content-Type: text/csv' --data-binary @new.csv
    """
    from nnctl.api.serve import serve

    serve(
        checkpoint,
        host,
        port,
        say_notices,
        lambda result: print_result(result, None),
        most_bytes=max_body * 1_000_000,
        threshold=threshold,
        interval=interval,
        device=device,
    )
