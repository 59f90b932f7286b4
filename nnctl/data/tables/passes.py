"""Profiling a source and parsing it, mostly in one pass.

The first rows give a provisional schema, by which every block is parsed while it is profiled. If the whole profile then
gives another schema, the source is read again. So the result never depends on which rows came first.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from nnctl.data.readers.base import ReadOptions
from nnctl.data.readers.files import Files
from nnctl.data.readers.records import Shortcut, TableFile
from nnctl.data.tables.categories import MOST_CATEGORIES, Vocabulary, by_group
from nnctl.data.tables.inference import infer_schema, table_notation, time_field, weight_field
from nnctl.data.tables.parsing import Block, Parser, match_columns, missing_by_column, reopener, require
from nnctl.data.tables.profile import Profile
from nnctl.data.tables.schema import IN_LIST, Field, Schema
from nnctl.errors import InputError
from nnctl.file_settings import listed
from nnctl.ops.arrays import Array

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
    weights: list[Array] = field(default_factory=list)
    parts: dict[Hashable, int] = field(default_factory=dict)  # each file's identity and rows
    notices: list[str] = field(default_factory=list)


class _Decision(NamedTuple):
    schema: Schema
    time: Field | None
    weight: Field | None


class _ParsingError(Exception):
    """Holds an error that is the user's only if the schema turns out to be right."""


