from pathlib import Path

import click

from nnctl.cli.options import format_option
from nnctl.cli.output import print_result


@click.command("examples")
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(path_type=Path))
@format_option
def command(folder: Path, form: str | None) -> None:
    """Write the example configs and their data into a folder.

    \b
    Example:
      nnctl examples tour | jq -r .first | xargs nnctl train
    """
    from nnctl.api.examples import write_examples

    print_result(write_examples(folder), form)
