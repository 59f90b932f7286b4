"""The files of a table as one set of samples."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from nnctl.data.keys import Keys
from nnctl.data.lazy_arrays import Coded, LazyArray, Named, collected
from nnctl.data.readers.base import ReadOptions
from nnctl.data.readers.files import Files
from nnctl.data.samples import Samples
from nnctl.data.tables.categories import MOST_CATEGORIES, aliases_of
from nnctl.data.tables.cells import folded, truth_of
from nnctl.data.tables.image_cells import groups_by_image, with_image_column
from nnctl.data.tables.passes import Passes
from nnctl.data.tables.profile import Profile
from nnctl.data.tables.schema import Field, Schema
from nnctl.data.tables.tokens import LONGEST_TEXT
from nnctl.data.target_columns import TargetColumns
from nnctl.errors import InputError
from nnctl.events import Notice
from nnctl.ops.arrays import Array
from nnctl.wording import counted, some_of

HELD_BYTES = 1 << 27  # raw rows are read only a few times before they are encoded, so a large table waits on disk


def _check_schema(schema: Schema, name: str) -> None:
    fields = schema.inputs + schema.targets
    if len(fields) > 1 and all({each.name, folded(each.name)} & each.categories.keys() for each in fields):
        raise InputError(f"{name} repeats its header among its rows; remove that line, or list the files apart")
    if full := [each.name for each in schema.inputs if len(each.categories) >= MOST_CATEGORIES]:
        raise InputError(
            f"column {full[0]!r} of {name} passes the limit of {MOST_CATEGORIES:,} categories; "
            "set it to `ignore` in data.columns"
        )


def _one_spelling_each(labels: Field, name: str) -> list[str]:
    """Predictions repeat a label as it was written, so it cannot have two spellings. Booleans get one."""
    written = list(labels.categories)
    truths = [truth_of(label) for label in written]
    if None not in truths and all(label.isdecimal() or folded(label) in ("true", "false") for label in written):
        words = dict(sorted(zip(truths, written, strict=True), key=lambda pair: pair[1]))
        return [words[truth] for truth in truths]
    first: dict[str, str] = {}
    for label in written:
        if (other := first.setdefault(folded(label), label)) != label:
            raise InputError(
                f"column {labels.name!r} of {name} has both {other!r} and {label!r}; write one class one way"
            )
    return written


def _without_targets(count: int, targets: Sequence[Field], profile: Profile) -> str:
    notice = f"left out {counted(count, 'row')} with no {' or '.join(each.name for each in targets)}"
    gaps = {gap for each in targets if each.kind == "category" for gap in profile.columns[each.name].gaps}
    if words := [repr(gap) for gap in sorted(gaps) if gap and gap not in targets[0].not_missing]:
        return f"{notice}; if {some_of(words, 5)} is a class and not a gap, list all the classes in data.classes"
    return notice


def _on_long_texts(schema: Schema, name: str) -> Iterator[str]:
    for field in schema.inputs:
        if field.kind == "text" and (count := sum(len(cell) > LONGEST_TEXT for cell in field.cells)):
            longer = f"{counted(count, 'text')} of over {LONGEST_TEXT:,} characters"
            yield f"column {field.name!r} of {name} has {longer}, of which the rest is not read"


def _stored_targets(values: Array, targets: Sequence[Field], name: str) -> LazyArray:
    if len(targets) > 1 and any(each.kind == "category" for each in targets):
        columns = {each.name: _of_one_kind(values[:, [n]], each, name) for n, each in enumerate(targets)}
        return TargetColumns(columns, name)
    return Named(_of_one_kind(values, targets[0], name), f"column {', '.join(each.name for each in targets)} in {name}")


def _of_one_kind(values: Array, target: Field, name: str) -> LazyArray:
    if target.kind == "number":
        return np.ascontiguousarray(values)
    spellings = _one_spelling_each(target, name)
    indices = {label: index for index, label in enumerate(dict.fromkeys(spellings))}
    codes = np.array([indices[label] for label in spellings], np.int32)
    return Coded(codes[values[:, 0].astype(np.int32)], list(indices))


def _with_head_joined(blocks: Iterable[Array]) -> Iterator[Array]:
    """A store may size its chunks by the first block, and the head of a text file is tiny."""
    blocks = iter(blocks)
    yield np.concatenate(list(islice(blocks, 2)))
    yield from blocks


def _new_columns(names: Sequence[str], x: Sequence[str], y: Sequence[str], options: ReadOptions) -> list[str]:
    """Those that the config would take as inputs, but that the stored schema has not."""
    if not (stored := options.schema):
        return []
    data = options.data
    ignored = [name for name, kind in (data.columns or {}).items() if kind == "ignore"]
    known = {
        *(each.name for each in stored.inputs),
        *(() if x else stored.columns),
        *y,
        *ignored,
        data.weight,
        data.group,
    }
    return [name for name in names if name not in known and (not x or name in x)]


def read_tables(files: Files, x: Sequence[str] | None, y: Sequence[str], options: ReadOptions) -> Samples:
    """Rows without a target stay, unmarked in `keep`, so that every reading of a file numbers its rows alike."""
    store = options.store or partial(collected, memory=min(options.memory // 2, HELD_BYTES))
    options = with_image_column(lambda: next(files.tables()), x or (), y, options)
    passes = Passes(files, x or (), y, options)
    read = passes.run(lambda blocks, schema: store(_with_head_joined(blocks)))
    name, schema = read.name, read.schema
    assert read.inputs is not None
    _check_schema(replace(schema, inputs=[] if options.schema else schema.inputs), name)
    notices = [] if options.schema else [f"column {key!r} is left out: {why}" for key, why in schema.left_out.items()]
    if not options.schema:
        schema = replace(schema, inputs=[replace(each, aliases=aliases_of(each.categories)) for each in schema.inputs])
    notices += _on_long_texts(schema, name)
    targets = np.concatenate(read.targets)
    read.targets.clear()
    labelled = ~np.isnan(targets).any(axis=1)
    are_all_empty = any(
        list(each.categories) == [""] for each in schema.targets
    )  # lists, as in a competition's test file
    if are_all_empty or not labelled.any():
        raise InputError(f"no row of {name} has a value for {', '.join(y)}")
    if unlabelled := int(np.count_nonzero(~labelled)):
        notices.append(f"{name}: {_without_targets(unlabelled, schema.targets, passes.profile)}")
        targets[~labelled] = targets[labelled.argmax()]
    groups = np.concatenate(read.groups) if read.groups else None
    if options.data.split == "stratified" and not read.times and (groups := groups_by_image(schema)) is not None:
        notices.append(f"{name}: rows that share an image stay in one split")
    for notice in read.notices + notices:
        options.emit(Notice(notice))
    samples = Samples(
        Named(read.inputs, name),
        _stored_targets(targets, schema.targets, name) if y else None,
        Keys(name, ", ".join(y) or None),
        read.parts,
        labelled if unlabelled else None,
        schema,
        groups,
        times=np.concatenate(read.times) if read.times else None,
        new_columns=_new_columns(passes.profile.names, x or (), y, options),
    )
    if (weight := options.data.weight) not in passes.profile.names:
        return samples
    return samples.weighted(Named(np.concatenate(read.weights), f"column {weight!r} in {name}"))
