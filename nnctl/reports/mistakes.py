"""One pass over a split, keeping its worst rows and an even sample of the rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnctl.data.rows import Rows
from nnctl.model.evaluation import evaluator
from nnctl.model.trained import Model
from nnctl.ops.arrays import Array

WORST, SAMPLED = 16, 1500


@dataclass(frozen=True)
class Review:
    worst: list[dict[str, Any]]
    errors: Array  # of the sampled rows; and their first input, prediction and target, in the data's own units
    inputs: Array
    predictions: Array
    targets: Array


def review(model: Model, rows: Rows) -> Review:
    head = model.head
    step = -(-rows.count // SAMPLED)
    done = 0
    numbers = np.arange(rows.count) if rows.keep is None else np.flatnonzero(rows.keep)
    worst: list[tuple[float, dict[str, Any]]] = []
    samples = []
    with evaluator(model, rows) as scorer:
        for x, inferred, targets in scorer.outputs():
            outputs = inferred.predictions
            errors = head.row_errors(outputs, targets)
            for row in np.argsort(-errors)[: min(WORST, np.count_nonzero(errors))]:
                facts = head.describe_mistake(outputs[row : row + 1], targets[row : row + 1], float(errors[row]))
                worst.append((errors[row], {"row": int(numbers[done + row]), "facts": facts, "x": x[row].copy()}))
            worst = sorted(worst, key=lambda pair: -pair[0])[:WORST]
            some = slice(-done % step, None, step)
            own_units = (
                model.encoder.scaling.undo(x[some]),
                *map(head.scaling.undo, (outputs[some], targets[some])),
            )
            samples.append([errors[some], *(values[:, 0].copy() for values in own_units)])
            done += len(x)
    return Review([mistake for _, mistake in worst], *np.concatenate(samples, axis=1))
