"""The scores that a log can hold."""

from typing import Any

from pydantic import BeforeValidator

from nnctl.heads import HEADS
from nnctl.settings import named

_GOALS = {name: goal for head in HEADS.values() for name, goal in head.metrics.goals.items()}
SCORES = tuple(f"val_{name}" for name in ("loss", *_GOALS))
MONITORS = ("loss", "objective", *SCORES)


def named_score(*valid: str) -> BeforeValidator:
    """As `named`, but a target's name may follow. The head checks such a name, once the data is known."""
    beginnings = tuple(f"{score}_" for score in SCORES)
    spelt: Any = named(*valid).func
    return BeforeValidator(lambda name: name if str(name).startswith(beginnings) else spelt(name))


def is_minimised(score: str) -> bool:
    """A target's name may follow the score's."""
    name = score.removeprefix("val_")
    return name in ("loss", "objective") or _GOALS.get(name, _GOALS.get(name.partition("_")[0])) == "min"
