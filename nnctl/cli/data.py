import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnctl.cli.display import progress_display
from nnctl.cli.options import data_files, data_set_option, format_option
from nnctl.cli.output import Result, print_result

if TYPE_CHECKING:
    from rich.table import Table


@click.group("data")
def command() -> None:
    """Look into, convert and download data sets.

    Tables: CSV and other delimited text, Excel and OpenDocument workbooks, JSON and JSON Lines, Parquet (also
    partitioned), Feather, ORC and ARFF. Arrays: HDF5, netCDF, NPY and NPZ, MATLAB, IDX, SciPy's sparse NPZ and
    libsvm. Images: a folder for each class. Any file may be compressed with gzip, bzip2, xz or zip.
    """


@command.command()
@click.argument(
    "files", metavar="FILE...", nargs=-1, callback=data_files, required=True, type=click.Path(allow_dash=True)
)
@data_set_option
@format_option
def info(files: tuple[str, ...], overrides: tuple[str, ...], form: str | None) -> None:
    """Show the keys or columns of a file: shapes, types, gaps and class balance.

    \b
    Example:
      nnctl data info datasets/digits.h5
    """
    from nnctl.api.data import info

    with progress_display() as display:
        result = info(files, overrides, display)
    print_result(result, form, _info_tables)


def _info_tables(result: Result) -> Iterator["Table"]:
    from nnctl.cli.tables import cell, facts, grid

    def values(entry: Result) -> str:
        if remark := entry.get("problem") or (entry.get("left_out") and f"left out: {entry['left_out']}"):
            return str(remark)
        if counts := entry.get("counts"):
            return ", ".join(f"{name} ({count:,})" for name, count in counts.items())
        if "min" not in entry:
            return f"{entry.get('distinct', 'many')} different"
        return (
            "none"
            if isinstance(entry["min"], float) and math.isnan(entry["min"])
            else f"{cell(entry['min'])} to {cell(entry['max'])}"
        )

    keys = ["name", "type", "missing"] if "columns" in result else ["name", "shape", "type", "missing"]
    entries = result.get("columns") or result["arrays"]
    yield grid([*keys, "values"], ([*map(entry.get, keys), values(entry)] for entry in entries), text_columns=9)
    if "rows" in result:
        yield facts(result)


def _rows(context: click.Context, option: click.Parameter, text: str | None) -> slice:
    if not (found := re.fullmatch(r"(?:(-?\d*):)?(-?\d*)", text or "")):
        raise click.BadParameter("write a count, or START:STOP, as in 1000 or 500:1500")
    return slice(*(int(end) if end else None for end in found.groups()))


@command.command("import")
@click.argument(
    "sources", metavar="SOURCE...", nargs=-1, callback=data_files, required=True, type=click.Path(allow_dash=True)
)
@click.option("-o", "--output", type=click.Path(path_type=Path), required=True, help="The HDF5 file to write.")
@click.option("--x", multiple=True, metavar="NAME", help="The inputs' key, or an input column. Repeatable.")
@click.option(
    "--y", "--target", multiple=True, metavar="NAME", help="The targets' key, or a target column. Repeatable."
)
@click.option("--classes", metavar="A,B,...", help="Keep only the rows with these labels.")
@click.option("--rows", callback=_rows, metavar="[START:]STOP", help="Keep these rows of each split, counting from 0.")
@click.option("--force", is_flag=True, help="Replace the output if it is already there.")
@data_set_option
@format_option
def import_(
    sources: tuple[str, ...],
    output: Path,
    x: tuple[str, ...],
    y: tuple[str, ...],
    classes: str | None,
    rows: slice,
    force: bool,
    overrides: tuple[str, ...],
    form: str | None,
) -> None:
    """Convert data to the native HDF5 layout, which is the quickest to read again.

    \b
    Examples:
      nnctl data import sales-*.csv.gz --y price -o sales.h5
      nnctl data import photos/ --set data.image.size=64 --classes cat,dog -o photos.h5
    """
    from nnctl.api.data import import_data, read_options
    from nnctl.file_settings import one_or_list

    labels = classes and [name.strip() for name in classes.split(",")]
    with progress_display() as display:
        options = read_options(sources, overrides, display, x=one_or_list(x), y=one_or_list(y), classes=labels)
        result = import_data(options, output, rows, force=force)
    print_result(result, form)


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
