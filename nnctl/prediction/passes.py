"""A model's forward passes, which keep their memory and their compiled code from one prediction to the next."""

from nnctl.execution.inference import Inference, inference_batch_size
from nnctl.model.trained import Model
from nnctl.ops.arrays import Shape

MOST_KEPT = 12
SIZE_RATIO = 8  # from one batch size of a server to the next


class ForwardPasses:
    """For one thread at a time.

    Usually the number of rows decides whether they are worth compiling for, so that an input always gives the same
    bits. A server is `always_compiled`, for a few batch sizes.
    """

    def __init__(self, model: Model, *, always_compiled: bool = False) -> None:
        self.executor = model.executor()
        self._usual_shape = model.network.input_shape if always_compiled else None
        self._kept: dict[tuple[Shape, str | None, int], Inference] = {}

    def for_rows(self, model: Model, layer: str | None, rows: int, rows_before: int) -> Inference:
        """`model` may differ from the first in its head, and in the length of its series."""
        network = model.network
        watched = [layer] if layer else []
        size = inference_batch_size(network, watched)
        is_served = network.input_shape == self._usual_shape
        while is_served and size > 1 and rows <= (smaller := max(1, size // SIZE_RATIO)):
            size = smaller
        key = network.input_shape, layer, size
        if key not in self._kept:
            if len(self._kept) == MOST_KEPT:
                del self._kept[next(iter(self._kept))]
            self._kept[key] = Inference(network, self.executor, model.loss, batch_size=size, watched=watched)
        self._kept[key].expect(float("inf") if is_served else rows_before + rows)
        return self._kept[key]
