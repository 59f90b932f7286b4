import sys

import click

from nnctl.cli.output import print_json


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of a config, for editors.

    \b
    Example:
      nnctl schema > nnctl.schema.json
    """
    from nnctl.config.schema import config_schema

    print_json(config_schema(with_plugins=True), indent=2 if sys.stdout.isatty() else None)
