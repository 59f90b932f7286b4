"""Whether other columns help to forecast one, going by two ridge regressions on training windows."""

import numpy as np

from nnctl.ops.arrays import Array, flat_rows

PENALTIES = (1e-3, 1e-2, 1e-1)  # for each window, on standardised channels
LEAST_GAIN = 0.1  # of the squared error
FEWEST_WINDOWS = 60


def _later_error(x: Array, y: Array) -> float:
    """On the last third of the windows, of a fit to the earlier ones."""
    fitted, scored = slice(2 * len(x) // 3), slice(2 * len(x) // 3 + y.shape[1], None)
    x = flat_rows(x - x[:, -1:])
    gram, products = x[fitted].T @ x[fitted], x[fitted].T @ y[fitted]
    weights = (np.linalg.solve(gram + each * len(x) * np.eye(len(gram)), products) for each in PENALTIES)
    return min(float(np.mean((x[scored] @ each - y[scored]) ** 2)) for each in weights)


def covariates_help(x: Array, y: Array, length: int) -> bool:
    """Whether the last `length` steps of all channels beat the whole window of the first. Windows are in time order."""
    is_whole = ~(np.isnan(x).any(axis=(1, 2)) | np.isnan(y).any(axis=(1, 2)))
    x, y = x[is_whole], y[is_whole, :, 0]
    if len(x) < max(FEWEST_WINDOWS, 6 * y.shape[1]):
        return False
    deviations = x.std(axis=(0, 1))
    deviations[deviations == 0] = 1
    changes = (y - x[:, -1:, 0]) / deviations[0]
    x = x / deviations
    return _later_error(x[:, -length:], changes) < (1 - LEAST_GAIN) * _later_error(x[..., :1], changes)
