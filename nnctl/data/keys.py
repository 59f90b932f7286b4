"""Which of a file's arrays are the inputs and targets of which split, going by their names and shapes."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from nnctl.data.settings import SplitName
from nnctl.ops.arrays import Shape

SPLIT_WORDS: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
INPUT_WORDS = {"x", "data", "image", "images", "input", "inputs", "features"}
TARGET_WORDS = {"y", "label", "labels", "target", "targets", "output", "outputs"}


class Keys(NamedTuple):
    x: str
    y: str | None


def _parse(key: str) -> tuple[SplitName | None, tuple[str, ...]]:
    """The split that a key names, and its other words: `X_train` and `train/x` are both ("train", ("x",))."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower())
    split = next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)
    return split, tuple(word for word in words if word not in SPLIT_WORDS)


def split_of(key: str) -> SplitName | None:
    return _parse(key)[0]


def names_split_or_target(key: str) -> bool:
    split, words = _parse(key.rstrip("0123456789"))
    return bool(split or set(words) & TARGET_WORDS)


def sibling(key: str, split: SplitName | None, shapes: Mapping[str, Shape]) -> str | None:
    """The key that is to `split` what `key` is to its own."""
    return next((other for other in shapes if _parse(other) == (split, _parse(key)[1])), None)


def of_split(shapes: Mapping[str, Shape], split: SplitName | None) -> dict[str, Shape]:
    return {key: shape for key, shape in shapes.items() if split_of(key) == split}


def called(shapes: Mapping[str, Shape], words: set[str]) -> list[str]:
    named = [key for key in shapes if set(_parse(key)[1][-1:]) & words]
    native = [key for key in named if _parse(key)[1] in (("x",), ("y",))]
    return native or named


def guess_keys(shapes: Mapping[str, Shape], x: str | None, y: str | None, *, with_targets: bool) -> Keys | None:
    """Fill in the keys not given, from one split's arrays. None where there is more than one reading."""
    others = {key: shape for key, shape in shapes.items() if key not in (x, y)}
    targets = [y] if y else called(others, TARGET_WORDS)
    unclaimed = [key for key in others if key not in targets]
    tables = [key for key in unclaimed if len(shapes[key]) > 1]
    inputs = [x] if x else called(others, INPUT_WORDS) or tables or unclaimed
    if len(inputs) != 1:
        return None
    if not with_targets:
        return Keys(inputs[0], None)
    targets = targets or [key for key in others if key != inputs[0] and shapes[key][0] == shapes[inputs[0]][0]]
    return Keys(inputs[0], next(iter(targets), None)) if len(targets) <= 1 else None
