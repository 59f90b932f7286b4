"""The command line: parse, call, print. Commands import their work only when they run, so help is quick."""

import atexit
import gc
import io
import os
import signal
import sys
from types import FrameType

import click

from nnctl import __version__
from nnctl.cli import (
    completion,
    data,
    evaluate,
    examples,
    explain,
    export,
    gradcheck,
    init,
    plot,
    predict,
    report,
    runs,
    schema,
    serve,
    summary,
    sweep,
    train,
)
from nnctl.cli.output import say
from nnctl.system import failures
from nnctl.system.ranks import joined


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


for module in (init, train, evaluate, explain, predict, serve, plot, report, runs, sweep, export):
    nnctl.add_command(module.command)
for module in (data, gradcheck, summary, examples, schema, completion):
    nnctl.add_command(module.command)


class _WithoutPandas:
    """Arrow imports pandas wherever that is installed, which would double the time of a short command."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def _stop(number: int, frame: FrameType | None) -> None:
    if joined().size > 1:
        joined().end(128 + number, lambda: None)
    raise SystemExit(128 + number)


def _end(code: int, message: str) -> None:
    world = joined()
    world.end(code, lambda: say(f"rank {world.rank}: {message}" if world.rank else message))


def main() -> None:
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    atexit.register(gc.freeze)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them reads every installed package's metadata
    sys.meta_path.insert(0, _WithoutPandas())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        nnctl(prog_name="nnctl")
    except Exception as error:  # of any kind, since other ranks would otherwise wait for ever
        _end(*failures.explain(error))
