import numpy as np
import pytest
from helpers import blobs, dense, fit, log_of, same_weights, weights_of, write_h5

from nnctl.errors import InputError

X, _ = blobs(3000)
RAW = {"validation": 0, "normalize": "none"}


def test_it_finds_the_ridge_solution_and_stops_there():
    y = X @ [1.0, -2, 0.5, 0] + 3
    write_h5(x=X, y=y)
    result = fit(
        layers=[dense()],
        data=RAW,
        optimizer="lbfgs",
        regularization={"l2": 2},
        train={"epochs": 500, "dtype": "float64"},
    )
    centred = X - X.mean(0, dtype=float)
    expected = np.linalg.solve(centred.T @ centred / 3000 + 2 * np.eye(4), centred.T @ y / 3000)
    assert weights_of(result)["dense_1.weight"][:, 0] == pytest.approx(expected, abs=1e-6)
    objectives = [line["objective"] for line in log_of(result)]
    assert objectives == sorted(objectives, reverse=True)
    assert result["last"]["epoch"] == result["last"]["step"] < 500


def test_it_does_not_depend_on_memory():
    write_h5(x=X)
    keys = {"task": "autoencoder", "layers": [dense(3, "sigmoid", sparsity={"target": 0.1, "weight": 1}), dense()]}
    held, streamed = (
        fit(**keys, optimizer="lbfgs", train={"epochs": 8, "memory": memory}) for memory in ("auto", "10KB")
    )
    assert same_weights(held, streamed)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"layers": [{"type": "dropout"}, dense()]}, "random noise of a dropout layer"),
        ({"layers": [dense(dropconnect=0.1)]}, "random noise of a dense layer"),
        ({"layers": [{"type": "batch_norm"}, dense()]}, "statistics of a mini-batch"),
        ({"schedule": "cosine"}, "takes no schedule"),
    ],
)
def test_what_it_cannot_take_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        fit(optimizer="lbfgs", **keys)
