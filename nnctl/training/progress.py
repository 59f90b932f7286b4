"""How far training has come, and how the monitored score has fared."""

from dataclasses import dataclass

from nnctl.training.metrics import LOWER_IS_BETTER


@dataclass
class Progress:
    epoch: int = 0  # finished epochs
    step: int = 0
    best_score: float | None = None
    best_epoch: int = 0
    score_to_beat: float | None = None  # by `min_delta`, for patience to start anew
    stale_epochs: int = 0
    plateaus: int = 0

    def judge(self, monitor: str, score: float | None, min_delta: float) -> bool:
        """Take in the score of the epoch just finished. Returns whether it is the best so far."""
        sign = 1 if monitor.removeprefix("val_") in LOWER_IS_BETTER else -1

        def beats(other: float | None, margin: float) -> bool:
            return other is None or (score is not None and sign * (other - score) > margin)

        if beats(self.score_to_beat, min_delta):
            self.score_to_beat, self.stale_epochs = score, 0
        else:
            self.stale_epochs += 1
        if is_best := beats(self.best_score, 0.0):
            self.best_score, self.best_epoch = score, self.epoch
        return is_best
