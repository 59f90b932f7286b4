"""Profiling a source and parsing it, mostly in one pass.

The first rows give a provisional schema, by which every block is parsed while it is profiled. If the whole profile then
gives another schema, the source is read again. So the result never depends on which rows came first.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Generic, TypeVar

import numpy as np

from nnctl.core.arrays import Array
from nnctl.data.readers.base import Reading
from nnctl.data.readers.files import Files
from nnctl.data.readers.records import TableFile
from nnctl.data.tables.categories import MOST_CATEGORIES, Vocabulary, by_group
from nnctl.data.tables.inference import infer_schema, table_notation, time_field
from nnctl.data.tables.parsing import Block, Parser, match_columns, reopener, require
from nnctl.data.tables.profile import IN_LIST, Profile
from nnctl.data.tables.schema import Field, Schema
from nnctl.errors import InputError

T = TypeVar("T")


@dataclass
class Pass(Generic[T]):
    """What a pass has read. Inputs go to a store in blocks; the other columns are small, and kept."""

    schema: Schema
    name: str
    inputs: T | None = None
    targets: list[Array] = field(default_factory=list)
    groups: list[Array] = field(default_factory=list)
    times: list[Array] = field(default_factory=list)
    parts: dict[Hashable, int] = field(default_factory=dict)  # each file's identity and rows
    notices: list[str] = field(default_factory=list)


class _ParsingError(Exception):
    """Holds an error that is the user's only if the schema turns out to be right."""


