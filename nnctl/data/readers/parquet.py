"""Parquet, Feather and ORC files, which may be the parts of a Hive-partitioned data set."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

import pyarrow as pa

from nnctl.data.readers.base import DataFile, ReadOptions, reporting
from nnctl.data.readers.records import Cells, counted_from
from nnctl.events import Progressed

BLOCK_VALUES = 1 << 20


def _block_rows(columns: int) -> int:
    return max(256, BLOCK_VALUES // max(1, columns))


def _parquet_batches(file: DataFile, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    from pyarrow import parquet

    with parquet.ParquetFile(file.path, pre_buffer=False, buffer_size=1 << 16) as opened:
        done = 0
        for batch in opened.iter_batches(_block_rows(opened.metadata.num_columns)):
            options.emit(Progressed(f"reading {Path(file.name).name}", done, opened.metadata.num_rows))
            done += len(batch)
            yield batch


def _stored_batches(file: DataFile) -> Iterator[pa.RecordBatch]:
    """Those of the other formats, which can only be read as they were written."""
    with pa.OSFile(str(file.path)) as source:
        if file.kind == "orc":
            from pyarrow import orc

            stripes = orc.ORCFile(source)
            yield from map(stripes.read_stripe, range(stripes.nstripes))
        elif file.kind == "feather":
            batches = pa.ipc.open_file(source)
            yield from map(batches.get_batch, range(batches.num_record_batches))
        else:
            yield from pa.ipc.open_stream(source)


def columnar_blocks(file: DataFile, partition: Mapping[str, pa.Scalar], options: ReadOptions) -> Iterator[Cells]:
    """`partition` holds the values that the file's folders give to all its rows."""
    done = 0
    with reporting(file.name, pa.ArrowException):
        for batch in _parquet_batches(file, options) if file.kind == "parquet" else _stored_batches(file):
            if file.kind != "parquet":
                batch.validate(full=True)  # Arrow trusts the offsets in its own formats
            step = _block_rows(batch.num_columns)
            for start in range(0, len(batch), step):
                table = pa.Table.from_batches([batch.slice(start, step)])
                for key in (key for key in partition if key not in batch.schema.names):
                    table = table.append_column(key, pa.repeat(partition[key], len(table)))
                yield Cells(table, counted_from(file.name, done + start))
            done += len(batch)


def _partition_folders(name: str) -> str:
    """The folders like `year=2024` that lie right above a file."""
    folders = takewhile(lambda folder: "=" in folder, reversed(Path(name).absolute().parent.parts))
    return "".join(f"{folder}/" for folder in reversed(list(folders)))


def partitions(names: Sequence[str]) -> list[dict[str, pa.Scalar]]:
    """For each file, the values of its partition keys, typed as `pyarrow.dataset` types them."""
    folders = list(map(_partition_folders, names))
    if not any(folders):
        return [{} for _ in names]
    from pyarrow import dataset, fs

    options = dataset.FileSystemFactoryOptions(partitioning=dataset.HivePartitioning.discover())
    paths = [f"{folder}part" for folder in folders]
    with reporting(names[0], pa.ArrowException):
        factory = dataset.FileSystemDatasetFactory(fs.LocalFileSystem(), paths, dataset.IpcFileFormat(), options)
        schema = factory.inspect(fragments=0)  # of the paths alone
        hive = dataset.HivePartitioning(schema)
        found = [dataset.get_partition_keys(hive.parse(path)) for path in paths]
    return [{field.name: pa.scalar(keys.get(field.name), field.type) for field in schema} for keys in found]
