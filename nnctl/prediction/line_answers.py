"""One answer for each line of JSON Lines: its prediction, or an error object.

A line gets the answer that it would get alone. For speed, rows of one form are predicted together, and a group that
fails is halved until the bad rows stand alone.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from nnctl.data.readers.files import PIPE
from nnctl.data.readers.lines import line_blocks, row_of
from nnctl.data.readers.objects import from_rows
from nnctl.data.readers.paths import expand
from nnctl.data.readers.records import Cells, Records
from nnctl.data.tables.notations import NOTATIONS
from nnctl.data.tables.parsing import Block
from nnctl.data.tables.schema import IN_LIST, Field
from nnctl.errors import InputError
from nnctl.events import Listener, Notice
from nnctl.file_settings import STANDARD_INPUT
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array
from nnctl.prediction.findings import InputFindings
from nnctl.prediction.inputs import table_inputs
from nnctl.prediction.predictor import Predictor
from nnctl.prediction.writers import jsonl_text
from nnctl.wording import counted

NULL = type(None)
USUAL_TYPES: dict[str, set[type]] = {"number": {int, float, NULL}, "boolean": {bool, NULL}}
TEXT_TYPES: set[type] = {str, NULL}


class _Line(NamedTuple):
    number: int
    row: Any


class _Forms:
    """Tells rows apart that must not share a table, where one row's key or type would count for the others too."""

    def __init__(self, fields: Sequence[Field], keep: Sequence[str]) -> None:
        self._types = {IN_LIST.sub("", each.name): USUAL_TYPES.get(each.kind, TEXT_TYPES) for each in fields}
        self._optional = {IN_LIST.sub("", each.name) for each in fields if each.may_be_absent} - set(keep)
        self._known = {name.casefold() for name in (*self._types, *keep)}
        self._needed = {*self._types, *keep} - self._optional
        self._of_object = lru_cache(1024)(self._form_of_object)

    def __call__(self, row: Any) -> Hashable:
        if not isinstance(row, dict):
            return len(row) if isinstance(row, list) else type(row).__name__
        types = tuple(map(type, row.values()))
        lengths = [len(row[key]) for key in self._types if isinstance(row.get(key), list)] if list in types else ()
        return self._of_object(tuple(row), types), *lengths

    def _form_of_object(self, keys: tuple[str, ...], types: tuple[type, ...]) -> Hashable:
        if not (self._types and self._needed.issubset(keys)):
            return keys
        counting = {key for key in keys if key.strip().casefold() in self._known} - self._optional
        unusual = {
            (key, kind) for key, kind in zip(keys, types, strict=True) if kind not in self._types.get(key, [kind])
        }
        return frozenset(counting | unusual)


def _is_ambiguous(cells: Cells, field: Field) -> bool:
    """Whether a cell such as 01/02/2024 is read by what the other rows show, since training has not settled it."""
    if field.kind not in NOTATIONS or field.notation:
        return False
    column = Block(cells, lambda name: field.missing)[field.name]
    return not column.is_typed and bool((column.dates if field.kind == "date" else column.numbers).ambiguous.any())


class _Source:
    """A file or a pipe."""

    def __init__(
        self, path: Path, model: Model, predictor: Predictor, key: str | None, keep: Sequence[str], emit: Listener
    ) -> None:
        self._path = path
        self._name = PIPE if str(path) == STANDARD_INPUT else str(path)
        self._predictor = predictor
        self._keep = keep
        self._options = options = model.read_options(emit)
        self._inputs = partial(table_inputs, model, key=key, keep=keep, options=options)
        self._fields = options.schema.inputs if options.schema else []
        self._form = _Forms(self._fields, keep)
        self._findings = InputFindings(model, self._name)
        self._errors = 0

    def answers(self) -> Iterator[bytes]:
        done = 0
        for block in line_blocks(self._path, self._name, self._options):
            answers = dict(self._answer_block(block, done + 1))
            yield b"".join(answers[number] for number in range(done + 1, done + 1 + len(block)))
            done += len(block)
        for notice in self._findings.notices():
            self._options.emit(notice)
        if self._errors:
            self._options.emit(Notice(f"{self._name}: {self._errors:,} of {counted(done, 'line')} got an error"))

    def _answer_block(self, block: list[bytes], first: int) -> Iterator[tuple[int, bytes]]:
        groups: dict[Hashable, list[_Line]] = defaultdict(list)
        for number, text in enumerate(block, first):
            try:
                row = row_of(text, self._name, number)
            except InputError as error:
                yield number, self._error_object(_Line(number, None), str(error))
            else:
                groups[self._form(row)].append(_Line(number, row))
        for lines in groups.values():
            yield from zip((line.number for line in lines), self._answer(lines), strict=True)

    def _answer(self, lines: list[_Line]) -> list[bytes]:
        try:
            if answers := self._predict(lines):
                return answers
        except InputError as error:
            message = str(error)
        except (ValueError, TypeError, OverflowError, RecursionError) as error:  # of a value that Arrow cannot hold
            message = f"{self._place(lines, 0)} cannot be read as a row ({error})"
        if len(lines) == 1:
            return [self._error_object(lines[0], message)]
        middle = len(lines) // 2
        return self._answer(lines[:middle]) + self._answer(lines[middle:])

    def _predict(self, lines: list[_Line]) -> list[bytes] | None:
        """None if the rows would sway each other."""
        cells = from_rows([line.row for line in lines], partial(self._place, lines))
        table = Records(self._place(lines, 0), None, [cells], may_omit=True)
        seen: list[tuple[Array, Callable[[int], str]]] = []
        inputs = self._inputs(table, note=lambda rows, place: seen.append((rows, place)))
        text = b"".join(jsonl_text(self._predictor.run(inputs)))
        if len(lines) > 1 and any(_is_ambiguous(table.head, field) for field in self._fields):
            return None
        for rows, place in seen:
            self._findings.add(rows, place)
        return text.splitlines(keepends=True)

    def _place(self, lines: list[_Line], row: int) -> str:
        return f"line {lines[row].number} of {self._name}"

    def _error_object(self, line: _Line, message: str) -> bytes:
        self._errors += 1
        row = line.row if isinstance(line.row, dict) else {}
        kept = {key: row[key] for key in self._keep if isinstance(row.get(key), str | int)}
        return json.dumps({"line": line.number} | kept | {"error": message}).encode() + b"\n"


def answer_each_line(
    model: Model, paths: Sequence[str], key: str | None, keep: Sequence[str], layer: str | None, emit: Listener
) -> Iterator[bytes]:
    """JSON Lines for each block of the files' lines, as it is read."""
    if model.experiment.data.is_series:
        raise InputError("the rows of a series are read together, so none can fail alone; leave out --keep-going")
    if "error" in keep:
        raise InputError("`error` is what marks a line that failed, so a column of that name cannot be kept")
    predictor = Predictor(model, layer)
    for path in [Path(STANDARD_INPUT)] if list(paths) == [STANDARD_INPUT] else expand(paths):
        yield from _Source(path, model, predictor, key, keep, emit).answers()
