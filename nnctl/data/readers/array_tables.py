"""Tables in files of arrays: a compound array, or one array for each column."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from nnctl.data.keys import INPUT_WORDS, TARGET_WORDS, called, guess_keys, of_split, split_of
from nnctl.data.readers.base import ArrayFile, ReadOptions
from nnctl.data.settings import HELD_OUT
from nnctl.errors import InputError
from nnctl.events import Notice
from nnctl.file_settings import listed
from nnctl.wording import some_of, suggest


class ArrayTable(NamedTuple):
    file: ArrayFile
    name: str  # of its compound array, or of the group that holds its columns
    keys: Mapping[str, str]  # of its arrays, by their names within it
    columns: Collection[str]
    uneven: Sequence[str] = ()  # arrays beside it that have another number of rows


def _is_vector(file: ArrayFile, key: str) -> bool:
    return math.prod(file.shapes[key][1:]) == 1


def _candidates(file: ArrayFile) -> Iterator[ArrayTable]:
    groups: dict[str, dict[str, str]] = {}
    for key in file.shapes:
        group, _, column = key.rpartition("/")
        if key in file.fields:
            yield ArrayTable(file, key, {column: key}, file.fields[key])
        else:
            groups.setdefault(group, {})[column] = key
    for group, keys in groups.items():
        lengths = Counter(file.shapes[key][0] for key in keys.values())
        rows = max(lengths, key=lambda length: (lengths[length], length))
        even = {column: key for column, key in keys.items() if file.shapes[key][0] == rows}
        if len(even) > 1 and rows > 0:
            yield ArrayTable(file, group or "/", even, even, [key for name, key in keys.items() if name not in even])


def _has_inputs_and_targets(file: ArrayFile, x: str | None, y: str | None) -> bool:
    """Whether one array can be told to be the inputs, and no column would be lost by that."""
    x, y = (key and file.aliases.get(key, key).strip("/") for key in (x, y))
    plain = {key: shape for key, shape in file.shapes.items() if key not in file.fields}
    if x:
        return x in plain or not any(x in fields for fields in file.fields.values())
    if y and y not in plain:
        return not file.fields and not all(_is_vector(file, key) for key in plain)
    splits = [split_of(y)] if y else ["train", None, *HELD_OUT]
    shapes = next(filter(None, (of_split(plain, split) for split in splits)), {})
    if not (keys := guess_keys(shapes, None, y, with_targets=False)):
        # Between several matrices, the user must choose.
        return not file.fields and sum(_is_vector(file, key) for key in shapes) <= len(shapes) / 2
    if not _is_vector(file, keys.x):
        return not file.fields or bool(y or called(shapes, INPUT_WORDS | TARGET_WORDS))
    # Beside `label`, the arrays `x` and `y` are coordinates.
    targets = {key for key in shapes if key == y or called({key: ()}, TARGET_WORDS)}
    return file.holds_numbers(keys.x) and (len(targets) == 1 or bool(not targets and called(shapes, INPUT_WORDS)))


def _is_table(
    file: ArrayFile, tables: Sequence[ArrayTable], options: ReadOptions, named: Sequence[str], *, is_training: bool
) -> bool:
    """Training files are judged by their content and the stated keys, and later ones by what they must match."""
    has_matrices = not all(_is_vector(file, key) for key in file.shapes)
    if options.schema:
        inputs = {field.name.partition("[")[0] for field in options.schema.inputs}
        return any(inputs <= set(table.columns) for table in tables) or not has_matrices
    if options.as_array or not (is_training or options.first.are_tables):
        return bool(file.fields) and not _has_inputs_and_targets(file, next(iter(named), None), None)
    if not (is_training or has_matrices):
        return True
    x, y = options.data.x, options.data.y
    if isinstance(x, list) or isinstance(y, list):
        return any(set(listed(y)) <= set(table.columns) for table in tables)
    return not _has_inputs_and_targets(file, x, y)


def _chosen(tables: Sequence[ArrayTable], wanted: Collection[str], stated: str | None) -> ArrayTable:
    """The one that is stated, or else the one with most of the wanted columns."""
    file = tables[0].file
    if stated and len(tables) > 1:
        by_name = {table.name.strip("/"): table for table in tables}
        if stated.strip("/") not in by_name:
            raise InputError(f"{file.name} has no table {stated!r}; {suggest(stated, by_name)}")
        return by_name[stated.strip("/")]
    found = [sum(name.partition("[")[0] in table.columns for name in wanted) for table in tables]
    best = [table for table, count in zip(tables, found, strict=True) if count == max(found)]
    if len(best) > 1:
        names = some_of([table.name for table in best], 20)
        raise InputError(f"{file.name} holds several tables ({names}); choose one with data.csv.sheet")
    return best[0]


def table_in(file: ArrayFile, options: ReadOptions, named: Sequence[str], *, is_training: bool) -> ArrayTable | None:
    """None for a file that is read as one array of inputs and one of targets. `named` are stated keys or columns."""
    tables = list(_candidates(file))
    if not tables or file.has_schema or file.broken_links:
        return None
    if not _is_table(file, tables, options, named, is_training=is_training):
        return None
    inputs = [field.name for field in options.schema.inputs] if options.schema else []
    table = _chosen(tables, [*named, *inputs], options.data.table.sheet)
    if not is_training or options.schema or isinstance(options.data.x, list):
        return table
    rows = file.shapes[next(iter(table.keys.values()))][0]
    if nearly := [key for key in table.uneven if rows / 2 < file.shapes[key][0] < 2 * rows]:
        if not options.data.y:  # the arrays are then listed with their shapes
            return None
        raise InputError(
            f"{nearly[0]} in {file.name} has {file.shapes[nearly[0]][0]:,} rows, but the other columns have {rows:,}; "
            "make them equally long, or list the inputs in data.x"
        )
    if others := [f"{key} {file.shapes[key]}" for key in table.uneven if file.shapes[key] != (1,)]:
        options.emit(Notice(f"{file.name}: left out arrays that are not as long as the columns: {some_of(others, 5)}"))
    return table
