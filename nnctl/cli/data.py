import click

from nnctl.cli.display import progress_display
from nnctl.cli.options import format_option
from nnctl.cli.output import print_result


@click.group("data")
def command() -> None:
    """Work with data sets."""


@command.command()
@click.argument("name", type=click.Choice(["mnist", "fashion-mnist"], case_sensitive=False))
@format_option
def fetch(name: str, form: str | None) -> None:
    """Download a data set into the cache, and print where it is.

    A config with `data: {name: mnist}` does this by itself.

    \b
    Example:
      nnctl data fetch fashion-mnist | jq -r .path
    """
    from nnctl.data import downloads

    with progress_display() as display:
        path = downloads.fetch(name, display)
    print_result({"name": name, "path": str(path), "source": downloads.DOWNLOADS[name].credit}, form)
