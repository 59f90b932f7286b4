"""How far training has come, and how the monitored score has fared: with the tensors, all that a resume needs."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from nnctl.config.scores import is_minimised
from nnctl.nn.step import Term


@dataclass
class PartEpoch:
    """What an unfinished epoch has added up so far."""

    totals: list[float] = field(default_factory=lambda: [0.0] * len(Term))
    rows: int = 0
    lr: float = 0.0
    seconds: float = 0.0


@dataclass
class Progress:
    stages: int = 0  # of pretraining, finished
    epoch: int = 0  # finished
    step: int = 0
    part_epoch: PartEpoch = field(default_factory=PartEpoch)
    record: dict[str, Any] = field(default_factory=dict)  # the log's last line
    seconds: float | None = 0.0  # of all finished epochs; not known in a run begun in format 1
    best_score: float | None = None
    best_epoch: int = 0
    best_epochs: list[int] = field(default_factory=list)  # of an ensemble's members
    score_to_beat: float | None = None  # by `min_delta`, for patience to start anew
    stale_epochs: int = 0
    plateaus: int = 0
    ranks: int = 1
    anomaly_threshold: float | None = None
    calibrated_at: list[int] | None = None  # the stages and steps after which that was found

    @classmethod
    def of(cls, stored: dict[str, Any]) -> Self:
        return replace(cls(**stored), part_epoch=PartEpoch(**stored["part_epoch"]), seconds=stored.get("seconds"))

    @property
    def is_calibrated(self) -> bool:
        return self.calibrated_at == [self.stages, self.step]

    def calibrate(self, threshold: float) -> None:
        self.anomaly_threshold = threshold
        self.calibrated_at = [self.stages, self.step]

    def judge(self, monitor: str, record: dict[str, Any], min_delta: float) -> bool:
        """Take in the epoch just finished. Returns whether its score is the best so far."""
        self.record = record
        if self.seconds is not None:
            self.seconds += record["seconds"]
        score = record[monitor]
        sign = 1 if is_minimised(monitor) else -1

        def beats(other: float | None, margin: float) -> bool:
            return other is None or (score is not None and sign * (other - score) > margin)

        if beats(self.score_to_beat, min_delta):
            self.score_to_beat, self.stale_epochs = score, 0
        else:
            self.stale_epochs += 1
        if is_best := beats(self.best_score, 0.0):
            self.best_score, self.best_epoch = score, self.epoch
        return is_best
