"""Targets in the forms that people store them, and what is fitted on the training rows."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import blobs, dense, fit, same_weights, write_h5
from hypothesis import given
from hypothesis import strategies as st

from nnctl.api.evaluate import evaluate
from nnctl.data import splits
from nnctl.data.scaling import Statistics, fit_scaling
from nnctl.errors import InputError
from nnctl.runs.checkpoint import load_checkpoint

X, Y = blobs()


def preprocessing_of(result):
    return load_checkpoint(Path(result["checkpoint"])).preprocessing


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (Y + 1, [1, 2, 3]),
        (Y - 1, [-1, 0, 1]),
        (np.array([1456, 1570, 9000])[Y], [1456, 1570, 9000]),
        (np.array([b"ant", b"bee", b"cow"])[Y], ["ant", "bee", "cow"]),
        (np.array(["010", "no", "été"], h5py.string_dtype())[Y], ["010", "no", "été"]),
        (Y.astype(">f4"), [0, 1, 2]),
        (Y[:, None], [0, 1, 2]),
        (np.eye(3)[Y], [0, 1, 2]),
    ],
)
def test_every_form_of_label_trains_alike(labels, classes):
    plain = fit()
    write_h5(x=X, y=labels)
    result = fit()
    assert same_weights(plain, result)
    assert evaluate(Path(result["run"]))["classes"] == classes


@pytest.mark.parametrize(
    ("y", "keys", "message"),
    [
        (np.where(Y == 2, 1.2, Y), {"task": "classification"}, r"row 80 .* is 1.2, .* `task: regression`"),
        (np.where(Y == 2, np.nan, Y), {}, r"row 80 .* is nan"),
        (Y * 0, {}, "two classes or more"),
        (np.arange(120) // 3 * 7, {}, "may be classes or quantities"),
        (
            Y,
            {"layers": [dense(2)]},
            r"config.yaml:\d+: layers.0: layer dense_1: it has 2 outputs, but there are 3 classes",
        ),
        (Y, {"layers": [dense(), dense()]}, "layer dense_1: it needs `units`"),
        (Y, {"layers": [dense(3, "sigmoid")], "loss": "cross_entropy"}, "takes logits"),
        (Y, {"layers": [dense(3, name="a"), dense(name="a")]}, "two layers are named 'a'"),
        (Y, {"loss": {"type": "cross_entropy", "class_weights": {7: 1}}}, "there is no class '7'"),
        (Y, {"task": "regression", "loss": "cross_entropy"}, "use squared_error"),
        (Y, {"task": "multilabel"}, "row 80 .* 0 or 1"),
        (Y, {"train": {"monitor": "val_rmse"}}, "there is no val_rmse"),
        (Y + 0.5, {"layers": [dense(1, "sigmoid")], "data": {"normalize": "none"}}, r"\[0, 1\].* from 0.5 to 2.5"),
        (Y, {"task": "autoencoder", "layers": [dense(4, "sigmoid")], "data": {"normalize": "standard"}}, "targets run"),
    ],
)
def test_what_cannot_work_is_refused_before_a_run_is_made(y, keys, message):
    write_h5(x=X, y=y)
    with pytest.raises(InputError, match=message):
        fit(**keys)
    assert not Path("runs").exists()


def test_a_missing_class_shifts_nothing_and_a_new_one_is_named():
    run = Path(fit(optimizer={"type": "adam", "lr": 0.1})["run"])
    scores = evaluate(run, [write_h5("part.h5", {"x": X[Y > 0], "y": Y[Y > 0]})])
    assert (scores["split"], scores["confusion"], scores["f1"]) == ("all", [[0, 0, 0], [0, 40, 0], [0, 0, 40]], 1)
    with pytest.raises(InputError, match=r"row 80 .* label 3, which no training row has"):
        evaluate(run, [write_h5("new.h5", {"x": X, "y": Y + 1})])


def test_statistics_come_from_training_rows_only():
    write_h5(arrays={"validation/x": [[100.0]], "validation/y": [50.5]}, x=[[0.0], [2.0]], y=[0.5, 4.5])
    fitted = preprocessing_of(fit())
    assert (fitted.inputs.offset, fitted.targets.offset, fitted.targets.factor) == ([1], [2.5], [0.5])


def scaled(x, normalize="auto", **keys):
    scaling = fit_scaling(Statistics(lambda: np.array_split(x, 3), x.shape[1:], x.dtype), normalize, **keys)
    return scaling.rescaling(x[0].size, x.dtype, np.dtype("float32"))(x).reshape(x.shape)


@pytest.mark.parametrize("normalize", ["auto", "minmax"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_constant_column_becomes_zero(normalize, dtype):
    assert not scaled(np.full((1001, 2), 0.1, dtype), normalize).any()


def test_a_large_offset_does_not_swallow_a_column():
    assert scaled(1_700_000_000 + np.array([[0], [2], [0], [2]])).ravel().tolist() == [-1, 1, -1, 1]


def test_auto_normalisation():
    images = np.random.default_rng(0).integers(200, size=(9, 4, 4, 3), dtype="uint8")
    assert scaled(images) == pytest.approx(images / 255)
    floats = images * [1.0, 2, 3]
    assert scaled(floats) == pytest.approx((floats - floats.mean((0, 1, 2))) / floats.std((0, 1, 2)), abs=1e-6)
    assert scaled(X) == pytest.approx((X - X.mean(0)) / X.std(0), abs=1e-5)
    assert scaled(X, bounds=(-1, 1)) == pytest.approx(2 * (X - X.min(0)) / np.ptp(X, axis=0) - 1, abs=1e-5)
    assert scaled(floats / 1000, bounds=(0, 1)) == pytest.approx(floats / 1000)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=8), st.floats(0.05, 0.6), st.sampled_from([7, 1000]))
def test_a_share_holds_every_class_in_proportion(sizes, share, block_rows):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splits, "BLOCK_ROWS", block_rows)
        held = splits.hold_out(np.ones(len(classes), bool), classes, share, [0])
    for size, count in zip(sizes, np.bincount(classes[held], minlength=len(sizes)), strict=True):
        assert abs(count - size * share) <= 1
        assert 0 < count < size or (size, count) == (1, 0)


def test_only_the_split_seed_moves_a_test_row():
    def test_loss(seed=0, **data):
        layers = [dense(init="zeros")]  # every prediction is 0, so the loss identifies the rows
        result = fit(seed=seed, layers=layers, data={"test": 0.25, "normalize": "none", **data}, train={"epochs": 0})
        return evaluate(Path(result["run"]))["loss"]

    write_h5(x=X, y=X[:, 0])
    assert test_loss() == test_loss(seed=1) == test_loss(validation=0.4) != test_loss(split_seed=1)
