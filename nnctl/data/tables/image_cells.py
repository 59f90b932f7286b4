"""A table's column of image files: finding one, and where its files are."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from nnctl.data.readers.base import ImageCell, ReadOptions
from nnctl.data.readers.paths import IMAGE_SUFFIXES
from nnctl.data.readers.records import TableFile
from nnctl.data.tables.schema import Field
from nnctl.errors import InputError
from nnctl.ops.arrays import Array
from nnctl.wording import some_of

SAMPLED_CELLS = 100
TEXT_TYPES = pa.string(), pa.large_string(), pa.string_view()  # perhaps as the values of a dictionary


def _as_path(cell: object) -> str:
    return "" if cell is None else str(cell).strip().replace("\\", "/")  # as Windows may have written it


def _count_in(folder: Path, paths: Sequence[str]) -> int:
    return sum(os.path.isfile(folder / path) for path in paths)  # noqa: PTH113, which would fail on a long cell


def _likely_folders(table: Path, paths: Sequence[str]) -> list[Path]:
    """That of the table, or else those beside it that hold the most of the files. train.csv prefers train/."""
    home = table.absolute().parent
    if _count_in(home, paths):
        return [home]
    counts = {folder: _count_in(folder, paths) for folder in sorted(home.glob("*/"))}
    best = [folder for folder, count in counts.items() if 0 < count == max(counts.values())]
    return [folder for folder in best if table.name.partition(".")[0] in folder.name] or best


def _first_paths(file: TableFile, name: str) -> list[str]:
    table = file.head.table
    if table.schema.get_field_index(name) < 0:
        return []
    cells = table[name][:SAMPLED_CELLS]
    if getattr(cells.type, "value_type", cells.type) not in TEXT_TYPES or pa.types.is_nested(cells.type):
        return []
    return list(filter(None, map(_as_path, cells.to_pylist())))


def names_images(file: TableFile, name: str) -> bool:
    paths = _first_paths(file, name)
    images = [path for path in paths if Path(path).suffix.lower() in IMAGE_SUFFIXES]
    return 2 * len(images) > len(paths) and bool(_likely_folders(Path(file.name), images))


def with_image_column(
    first: Callable[[], TableFile], x: Sequence[str], y: Sequence[str], options: ReadOptions
) -> ReadOptions:
    """Where it is wanted, the first column of image files that are there counts as stated. Text is then not sought."""
    stated = options.data.columns or {}
    is_settled = options.schema or options.data.shape or options.data.is_series or "image" in stated.values()
    if options.finds_images and not is_settled:
        file = first()
        free = (name for name in file.head.table.column_names if name not in (*stated, *y) and (not x or name in x))
        if found := next((name for name in free if names_images(file, name)), None):
            stated = stated | {found: "image"}
    images = [name for name, kind in stated.items() if kind == "image"]
    if not images:
        return options
    if others := [name for name, kind in stated.items() if kind in ("image", "text") and name != images[0]]:
        raise InputError(
            f"beside the images of column {images[0]!r}, a model takes no further images and no text; "
            f"set {others[0]!r} to `ignore` or `category` in data.columns"
        )
    return replace(options, data=options.data.replace(columns=stated), finds_text=False)


def folder_of_images(file: TableFile, name: str) -> Path:
    folders = _likely_folders(Path(file.name), _first_paths(file, name))
    if len(folders) > 1:
        names = some_of([f"{folder.name}/" for folder in folders], 5)
        raise InputError(
            f"the files in column {name!r} of {file.name} are in each of {names}; put the folder in its cells"
        )
    return folders[0] if folders else Path(file.name).absolute().parent


def image_cells(field: Field, cells: pa.ChunkedArray, folder: Path, place: Callable[[int], str]) -> Array:
    """Adds the whole paths to the field's cells. Returns each row's place among those."""
    first = len(field.cells)
    for row, path in enumerate(map(_as_path, cells.to_pylist())):
        if not (path and _count_in(folder, [path])):
            problem = f"names {path[:200]!r}, but there is no such file in {folder}" if path else "is empty"
            cure = "give the path of an image, relative to the table, or remove the row"
            raise InputError(f"{place(row)}: column {field.name!r} {problem}; {cure}")
        field.cells.append(ImageCell(folder / path, partial(place, row)))
    return np.arange(first, len(field.cells))
