"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from nnctl.data.readers.base import Reading, reporting
from nnctl.data.readers.records import Cells, counted_from
from nnctl.events import Working

PARQUET_BLOCK_VALUES = 1 << 20


def parquet_blocks(path: Path, reading: Reading) -> Iterator[Cells]:
    from pyarrow import parquet

    with reporting(path, pa.ArrowException), parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
        done, rows = 0, max(256, PARQUET_BLOCK_VALUES // max(1, file.metadata.num_columns))
        for batch in file.iter_batches(rows):
            reading.emit(Working(f"reading {path.name}", done, file.metadata.num_rows))
            yield Cells(pa.Table.from_batches([batch]), counted_from(path, done))
            done += len(batch)
