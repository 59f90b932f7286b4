"""A loop over time, whose body the compiler records once however long the sequences are."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nnctl.ops.arrays import Array
from nnctl.ops.dispatch import primitive

Arrays = Sequence[Array]
Step = Callable[[Arrays, Arrays], tuple[Arrays, Arrays]]  # from the state and one step's inputs to a state and outputs


@primitive
def time_steps(x: Array) -> Iterator[int]:
    """A tracer gives one index that stands for them all, so a step reaches the next only by writing to an array."""
    return iter(range(x.shape[1]))


def scan(step: Step, state: Arrays, inputs: Arrays, *, reverse: bool = False) -> tuple[Arrays, Arrays]:
    """Carries a state along sequences of (batch, length, ...). Returns the last state, and the outputs as sequences."""
    order = slice(None, None, -1 if reverse else 1)
    batch, length = inputs[0].shape[:2]
    state = [each.copy() for each in state]
    sequences: list[Array] = []
    for t in time_steps(inputs[0]):
        new_state, outputs = step([each.copy() for each in state], [each[:, order][:, t] for each in inputs])
        sequences = sequences or [np.empty_like(each, shape=(batch, length, *each.shape[1:])) for each in outputs]
        for sequence, output in zip(sequences, outputs, strict=True):
            sequence[:, order][:, t] = output
        for old, new in zip(state, new_state, strict=True):
            old[...] = new
    return state, sequences
