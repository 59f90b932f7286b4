"""Finding row weights among a file's arrays."""

from collections.abc import Sequence

from nnctl.data.keys import sibling, split_of
from nnctl.data.lazy_arrays import joined
from nnctl.data.readers.base import ArrayFile
from nnctl.data.samples import Samples
from nnctl.errors import InputError


def keys_of_all_splits(file: ArrayFile, name: str | None) -> set[str]:
    if not name:
        return set()
    name = file.aliases.get(name, name).strip("/")
    return {key for key in file.shapes if key == name or key == sibling(name, split_of(key), file.shapes)}


def with_array_weights(samples: Samples, files: Sequence[ArrayFile], name: str | None) -> Samples:
    """Those of the inputs' own split, if the files have any."""
    keys = sorted(keys_of_all_splits(files[0], name))
    split = split_of(samples.keys.x)
    own = [key for key in keys if split_of(key) == split]
    if not own and split in ("train", None):
        own = [key for key in keys if split_of(key) in ("train", None)]
    if not own:
        return samples
    if lacking := next((file for file in files if own[0] not in file.shapes), None):
        raise InputError(f"there is no array {own[0]!r} of weights; add it. {lacking.contents()}")
    return samples.weighted(joined([file.column(own[0]) for file in files]))


def unweighted_notice(samples: Samples, name: str) -> str:
    return f"{samples.x} has no weights {name!r}, so its rows count equally"
