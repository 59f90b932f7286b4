"""A head owns all that follows from a task. To add one, write its file and list it here."""

from nnctl.heads.autoencoder import Autoencoder
from nnctl.heads.base import Head
from nnctl.heads.classification import Classification
from nnctl.heads.forecast import Forecast
from nnctl.heads.multilabel import Multilabel
from nnctl.heads.multitarget import Multitarget
from nnctl.heads.regression import Regression

__all__ = ["HEADS", "Head", "lists_labels", "needs_targets"]

HEADS: dict[str, type[Head]] = {
    head.task: head for head in (Classification, Multilabel, Regression, Multitarget, Autoencoder, Forecast)
}


def needs_targets(task: str | None) -> bool:
    """Where no task is named, the targets tell it."""
    return not (task and HEADS[task].reconstructs)


def lists_labels(task: str | None) -> bool:
    return bool(task and HEADS[task].lists_labels)
