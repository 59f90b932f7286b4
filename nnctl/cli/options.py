"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path

import click

SPLITS = click.Choice(["train", "validation", "test"])

set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change one key of the config, such as layers.0.units=64. Repeatable.",
)
format_option = click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json"]),
    help="How to print the result. Default: a table on a terminal, otherwise JSON.",
)
device_option = click.option(
    "--device",
    type=click.Choice(["cpu", "cuda"]),
    default="cpu",
    help="Default: cpu, wherever the model was trained. The code for cuda has not yet run on a real GPU.",
)
data_set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="A key under data, such as data.image.size=64."
)
config_argument = click.argument("config", type=click.Path(allow_dash=True))
csv_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="How DATA is written, such as data.csv.encoding=cp1250.",
)


def _threshold(context: click.Context, option: click.Parameter, text: str | None) -> float | str | None:
    try:
        return text if text is None or text == "f1" else float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither a number nor f1") from None


threshold_option = click.option(
    "--threshold",
    metavar="NUMBER|f1",
    callback=_threshold,
    help="For two classes, the probability from which the positive one is predicted; f1 is the best on validation "
    "rows. For an autoencoder, the reconstruction error above which a row is an anomaly.",
)
interval_option = click.option(
    "--interval", type=float, metavar="SHARE", help="Add lower and upper, to cover this share of rows."
)


def data_files(context: click.Context, argument: click.Parameter, paths: tuple[str, ...]) -> tuple[str, ...]:
    """Numbered files come in natural order, also where the shell has expanded the glob."""
    if len(paths) < 3:
        return paths
    from nnctl.data.readers.paths import undo_shell_order

    return tuple(undo_shell_order(paths))


def rows_with_targets(command: Callable[..., None]) -> Callable[..., None]:
    """A checkpoint, and the rows on which to score it."""
    for parameter in (
        click.option("--y", metavar="KEY", help="The key of the targets in DATA."),
        click.option("--x", metavar="KEY", help="The key of the inputs in DATA."),
        click.option("--split", type=SPLITS, help="The rows to score."),
        click.argument("data", nargs=-1, callback=data_files, type=click.Path(allow_dash=True)),
        click.argument("checkpoint", type=click.Path(path_type=Path)),
    ):
        command = parameter(command)
    return command
