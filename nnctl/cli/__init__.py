"""The command line: parse, call, print. Commands import their work only when they run, so help is quick."""

import io
import signal
import sys
from types import FrameType

import click

from nnctl import __version__
from nnctl.cli import data, evaluate, gradcheck, init, plot, predict, schema, summary, train
from nnctl.cli.output import say
from nnctl.errors import NnctlError, StoppedError, WorkError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="nnctl", message="%(prog)s %(version)s")
def nnctl() -> None:
    """Train neural networks from a YAML file.

    Results go to standard output: a table on a terminal, and one line of JSON in a pipe.

    \b
    Examples:
      nnctl init table.csv --target price > price.yaml
      nnctl train price.yaml
      nnctl eval runs/price
      nnctl predict runs/price new.csv
      nnctl train config.yaml | jq -r .checkpoint | xargs nnctl eval | jq .accuracy
    """


for module in (init, train, evaluate, predict, gradcheck, summary, plot, data, schema):
    nnctl.add_command(module.command)


class _WithoutPandas:
    """Arrow imports pandas wherever that is installed, which would double the time of a short command."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def _stop(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


def main() -> None:
    sys.meta_path.insert(0, _WithoutPandas())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        nnctl(prog_name="nnctl")
    except NnctlError as error:
        say(str(error) if isinstance(error, StoppedError) else f"error: {error}")
        sys.exit(error.exit_code)
    except MemoryError as error:
        say(f"error: out of memory ({error}); lower train.batch_size or train.memory, or use a smaller network")
        sys.exit(WorkError.exit_code)
