"""The head for a config or a command that names no task."""

import math

import numpy as np

from nnctl.data.label_lists import look_like_label_lists
from nnctl.data.labels import FEW_CLASSES, count_labels, holds_text, is_one_hot, target_blocks
from nnctl.data.lazy_arrays import LazyArray
from nnctl.data.samples import Samples
from nnctl.data.settings import Data
from nnctl.data.target_columns import TargetColumns
from nnctl.errors import InputError
from nnctl.heads import HEADS, needs_targets
from nnctl.heads.autoencoder import Autoencoder
from nnctl.heads.base import Head
from nnctl.heads.classification import Classification
from nnctl.heads.forecast import Forecast
from nnctl.heads.multilabel import Multilabel
from nnctl.heads.multitarget import Multitarget
from nnctl.heads.regression import Regression
from nnctl.nn.losses import CrossEntropy, Loss, PerTarget

FEWEST_ROWS = 5  # of each of many classes; fewer may as well be ties among ranks


class AmbiguousTaskError(InputError):
    """The targets could be classes or quantities."""


def head_for_config(y: LazyArray, data: Data, loss: Loss | None) -> type[Head]:
    if data.forecasts:
        return Forecast
    if isinstance(y, TargetColumns) or isinstance(loss, PerTarget):
        return Multitarget
    return Classification if isinstance(loss, CrossEntropy) or data.classes else _head_for_targets(y)


def head_for_init(task: str | None, train: Samples) -> tuple[type[Head], str]:
    """With the reason, for a config that the user will read."""
    y = train.y
    if task and needs_targets(task) and y is None:
        raise InputError(f"found no targets for {train.x}; name them with --target")
    if task:
        return HEADS[task], "As asked."
    if y is None:
        return Autoencoder, "The data has no targets, so the network learns to reproduce its rows."
    if holds_text(y) and len(y.shape) == 1 and look_like_label_lists(y):
        return Multilabel, "A cell holds several labels. If each combination is a class, write classification."
    try:
        head = _head_for_targets(y)
    except AmbiguousTaskError:
        return Regression, "The targets are many different whole numbers. If they are classes, write classification."
    return head, f"The targets look like {head.target_description}."


def _head_for_targets(y: LazyArray) -> type[Head]:
    if isinstance(y, TargetColumns):
        return Multitarget
    if holds_text(y):
        return Classification
    if math.prod(y.shape[1:]) > 1:
        if not all(np.isin(block, (0, 1)).all() for _, block in target_blocks(y)):
            return Regression
        return Classification if all(is_one_hot(block).all() for _, block in target_blocks(y)) else Multilabel
    return Regression if _has_fractions(y) else _head_for_whole_numbers(y)


def _has_fractions(y: LazyArray) -> bool:
    blocks = target_blocks(y) if y.dtype.kind == "f" else ()
    return any((np.isfinite(block) & (block != np.round(block))).any() for _, block in blocks)


def _head_for_whole_numbers(y: LazyArray) -> type[Head]:
    counts = count_labels(y)
    values = sorted(map(int, counts))
    if len(values) <= FEW_CLASSES:
        return Classification
    if len(values) > y.shape[0] / 2:  # ranks are numbered from 1 too
        return Regression
    is_numbered = values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values)
    if is_numbered and FEWEST_ROWS <= min(counts.values()) >= max(counts.values()) / 3:
        return Classification
    raise AmbiguousTaskError(
        f"{y} holds {len(values)} different whole numbers, from {values[0]} to {values[-1]}, which may be classes "
        "or quantities; set `task: classification` or `task: regression`"
    )