class Passes:
    def __init__(
        self, files: Files, x: Sequence[str], y: Sequence[str], options: ReadOptions, *, needs_inputs: bool = True
    ) -> None:
        self._files, self._x, self._y, self._options = files, x, y, options
        self._x_names = set(x)
        self._needs_inputs = needs_inputs
        self.profile = Profile()
        data, stored = options.data, options.schema
        self._orderings = [name for name in (data.group, data.time_of_split) if name]
        weight = listed(data.weight)
        inputs = [each.name for each in stored.inputs] if stored else x
        others = [each.name for each in stored.targets] if stored else data.columns or ()
        self._known = [*inputs, *y, *self._orderings, *weight, *others]  # names that the header is expected to hold
        if both := set(inputs) & set(y):
            raise InputError(f"column {both.pop()!r} is both an input and a target")
        self._ignored = {name for name, kind in (data.columns or {}).items() if kind == "ignore"}
        if stored and (needed := self._ignored.intersection(inputs)):
            raise InputError(f"column {needed.pop()!r} cannot be ignored: the source run took it as an input")
        self._always_profiled = {*y, *weight, *filter(None, [data.time_of_split])}
        self._marks_assumed: set[str | None] = set()  # by readers that parsed numbers themselves

    def _is_profiled(self, name: str) -> bool:
        if name in self._always_profiled:
            return True
        is_input = not self._x or name in self._x_names or IN_LIST.sub("", name) in self._x_names
        return is_input and not self._options.schema and name not in self._ignored

    def _decide(self) -> _Decision:
        profile, options = self.profile, self._options
        schema = infer_schema(profile, self._x, self._y, options)
        return _Decision(schema, time_field(profile, options), weight_field(profile, options))

    def _profiled(self, block: Block) -> Block:
        self.profile.add(block.cells, (block[name] for name in block.names if self._is_profiled(name)))
        return block

    def _head(self, file: TableFile, schema: Schema | None) -> Block:
        if schema:
            match_columns(file, schema)
        self.profile.add_file(file)
        return self._profiled(Block(file.head, missing_by_column(self._options.schema, self._options)))

    def _blocks(self, heads: Iterable[tuple[TableFile, Block]], read: Pass[T]) -> Iterator[tuple[Parser, Block]]:
        """Each file's head, and then its other blocks, which are profiled on their way."""
        schema, stored = read.schema, self._options.schema
        inputs = [each.name for each in schema.inputs]
        for file, head in heads:
            if not file.may_omit:  # where a key may come later
                require(file, [*(inputs if stored else ()), *self._y, *self._orderings], taken=self._known)
            parser = Parser(file, schema, self._options, reopener(self._files, file, self._known) if stored else None)
            yield parser, head
            wanted = {*inputs, *self._orderings, *filter(self._is_profiled, file.names)}
            read.parts[file.identity] = head.rows
            for block in parser.rest(None if file.may_omit else wanted, self._shortcut(file, parser, schema)):
                read.parts[file.identity] += block.rows
                yield parser, self._profiled(block)
            read.notices += file.notices

    def _shortcut(self, file: TableFile, parser: Parser, schema: Schema) -> Shortcut:
        """The columns that a reader may parse itself. Whole numbers could still turn out to be codes."""
        columns = self.profile.columns
        fields = schema.inputs + [each for each in schema.targets if each.name in self._y]
        names = [each.name for each in fields if each.kind == "number"]
        names += [name for name in schema.left_out if name in columns and columns[name].numbers]
        names = [name for name in names if name not in columns or columns[name].may_skip]
        names = [name for name in names if name != self._options.data.group]
        shortcut = parser.shortcut(names, whole=[name for name in names if name in columns and columns[name].all_whole])
        if shortcut.numbers and not (file.may_omit or file.has_stored_types):
            self._marks_assumed.add(shortcut.decimal)
        return shortcut

    def _parsed(self, blocks: Iterator[tuple[Parser, Block]], read: Pass[T], decided: _Decision) -> Iterator[Array]:
        _, time, weight = decided
        schema, options = read.schema, self._options
        targets = schema.targets if self._y else []
        # Targets stay in memory, and the indices of labels need half as much.
        target_type = np.float32 if all(each.kind == "category" for each in targets) else np.float64
        groups = [Field(name, "category") for name in filter(None, [options.data.group])]
        inputs = {each.name: Vocabulary(each, MOST_CATEGORIES) for each in schema.inputs if each.kind == "category"}
        labels = {each.name: Vocabulary(each, math.inf, str) for each in targets}
        grouping = {each.name: Vocabulary(each, math.inf, by_group if options.version > 1 else str) for each in groups}
        for parser, block in blocks:
            if not block.rows:
                continue
            try:
                x = np.ascontiguousarray(parser.parse(block, schema.inputs, inputs))
                read.targets.append(parser.parse(block, targets, labels).astype(target_type))
                read.groups += [parser.parse(block, groups, grouping)[:, 0]] if groups else []
                read.times += [parser.parse(block, [time], {})[:, 0]] if time else []
                read.weights += [parser.parse(block, [weight], {})[:, 0]] if weight else []
            except InputError as error:
                raise _ParsingError(error) from None
            if not schema.inputs and self._needs_inputs:
                cure = "list the inputs with data.x, or give sentences the kind `text` in data.columns"
                raise _ParsingError(InputError(f"{read.name} has no columns left to learn from; {cure}"))
            yield x
        if not read.targets:
            raise InputError(f"{read.name} has no rows")

    def _incomplete(self, schema: Schema) -> list[str]:
        """The columns whose profile has skipped something that turned out to matter."""
        columns = self.profile.columns
        fields = schema.inputs + schema.targets
        numbers = [each.name for each in fields if each.kind == "number" and each.name in columns]
        is_stated = self._options.data.table.decimal or self._options.schema
        has_other_mark = not is_stated and self._marks_assumed - {None, table_notation(self.profile, numbers, "number")}
        return [name for name, each in columns.items() if each.has_skipped and (each.needs_text or has_other_mark)]

    def run(self, store: Callable[[Iterable[Array], Schema], T]) -> Pass[T]:
        decided: _Decision | None = None
        more = len(self._files.paths) - 1
        while True:
            files = self._files.tables(self._known)
            first = next(files)
            head = self._head(first, decided.schema if decided else self._options.schema)
            provisional = decided or self._decide()
            schema = provisional.schema
            read = Pass[T](schema.emptied(), first.name + (f" with {more} more" if more > 0 else ""))
            others = ((file, self._head(file, schema)) for file in files)
            blocks = self._blocks(chain([(first, head)], others), read)
            error = None
            try:
                read.inputs = store(self._parsed(blocks, read, provisional), read.schema)
            except _ParsingError as failure:
                [error] = failure.args
                for _ in blocks:  # the profile needs them all
                    pass
            decided = self._decide()
            incomplete = self._incomplete(decided.schema)
            if decided == provisional and not incomplete:
                break
            self.profile.begin_again(incomplete)
        self._check_names(first)
        if error:
            raise error
        if not (first.headed or self._options.schema or self._options.data.table.header is False):
            cure = "if its first row does name them, set data.csv.header to true"
            read.notices.append(f"{first.name}: found no header, so its columns are c1, c2 and so on; {cure}")
        return read

    def _check_names(self, first: TableFile) -> None:
        """Once all is read, since a key of JSON may come late."""
        stored = self._options.schema
        inputs = [each.name for each in stored.inputs if not each.may_be_absent] if stored else self._x
        stated = () if stored else self._options.data.columns or ()
        require(first, [*inputs, *self._y, *self._orderings, *stated], self.profile.names, self._known)
