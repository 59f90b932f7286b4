"""Opening files of arrays with the right readers."""

from collections.abc import Sequence
from pathlib import Path

from nnctl.data.readers.arrays import Bundle, NpzFile
from nnctl.data.readers.base import ArrayFile, DataFile, ReadOptions
from nnctl.data.readers.matlab import MatFile
from nnctl.data.readers.netcdf import NetcdfFile
from nnctl.data.readers.sparse import svmlight_files


def _open_named(file: DataFile, options: ReadOptions) -> ArrayFile:
    match file.kind:
        case "npz":
            return NpzFile(file.path, options)
        case "mat":
            return MatFile(file.path, options.version)
        case "netcdf":
            return NetcdfFile(file.path)
    from nnctl.data.readers.hdf5 import Hdf5File

    return Hdf5File(file.path, options.version)


def _with_companions(paths: list[Path], keys: Sequence[str]) -> list[Path]:
    """With the files that keys name, and the labels of IDX images."""
    names = [*keys, paths[0].name.replace("images", "labels").replace("idx3", "idx1")]
    named = [path for name in names for path in (paths[0].parent / name, Path(name)) if path.is_file()]
    return list({path.resolve(): path for path in paths + named}.values())


def open_arrays(
    family: str, files: Sequence[DataFile], options: ReadOptions, keys: Sequence[str], *, apart: bool
) -> dict[DataFile, ArrayFile]:
    """Files of one array each are read together, under the first of them, unless they are to stay `apart`."""
    if family == "named":
        return {file: _open_named(file, options) for file in files}
    if family == "svmlight":
        return dict(zip(files, svmlight_files(files, options, keys), strict=True))
    paths = [file.path for file in files]
    if (apart and not keys) or Bundle(paths[:1], options).fields:  # a compound array is a table by itself
        return {file: Bundle([file.path], options) for file in files}
    return {files[0]: Bundle(_with_companions(paths, keys), options)}
