"""A table's column of image files: finding one, and where its files are."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from nnctl.data.readers.base import ImageCell, ReadOptions
from nnctl.data.readers.paths import IMAGE_SUFFIXES
from nnctl.data.readers.records import TableFile
from nnctl.data.tables.profile import IDENTIFIER_NAME
from nnctl.data.tables.schema import Field, Schema
from nnctl.errors import InputError
from nnctl.ops.arrays import Array
from nnctl.wording import some_of

SAMPLED_CELLS = 100
SAMPLED_IDS = 10  # each is tried with every suffix in every folder
MOST_FOLDERS = 20  # beside a table that are searched; among more, only those with a likely name
IMAGE_NAME = re.compile("image|img|photo|picture|file|path", re.IGNORECASE)
# The commonest come first. A file's name may also be whole without any.
SUFFIXES = list(dict.fromkeys([".jpg", ".png", *sorted(IMAGE_SUFFIXES), *sorted(map(str.upper, IMAGE_SUFFIXES)), ""]))
FEW_IMAGES = 20  # which are more like categories, so that every split needs them all


def _as_path(cell: object) -> str:
    return "" if cell is None else str(cell).strip().replace("\\", "/")  # as Windows may have written it


def _has_suffix(path: str) -> bool:
    return Path(path).suffix.lower() in IMAGE_SUFFIXES


def _file_in(folder: Path, path: str) -> str | None:
    """An id stands for the image of that name, whatever its suffix."""
    spellings = (f"{folder / path}{suffix}" for suffix in ([""] if _has_suffix(path) else SUFFIXES))
    return next(filter(os.path.isfile, spellings), None) if path else None


def _count_in(folder: Path, paths: Sequence[str]) -> int:
    return sum(_file_in(folder, path) is not None for path in paths)


def _is_named_after(table: Path, folder: str) -> bool:
    """As train_images/ is for train.csv, and train/ for trainLabels.csv."""
    stem, folder = table.name.partition(".")[0].lower(), folder.lower()
    return stem in folder or folder in stem or any(word in stem and word in folder for word in ("train", "val", "test"))


def _likely_folders(table: Path, paths: Sequence[str]) -> list[Path]:
    """That of the table, or else those beside it that hold the most of the files.

    One that is named after the table counts even if it lacks some, since test/ may have other images of their names.
    """
    home = table.absolute().parent
    if _count_in(home, paths):
        return [home]
    beside = sorted(home.glob("*/"))
    if len(beside) > MOST_FOLDERS:
        beside = [each for each in beside if _is_named_after(table, each.name) or IMAGE_NAME.search(each.name)]
        beside = beside[:MOST_FOLDERS]
    doubled = [folder / folder.name for folder in beside if os.path.isdir(folder / folder.name)]  # noqa: PTH112
    counts = {folder: count for folder in beside + doubled if (count := _count_in(folder, paths))}
    counts = {folder: count for folder, count in counts.items() if _is_named_after(table, folder.name)} or counts
    return [folder for folder, count in counts.items() if count == max(counts.values())]


def _first_paths(file: TableFile, name: str) -> list[str]:
    table = file.head.table
    if table.schema.get_field_index(name) < 0 or pa.types.is_nested(table[name].type):
        return []
    return list(filter(None, map(_as_path, table[name][:SAMPLED_CELLS].to_pylist())))


def names_images(file: TableFile, name: str) -> bool:
    """Ids must leave less doubt than paths, since any small number may be the name of some image."""
    table, paths = Path(file.name), _first_paths(file, name)
    if 2 * len(images := list(filter(_has_suffix, paths))) > len(paths):
        return bool(_likely_folders(table, images))
    ids = list(dict.fromkeys(paths))[:SAMPLED_IDS]
    if not (IDENTIFIER_NAME.match(name) or IMAGE_NAME.search(name)) or 4 * len(set(paths)) < len(paths):
        return False
    return any(_count_in(folder, ids) > 0.7 * len(ids) for folder in _likely_folders(table, ids))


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
        if not (file := _file_in(folder, path)):
            problem = f"names {path[:200]!r}, but there is no such file in {folder}" if path else "is empty"
            cure = "give the path of an image, relative to the table, or remove the row"
            raise InputError(f"{place(row)}: column {field.name!r} {problem}; {cure}")
        field.cells.append(ImageCell(Path(file), partial(place, row)))
    return np.arange(first, len(field.cells))


def groups_by_image(schema: Schema) -> Array | None:
    """A number for each row's file, if files repeat. Other columns would hide that such rows are nearly copies."""
    if not (column := schema.image_column) or len(schema.inputs) == 1:
        return None
    numbers = {path: number for number, path in enumerate(dict.fromkeys(column.cells))}
    are_repeated = FEW_IMAGES < len(numbers) < len(column.cells)
    return np.array([numbers[path] for path in column.cells], float) if are_repeated else None
