"""Writing small tables in several formats, and reading them back."""

import csv
import json
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from nnctl.api.data import read_options
from nnctl.data.sources import open_splits
from nnctl.events import Notice, ignore


class Notices(list):
    """A listener that keeps the notices' text."""

    def __call__(self, event):
        if isinstance(event, Notice):
            self.append(event.text)


def rows_of(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def write(columns, name="table.csv", delimiter=","):
    """In the format that the name says."""
    if name.endswith(".parquet"):
        parquet.write_table(pa.table(columns), name)
    elif name.endswith(".jsonl"):
        Path(name).write_text("".join(json.dumps(row, default=str) + "\n" for row in rows_of(columns)))
    else:
        with Path(name).open("w", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([columns, *zip(*columns.values(), strict=True)])
    return name


def read_files(*names, listener=ignore, **keys):
    return open_splits(read_options(names, (), listener, **keys), with_targets=True)[0]["train"]


def read(content, name="t.csv", **keys):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_files(name, **keys)


def kinds(table):
    return {field.name: field.kind for field in table.schema.inputs}


def cells(table, name):
    """An input column, with categories as their text and gaps as None."""
    index = list(kinds(table)).index(name)
    categories = {place: text for text, place in table.schema.inputs[index].categories.items()}
    return [None if value != value else categories.get(value, value) for value in table.x[:][:, index].tolist()]


def labelled(**columns):
    """With a target y of two classes."""
    rows = len(next(iter(columns.values())))
    return columns | {"y": [("no", "yes")[row % 2] for row in range(rows)]}


def read_column(written, name="table.csv", delimiter=",", **keys):
    """Its kind and its cells."""
    table = read_files(write(labelled(a=written), name, delimiter), y="y", **keys)
    return kinds(table)["a"], cells(table, "a")
