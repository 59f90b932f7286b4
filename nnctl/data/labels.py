"""Class labels in whatever form a file has them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from nnctl.data.lazy_arrays import Coded, LazyArray, Named, locate
from nnctl.data.rows import BLOCK_BYTES, ranges
from nnctl.data.tables.schema import TRUTH
from nnctl.errors import InputError
from nnctl.ops.arrays import Array
from nnctl.wording import some_of, suggest

Label = int | str

FEW_CLASSES = 20


def target_blocks(y: LazyArray) -> Iterator[tuple[int, Array]]:
    for rows in ranges(y, 16 * BLOCK_BYTES):
        yield rows.start, y[rows].reshape(rows.stop - rows.start, -1)


def refuse_rows(y: LazyArray, start: int, block: Array, wrong: Array, reason: str) -> None:
    if wrong.any():
        row = int(wrong.reshape(len(block), -1).any(axis=1).argmax())
        value = np.array2string(block[row].squeeze(), threshold=12)
        raise InputError(f"{locate(y, start + row)} is {value}, {reason}")


def holds_text(y: LazyArray) -> bool:
    return y.dtype.kind in "SOU"


def is_one_hot(block: Array) -> Array:
    return np.asarray(np.isin(block, (0, 1)).all(axis=1) & (block.sum(axis=1) == 1))


def _label_blocks(y: LazyArray) -> Iterator[tuple[int, list[Label], Array]]:
    """For each block: its first row, its distinct labels, and each row's index among those."""
    if isinstance(y, Named) and isinstance(coded := y.array, Coded):
        yield 0, [text.decode() for text in coded.texts.tolist()], coded.codes
        return
    for start, block in target_blocks(y):
        if block.shape[1] > 1:
            reason = "which is neither one label nor one-hot; for several labels a row, set `task: multilabel`"
            refuse_rows(y, start, block, np.ones(len(block), bool) if holds_text(y) else ~is_one_hot(block), reason)
            block = block.argmax(axis=1)
        elif y.dtype.kind == "f":
            refuse_rows(y, start, block, ~np.isfinite(block), "which is no label; remove the row or give it one")
            reason = "which is not a class label; to predict numbers, set `task: regression`"
            refuse_rows(y, start, block, block != np.round(block), reason)
        distinct, indices = np.unique(block.ravel(), return_inverse=True)
        as_label = (lambda text: text.decode(errors="backslashreplace")) if holds_text(y) else int
        yield start, [as_label(value) for value in distinct.tolist()], indices


def count_labels(y: LazyArray) -> Counter[Label]:
    counts: Counter[Label] = Counter()
    for _, labels, indices in _label_blocks(y):
        counts.update(dict(zip(labels, np.bincount(indices).tolist(), strict=True)))
    return counts


def rows_of_classes(y: LazyArray, classes: Sequence[str], *, all_present: bool) -> Array:
    keep, present = np.empty(y.shape[0], bool), set[str]()
    for start, labels, indices in _label_blocks(y):
        present.update(map(str, labels))
        keep[start : start + len(indices)] = np.array([str(label) in classes for label in labels])[indices]
    if all_present and (missing := [name for name in classes if name not in present]):
        raise InputError(
            f"no row of {y} has the label {missing[0]!r}; {suggest(missing[0], sorted(present)[:FEW_CLASSES])}"
        )
    return keep


def find_classes(y: LazyArray, listed: Sequence[str] | None) -> list[Label]:
    columns = math.prod(y.shape[1:])
    found: Sequence[Label] = range(columns) if columns > 1 else sorted(count_labels(y))
    classes = [label for label in found if not listed or str(label) in listed]
    if len(classes) < 2:
        raise InputError(
            f"every row used of {y} has the label {classes[0]!r}; classification needs two classes or more"
        )
    return classes


def encode_labels(y: LazyArray, classes: Sequence[Label], keep: Array | None) -> Array:
    """Each row's index in `classes`. Rows that are not kept may have any label."""
    index = {str(label): position for position, label in enumerate(classes)}
    truths = [TRUTH.get(label.lower()) for label in index]
    if set(truths) == {True, False} and len(truths) == 2:  # which each format spells in its own way
        forms = {form(word): truth for word, truth in TRUTH.items() for form in (str.lower, str.upper, str.title)}
        index = {word: truths.index(truth) for word, truth in forms.items()} | index
    codes = np.empty(y.shape[0], np.min_scalar_type(len(classes)))
    for start, labels, indices in _label_blocks(y):
        rows = slice(start, start + len(indices))
        for position, label in enumerate(labels):
            if str(label) not in index and (keep is None or keep[rows][indices == position].any()):
                known = some_of([repr(each) for each in classes], FEW_CLASSES)
                place = locate(y, start + int((indices == position).argmax()))
                raise InputError(f"{place} has the label {label!r}, which no training row has; they have {known}")
        codes[rows] = np.array([index.get(str(label), 0) for label in labels])[indices]
    return codes
