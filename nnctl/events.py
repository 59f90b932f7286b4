"""What the work tells its listeners: the display, the metric log and the checkpoints."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nnctl.errors import NnctlWarning


@dataclass(frozen=True)
class Notice:
    """Something that was decided or noticed on the user's behalf."""

    text: str


@dataclass(frozen=True)
class Status(Notice):
    """A notice that every run may give, and that says nothing is amiss."""


@dataclass(frozen=True)
class Progressed:
    """Long work other than training has come this far."""

    description: str
    done: int
    total: int | None


@dataclass(frozen=True)
class Started:
    """`stage` names the layer that is being pretrained, and is None for the whole network."""

    epochs: int
    steps_per_epoch: int
    stage: str | None = None
    step: int = 0  # from which training goes on


@dataclass(frozen=True)
class StepEnded:
    """Sent a few times a second. `loss` is the mean over the epoch so far."""

    epoch: int
    step: int
    loss: float
    lr: float | None


@dataclass(frozen=True)
class CheckpointDue:
    """`train.checkpoint_every` steps have passed."""


@dataclass(frozen=True)
class EpochEnded:
    record: dict[str, Any]
    is_best: bool


@dataclass(frozen=True)
class Finished:
    """Training ran to its end, or stopped early."""


Event = Notice | Progressed | Started | StepEnded | CheckpointDue | EpochEnded | Finished
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener of those who want no news."""


def warn(event: Event) -> None:
    """The listener of the Python interface."""
    if isinstance(event, Notice) and not isinstance(event, Status):
        warnings.warn(event.text, NnctlWarning, stacklevel=2)


def fan_out(*listeners: Listener) -> Listener:
    def emit(event: Event) -> None:
        for listener in listeners:
            listener(event)

    return emit
