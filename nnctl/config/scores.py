"""The scores that a log can hold."""

SCORES = tuple(f"val_{name}" for name in ("loss", "accuracy", "f1", "auc", "rmse", "mae", "r2"))
MONITORS = ("loss", "objective", *SCORES)


def is_minimised(score: str) -> bool:
    return score.removeprefix("val_") in ("loss", "objective", "rmse", "mae")
