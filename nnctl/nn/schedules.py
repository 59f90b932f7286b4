"""Learning-rate schedules. `t` counts updates from 1, and `lr` is the optimizer's."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from nnctl.settings import Component, Count, NonNegative, Positive, Registry, Settings

Shrinkage = Annotated[float, Field(gt=0, le=1)]


class Duration(Settings):
    """A number of updates or of epochs."""

    steps: Count | None = None
    epochs: Positive | None = None

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs, as in {epochs: 5}")
        return self

    def in_steps(self, steps_per_epoch: int) -> float:
        return self.steps or (self.epochs or 0) * steps_per_epoch


@dataclass
class Clock:
    """All that a schedule may depend on."""

    steps_per_epoch: int
    t: int = 0
    plateaus: int = 0

    def elapsed(self, duration: Duration) -> float:
        """How many such durations lie before this update."""
        return (self.t - 1) / duration.in_steps(self.steps_per_epoch)


class Schedule(Component):
    warmup: Duration | None = Field(default=None, description="Scale the rate by t / warmup until that is 1.")

    def rate(self, lr: float, clock: Clock) -> float:
        ramp = min(1.0, clock.t / self.warmup.in_steps(clock.steps_per_epoch)) if self.warmup else 1.0
        return ramp * self.curve(lr, clock)

    @abstractmethod
    def curve(self, lr: float, clock: Clock) -> float: ...

    def spanning(self, epochs: int) -> Self:
        """This schedule with its length settled, for a run of so many epochs."""
        return self

    def is_plateau(self, stale_epochs: int) -> bool:
        return False


class Constant(Schedule):
    """lr"""

    type: Literal["constant"] = "constant"

    def curve(self, lr: float, clock: Clock) -> float:
        return lr


class Step(Schedule):
    """lr · gamma^⌊(t − 1) / every⌋"""

    type: Literal["step"] = "step"
    every: Duration
    gamma: Shrinkage = 0.1

    def curve(self, lr: float, clock: Clock) -> float:
        return lr * self.gamma ** math.floor(clock.elapsed(self.every))


class Exponential(Schedule):
    """lr · gamma^((t − 1) / every)"""

    type: Literal["exponential"] = "exponential"
    every: Duration = Duration.model_construct(epochs=1.0)
    gamma: Shrinkage = 0.95

    def curve(self, lr: float, clock: Clock) -> float:
        return lr * math.pow(self.gamma, clock.elapsed(self.every))


class InverseTime(Schedule):
    """lr · tau / max(t, tau), with tau in updates."""

    type: Literal["inverse_time"] = "inverse_time"
    tau: Positive

    def curve(self, lr: float, clock: Clock) -> float:
        return lr * self.tau / max(clock.t, self.tau)


class InversePower(Schedule):
    """lr · (1 + gamma (t − 1))^−power: Caffe's `inv`."""

    type: Literal["inverse_power"] = "inverse_power"
    gamma: Positive = 1e-4
    power: Positive = 0.75

    def curve(self, lr: float, clock: Clock) -> float:
        return lr * math.pow(1 + self.gamma * (clock.t - 1), -self.power)


class Spanning(Schedule):
    length: Duration | None = Field(default=None, description="The whole run, unless given.")
    min_lr: NonNegative = 0.0

    def spanning(self, epochs: int) -> Self:
        return self.replace(length=self.length or (Duration(epochs=epochs) if epochs else None))

    def curve(self, lr: float, clock: Clock) -> float:
        assert self.length, "the length is settled before training"
        return self.min_lr + (lr - self.min_lr) * self.height(min(1.0, clock.elapsed(self.length)))

    @abstractmethod
    def height(self, done: float) -> float:
        """Between `min_lr` (0) and `lr` (1), when the share `done` of the length has passed."""


def _half_cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2


class Polynomial(Spanning):
    """From lr down to min_lr, as (1 − (t − 1) / length)^power."""

    type: Literal["polynomial"] = "polynomial"
    power: Positive = 1.0

    def height(self, done: float) -> float:
        return math.pow(1 - done, self.power)


class Cosine(Spanning):
    """From lr down to min_lr along half a cosine."""

    type: Literal["cosine"] = "cosine"

    def height(self, done: float) -> float:
        return _half_cosine(done)


class OneCycle(Spanning):
    """From start · lr up to lr in the share `rise` of the length, then down to min_lr, along cosines."""

    type: Literal["one_cycle"] = "one_cycle"
    rise: Annotated[float, Field(gt=0, lt=1)] = 0.3
    start: Shrinkage = 0.04

    def height(self, done: float) -> float:
        if done < self.rise:
            return 1 - (1 - self.start) * _half_cosine(done / self.rise)
        return _half_cosine((done - self.rise) / (1 - self.rise))


class Plateau(Schedule):
    """Multiplied by gamma whenever `train.monitor` has not improved for another patience_epochs."""

    type: Literal["plateau"] = "plateau"
    patience_epochs: Count = 3
    gamma: Shrinkage = 0.1
    min_lr: NonNegative = 0.0

    def curve(self, lr: float, clock: Clock) -> float:
        return max(self.min_lr, lr * self.gamma**clock.plateaus)

    def is_plateau(self, stale_epochs: int) -> bool:
        return stale_epochs > 0 and stale_epochs % self.patience_epochs == 0


SCHEDULES: Registry[Schedule] = Registry("schedule", Constant, default="constant")
SCHEDULES.add(Step, Exponential, Polynomial, InverseTime, InversePower, Cosine, OneCycle, Plateau)
AnySchedule = Annotated[Schedule, SCHEDULES]
