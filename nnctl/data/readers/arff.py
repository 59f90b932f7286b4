"""Weka's ARFF files."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import IO, Any

import arff
import pyarrow as pa
import pyarrow.compute as pc

from nnctl.data.readers.base import ReadOptions, reporting
from nnctl.data.readers.records import Cells
from nnctl.errors import InputError

BLOCK_VALUES = 1 << 18
ATTRIBUTE = re.compile(r"""\s*@attribute\s+('(?:\\.|[^'])*'|"(?:\\.|[^"])*"|[^\s{]+)\s*(\{.*\}|\w+)(.*)""", re.I)
# Java's date patterns, as strptime has them.
DATE_FIELDS = {"yyyy": "%Y", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S", "'T'": "T"}


class _Lines:
    """A file's lines, counted, with the types that liac-arff lacks or misreads declared as ones that it reads."""

    def __init__(self, lines: Iterable[str], name: str) -> None:
        self._lines = lines
        self._name = name
        self.number = 0
        self.date_patterns: list[str | None] = []  # one for each attribute

    def __iter__(self) -> Iterator[str]:
        in_header = True
        for line in self._lines:
            self.number += 1
            in_header = in_header and not line.lstrip().lower().startswith("@data")
            yield self._declaration(line.strip()) if in_header else line.strip()

    def _declaration(self, line: str) -> str:
        if line.lower().startswith("@relation"):
            return "@relation unused"
        if not (found := ATTRIBUTE.match(line)):
            return line
        attribute, kind, rest = found.groups()
        if kind.lower() == "relational":
            raise InputError(
                f"line {self.number} of {self._name} declares {attribute} relational, which is not read; "
                "flatten it, as Weka's RELAGGS filter does"
            )
        self.date_patterns.append(rest.strip().strip("\"'") if kind.lower() == "date" else None)
        # The library would cut the fraction off an `integer`, which to Weka is any number.
        kind = {"date": "string", "integer": "numeric"}.get(kind.lower(), kind)
        return f"@attribute {attribute} {kind}"


def _column(values: Sequence[Any], kind: str | list[str], date_pattern: str | None) -> pa.Array:
    if isinstance(kind, list):
        return pa.DictionaryArray.from_arrays(pa.array(values, pa.int32()), pa.array(kind, pa.string()))
    column = pa.array(values, pa.string() if kind == "STRING" else pa.float64())
    # ISO dates, which are the default, and patterns with rarer fields stay text, in which dates are found anyway.
    if date_pattern and not re.search("[A-Za-z]", re.sub("|".join(DATE_FIELDS), "", date_pattern)):
        layout = re.sub("|".join(DATE_FIELDS), lambda field: DATE_FIELDS[field[0]], date_pattern)
        return pc.strptime(column, layout, "s")
    return column


def _on_line(name: str, numbers: Sequence[int], row: int) -> str:
    return f"line {numbers[row]} of {name}"


def _blocks(lines: _Lines, name: str) -> Iterator[Cells]:
    content = arff.load(lines, encode_nominal=True, return_type=arff.DENSE_GEN)
    names, kinds = zip(*content["attributes"], strict=True)
    numbered = ((lines.number, row) for row in content["data"])
    while block := list(islice(numbered, max(64, BLOCK_VALUES // len(names)))):
        numbers, rows = zip(*block, strict=True)
        columns = list(map(_column, zip(*rows, strict=True), kinds, lines.date_patterns))
        yield Cells(pa.table(columns, names=names), partial(_on_line, name, numbers))


def arff_blocks(stream: IO[bytes], name: str, options: ReadOptions) -> Iterator[Cells]:
    encoding = (options.data.csv and options.data.csv.encoding) or "utf-8-sig"
    with reporting(name), io.TextIOWrapper(stream, encoding) as text:
        lines = _Lines(text, name)
        try:
            yield from _blocks(lines, name)
        except UnicodeError:
            wrong = encoding.removesuffix("-sig")
            raise InputError(f"{name} is not all {wrong}; name its encoding with data.csv.encoding") from None
        except pa.ArrowInvalid as error:
            raise InputError(f"{name} has a date that does not fit its declared pattern ({error})") from None
        except (arff.ArffException, ValueError) as error:
            raise InputError(f"line {lines.number} of {name} {_problem(error)}") from None


def _problem(error: Exception) -> str:
    """The library's own messages know the line only within the header."""
    problems = {
        arff.BadDataFormat: "does not have one value for each attribute (weights in braces are not read)",
        arff.BadNominalValue: "has a value that its attribute does not declare; add it to the @attribute line",
        arff.BadNumericalValue: "has text in a numeric attribute; write ? for a missing value",
        arff.BadAttributeName: "repeats the name of an attribute; rename one",
        arff.BadAttributeType: "declares a type other than numeric, string, date or a list in braces",
    }
    return problems.get(type(error), "is not ARFF: @relation, @attribute lines and @data, then a row on each line")
