"""The scores that a log can hold."""

from nnctl.heads import HEADS

_GOALS = {name: goal for head in HEADS.values() for name, goal in head.metrics.goals.items()}
SCORES = tuple(f"val_{name}" for name in ("loss", *_GOALS))
MONITORS = ("loss", "objective", *SCORES)


def is_minimised(score: str) -> bool:
    """A target's name may follow the score's."""
    name = score.removeprefix("val_")
    return name in ("loss", "objective") or _GOALS.get(name, _GOALS.get(name.partition("_")[0])) == "min"
