"""One pass over a split, keeping its worst rows and an even sample of the rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnctl.core.arrays import Array
from nnctl.data.rows import Rows
from nnctl.model.evaluation import evaluator
from nnctl.model.metrics import class_of, reconstruction_errors
from nnctl.model.trained import Model

WORST, SAMPLED = 16, 1500


@dataclass(frozen=True)
class Review:
    worst: list[dict[str, Any]]
    errors: Array  # of the sampled rows; and their first input, prediction and target, in the data's own units
    inputs: Array
    predictions: Array
    targets: Array


def _badness(model: Model, outputs: Array, targets: Array) -> Array:
    """Above 0 for a mistake: the confidence in a wrong class, or else the mean squared error."""
    if not model.preprocessing.classes:
        return reconstruction_errors(outputs, targets)
    confidence = np.abs(outputs[:, 0] - 0.5) + 0.5 if outputs.shape[1] == 1 else outputs.max(axis=1)
    return np.where(class_of(outputs) != class_of(targets), confidence, 0)


def _described(model: Model, output: Array, target: Array, badness: float) -> dict[str, Any]:
    preprocessing = model.preprocessing
    if classes := preprocessing.classes:
        true, predicted = (classes[int(class_of(each)[0])] for each in (target, output))
        return {"true": true, "predicted": predicted, "confidence": f"{min(badness, 1):.0%}"}
    if output.size > 1:
        return {"error": badness}
    return {"true": preprocessing.targets.undo(target).item(), "predicted": preprocessing.targets.undo(output).item()}


def review(model: Model, rows: Rows) -> Review:
    preprocessing, step, done = model.preprocessing, -(-rows.count // SAMPLED), 0
    numbers = np.arange(rows.count) if rows.keep is None else np.flatnonzero(rows.keep)
    worst: list[tuple[float, dict[str, Any]]] = []
    samples = []
    with evaluator(model, rows) as scorer:
        for x, outcome, targets in scorer.outcomes():
            outputs, badness = outcome.predictions, _badness(model, outcome.predictions, targets)
            for row in np.argsort(-badness)[: min(WORST, np.count_nonzero(badness))]:
                facts = _described(model, outputs[row : row + 1], targets[row : row + 1], float(badness[row]))
                worst.append((badness[row], {"row": int(numbers[done + row]), "facts": facts, "x": x[row].copy()}))
            worst = sorted(worst, key=lambda pair: -pair[0])[:WORST]
            some = slice(-done % step, None, step)
            own_units = (
                preprocessing.inputs.undo(x[some]),
                *map(preprocessing.targets.undo, (outputs[some], targets[some])),
            )
            samples.append([badness[some], *(values[:, 0].copy() for values in own_units)])
            done += len(x)
    return Review([mistake for _, mistake in worst], *np.concatenate(samples, axis=1))