class Passes:
    def __init__(
        self, files: Files, x: Sequence[str], y: Sequence[str], reading: Reading, *, needs_inputs: bool = True
    ) -> None:
        self._needs_inputs = needs_inputs
        self._x_names = set(x)
        self._files, self._x, self._y, self._reading = files, x, y, reading
        self.profile = Profile()
        data, stored = reading.data, reading.schema
        self._orderings = [name for name in (data.group, data.time_of_split) if name]
        self._inputs = [each.name for each in stored.inputs] if stored else x
        self._known = [*self._inputs, *y, *self._orderings, *(each.name for each in (stored.targets if stored else ()))]
        self._known += () if stored else data.columns or ()
        if both := set(self._inputs) & set(y):
            raise InputError(f"column {both.pop()!r} is both an input and a target")
        ignored = {name for name, kind in (data.columns or {}).items() if kind == "ignore"}
        if stored and (needed := ignored.intersection(self._inputs)):
            raise InputError(f"column {needed.pop()!r} cannot be ignored: the source run took it as an input")
        self._always_profiled = {*y, *filter(None, [data.time_of_split])}
        self._ignored = ignored
        self._marks_assumed: set[str | None] = set()  # by readers that parsed numbers themselves

    def _is_profiled(self, name: str) -> bool:
        if name in self._always_profiled:
            return True
        is_input = not self._x or name in self._x_names or IN_LIST.sub("", name) in self._x_names
        return is_input and not self._reading.schema and name not in self._ignored

    def _decide(self) -> tuple[Schema, Field | None]:
        return infer_schema(self.profile, self._x, self._y, self._reading), time_field(self.profile, self._reading)

    def _add(self, block: Block) -> Block:
        self.profile.add(
            block.cells, (block[name] for name in block.cells.table.column_names if self._is_profiled(name))
        )
        return block

    def _blocks(self, first: TableFile, others: Iterator[TableFile], read: Pass[T]) -> Iterator[tuple[Parser, Block]]:
        """Each is profiled on its way. The first file's head has been already."""
        schema, reading = read.schema, self._reading
        parsed = {each.name for each in schema.inputs}.union(self._y, self._orderings)
        for file in chain([first], others):
            match_columns(file, schema)
            self._check_columns(file, schema)
            parser = Parser(file, schema, reading, reopener(self._files, file, self._known) if reading.schema else None)
            head = parser.block(file.head)
            self.profile.add_file(file)
            if file is not first or self.profile.is_begun_again:
                self._add(head)
            yield parser, head
            shortcut = parser.shortcut(*self._numbers(schema))
            self._marks_assumed |= {shortcut.decimal} if shortcut.numbers and not file.head.rows else set()
            wanted = None if file.may_omit else parsed.union(filter(self._is_profiled, file.names))
            read.parts[file.identity] = head.rows
            for block in parser.rest(wanted, shortcut):
                read.parts[file.identity] += block.rows
                yield parser, self._add(block)
            read.notices += file.notices

    def _check_columns(self, file: TableFile, schema: Schema) -> None:
        if file.may_omit:  # the key may come later
            return
        stored = [each.name for each in schema.inputs] if self._reading.schema else []
        require(file, [*stored, *self._y, *self._orderings], taken=self._known)

    def _numbers(self, schema: Schema) -> tuple[list[str], list[str]]:
        """The columns that a reader may parse itself, and those among them that could still be codes."""
        fields = schema.inputs + [each for each in schema.targets if each.name in self._y]
        identifiers = [
            name for name in schema.left_out if (column := self.profile.columns.get(name)) and column.numbers
        ]
        names = [each.name for each in fields if each.kind == "number"] + identifiers
        profiles = {name: self.profile.columns.get(name) for name in names if name != self._reading.data.group}
        names = [name for name, column in profiles.items() if not column or column.may_come_parsed]
        return names, [name for name in names if (column := profiles[name]) and column.all_whole]

    def _parsed(self, blocks: Iterator[tuple[Parser, Block]], read: Pass[T], time: Field | None) -> Iterator[Array]:
        schema, reading = read.schema, self._reading
        targets = schema.targets if self._y else []
        groups = [Field(name, "category") for name in filter(None, [reading.data.group])]
        inputs = {each.name: Vocabulary(each, MOST_CATEGORIES) for each in schema.inputs if each.kind == "category"}
        labels = {each.name: Vocabulary(each, math.inf, str) for each in targets}
        grouping = {each.name: Vocabulary(each, math.inf, by_group if reading.version > 1 else str) for each in groups}
        for parser, block in blocks:
            if not block.rows:
                continue
            try:
                x = np.ascontiguousarray(parser.parse(block, schema.inputs, inputs))
                read.targets.append(parser.parse(block, targets, labels))
                read.groups += [parser.parse(block, groups, grouping)[:, 0]] if groups else []
                read.times += [parser.parse(block, [time], {})[:, 0]] if time else []
            except InputError as error:
                raise _ParsingError(error) from None
            if not schema.inputs and self._needs_inputs:
                raise _ParsingError(
                    InputError(f"{read.name} has no columns left to learn from; list the inputs with data.x")
                )
            yield x
        if not read.targets:
            raise InputError(f"{read.name} has no rows")

    def _incomplete(self, schema: Schema) -> list[str]:
        """The columns whose profile has missed something that matters, because numbers came parsed."""
        columns = self.profile.columns
        numbers = [
            each.name for each in schema.inputs + schema.targets if each.kind == "number" and each.name in columns
        ]
        has_other_mark = self._marks_assumed - {None, table_notation(self.profile, numbers, "number")}
        is_stated = self._reading.data.table.decimal or self._reading.schema
        return [
            name
            for name, column in columns.items()
            if column.has_skipped and (column.needs_text or (has_other_mark and not is_stated))
        ]

    def run(self, store: Callable[[Iterable[Array], Schema], T]) -> Pass[T]:
        decided = None
        while True:
            files = self._files.tables(self._known)
            first = next(files)
            decided = decided or self._begin(first)
            more = len(self._files.paths) - 1
            schema, time = decided
            read = Pass[T](schema.emptied(), first.name + (f" with {more} more" if more > 0 else ""))
            blocks, error = self._blocks(first, files, read), None
            try:
                read.inputs = store(self._parsed(blocks, read, time), read.schema)
            except _ParsingError as failure:
                [error] = failure.args
                for _ in blocks:  # the profile needs them all
                    pass
            provisional, decided = decided, self._decide()
            incomplete = self._incomplete(decided[0])
            if decided == provisional and not incomplete:
                break
            self.profile.begin_again(incomplete)
        self._check_names(first)
        if error:
            raise error
        if not (first.headed or self._reading.schema or self._reading.data.table.header is False):
            cure = "if its first row does name them, set data.csv.header to true"
            read.notices.append(f"{first.name}: found no header, so its columns are c1, c2 and so on; {cure}")
        return read

    def _begin(self, first: TableFile) -> tuple[Schema, Field | None]:
        if self._reading.schema:
            match_columns(first, self._reading.schema)
        self.profile.add_file(first)
        self._add(Parser(first, self._reading.schema or Schema([], [], []), self._reading).block(first.head))
        return self._decide()

    def _check_names(self, first: TableFile) -> None:
        """Once all is read, since a key of JSON may come late."""
        stored = self._reading.schema
        inputs = [each.name for each in stored.inputs if not each.may_be_absent] if stored else self._x
        stated = () if stored else self._reading.data.columns or ()
        require(first, [*inputs, *self._y, *self._orderings, *stated], self.profile.names, self._known)
