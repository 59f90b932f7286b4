"""How delimited text is cut into cells. CleverCSV decides wherever the first lines allow more than one way."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from nnctl.data.readers.chunks import LONGEST_ROW

SPACES = " "  # any run of spaces and tabs
ONE_COLUMN = "\x1f"  # a delimiter that no text has
DELIMITERS = (",", "\t", ";", "|")
SAMPLE_LINES = 200
SNIFFED_CHARACTERS = 20_000

csv.field_size_limit(2 * LONGEST_ROW)


class Row(NamedTuple):
    line: int  # its last one
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    escape: str | None = None

    def rows(self, text: bytes, first_line: int = 1) -> Iterator[Row]:
        """Those that are not empty, with their cells trimmed. This is slow, and only for samples and messages."""
        lines = io.TextIOWrapper(io.BytesIO(text), "utf-8", "replace", newline="")
        source = (line.replace("\t", " ").strip() + "\n" for line in lines) if self.delimiter == SPACES else lines
        reader = csv.reader(
            source, delimiter=self.delimiter, quotechar=self.quote, escapechar=self.escape, skipinitialspace=True
        )
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(first_line - 1 + reader.line_num, cells)

    def tidied(self, text: bytes) -> bytes:
        """Without the spaces that Arrow would take for part of a cell, or for empty cells."""
        quote, delimiter = self.quote.encode(), self.delimiter.encode()
        quoted = rb"(%s[^%s]*%s)" % (quote, quote, quote)
        if self.delimiter == SPACES:
            text = re.sub(rb"(?m)^[ \t]+|[ \t]+(?=\r?$)", b"", text)
            if quote not in text:
                return re.sub(rb"\t[ \t]*| [ \t]+", b" ", text)
            return re.sub(quoted + rb"|[ \t]+", lambda found: found[1] or b" ", text)
        if quote in text and delimiter + b" " + quote in text:
            return re.sub(
                quoted + rb"|(?<=%s) +(?=%s)" % (re.escape(delimiter), quote), lambda found: found[1] or b"", text
            )
        return text


def _is_in_columns(lines: list[str]) -> bool:
    """Whether runs of spaces part most lines into equally many cells, as those of a list of names do not."""
    widths = [len(row.cells) for row in Dialect(SPACES).rows("\n".join(lines).encode())]
    usual = max(set(widths), key=widths.count, default=0)
    return usual > 1 and widths.count(usual) >= 0.8 * len(widths)


def _parts_names(line: str, delimiter: str, known: Collection[str]) -> bool:
    cells = {cell.strip(" \"'").casefold() for cell in line.split(delimiter)}
    return len(cells.intersection(map(str.casefold, known))) > 1


def _candidates(lines: list[str], known: Collection[str]) -> list[str]:
    """The delimiters that most lines have outside quotes."""
    if lines[0].strip().strip('"').casefold() in set(map(str.casefold, known)) and len(known) == 1:
        return []
    outside_quotes = re.sub(r'"[^"]*"', "x", "\n".join(lines)).split("\n")
    usual = [each for each in DELIMITERS if 2 * sum(each in line for line in outside_quotes) >= len(outside_quotes)]
    usual = [each for each in usual if _parts_names(lines[0], each, known)] or usual
    has_decimal_commas = usual == [","] and re.search(r"\d,\d+ +[-+]?\d", lines[-1])
    return [*usual, SPACES] if (not usual or has_decimal_commas) and _is_in_columns(lines) else usual


def _sniffed(lines: list[str], candidates: list[str]) -> Dialect:
    from clevercsv import Detector  # slow to import

    kept = max(3, SNIFFED_CHARACTERS * len(lines) // sum(map(len, lines)))
    sample = "".join(line[:SNIFFED_CHARACTERS] + "\n" for line in lines[:kept])
    found = Detector().detect(sample, candidates, method="consistency")
    if not (found and found.delimiter):
        return Dialect(candidates[-1])
    has_single_quotes = found.quotechar == "'" and not re.search(f'(?m)(^|{re.escape(found.delimiter)})"', sample)
    return Dialect(found.delimiter, "'" if has_single_quotes else '"', "\\" if found.escapechar == "\\" else None)


def sniff(text: bytes, stated: str | None, known: Collection[str]) -> Dialect:
    """`known` are the names that the header is expected to hold."""
    lines = [line.decode(errors="replace") for line in text.splitlines()[:SAMPLE_LINES] if line.strip()]
    if not lines:
        return Dialect(ONE_COLUMN)
    if hint := re.fullmatch(r'"?sep=([\x01-!#-~])"?', lines[0]):  # written for Excel; Arrow splits only at ASCII
        stated = stated or hint[1]
    candidates = [stated] if stated else _candidates(lines, known)
    if len(candidates) != 1:
        return _sniffed(lines, candidates) if candidates else Dialect(ONE_COLUMN)
    delimiter = re.escape(candidates[0])
    other_quoting = re.compile(rf"""(^|{delimiter}) ?'.*'($|{delimiter})|\\"(?!$|{delimiter})""")
    is_in_doubt = any(("'" in line or "\\" in line) and other_quoting.search(line[:1000]) for line in lines)
    return _sniffed(lines, candidates) if is_in_doubt else Dialect(candidates[0])
