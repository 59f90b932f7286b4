"""Whole runs on compiled code and two threads, against the same runs with `train.compile: false`."""

import re
from multiprocessing import Pipe
from pathlib import Path

import numpy as np
import pytest
from helpers import blobs, compile_everything, dense, fit, log_of, network_of, same_weights, write_h5

import nnctl
from nnctl.api.evaluate import evaluate
from nnctl.config.loading import load_config
from nnctl.errors import WorkError
from nnctl.execution.sizes import repays_compiling
from nnctl.sweeps.trials import Rules, _LatestData, _Trial

IMAGES, LABELS = np.random.default_rng(0).random((90, 6, 6, 2)), np.arange(90) % 3
SPARSE = dense(5, "sigmoid", sparsity={"target": 0.1, "weight": 1})
CONVOLUTION = {"type": "conv2d", "filters": 3, "kernel": 3}
CASES = {
    "mini-batches": {"layers": [CONVOLUTION, {"type": "batch_norm"}, "max_pool", "dropout", dense()]},
    "lbfgs": {"layers": [SPARSE | {"pretrain": {"epochs": 2}}, dense()], "optimizer": "lbfgs"},
    "autoencoder": {"layers": [SPARSE, dense()], "task": "autoencoder"},
}


def settings(*, compiles):
    return {"dtype": "float64", "threads": 2, "compile": compiles}


@pytest.mark.usefixtures("_all_is_compiled")
@pytest.mark.parametrize("case", CASES)
def test_training_validation_and_evaluation_agree_with_numpy(case, native_calls):
    write_h5(x=IMAGES, y=LABELS)
    plain = fit(**CASES[case], train=settings(compiles=False))
    loss = evaluate(Path(plain["run"]))["loss"]
    assert not native_calls
    compiled = fit(**CASES[case], train=settings(compiles=True))
    assert same_weights(plain, compiled, tolerance=1e-8)
    assert evaluate(Path(compiled["run"]))["loss"] == pytest.approx(loss)
    for ours, theirs in zip(log_of(compiled), log_of(plain), strict=True):
        assert "val_loss" in ours
        assert ours | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, abs=1e-8)


@pytest.mark.usefixtures("_all_is_compiled")
def test_bulk_prediction_agrees_with_numpy(native_calls, monkeypatch):
    monkeypatch.setattr("nnctl.model.trained.usable_cores", lambda: 2)
    plain, compiled = (nnctl.load(fit(train=settings(compiles=each))["run"]) for each in (False, True))
    x = blobs(5000)[0]  # two whole micro-batches and a shorter one
    native_calls.clear()
    expected = plain.probabilities(x)
    assert not native_calls
    np.testing.assert_allclose(compiled.probabilities(x), expected, atol=1e-10)
    assert native_calls == [2, 2, 2]


@pytest.mark.parametrize("compiles", [False, True])
def test_divergence_names_its_step_in_the_middle_of_a_stack(compiles, monkeypatch, native_calls):
    """Each step multiplies the error by about 10⁸, so the fourth is the first whose square overflows float32."""
    compile_everything(monkeypatch.setattr)
    x = blobs()[0]
    write_h5(x=x, y=x[:, 0])
    with pytest.raises(WorkError, match=re.escape("diverged at step 4 (epoch 1): the objective")):
        fit(layers=[dense()], optimizer={"type": "sgd", "lr": 3e7}, train={"threads": 2, "compile": compiles})
    assert native_calls == [2] * compiles


@pytest.mark.parametrize(
    "layer", [{"type": "max_pool", "size": 64, "stride": 4}, {"type": "conv2d", "filters": 1, "kernel": 31}]
)
def test_large_windows_are_compiled_for_a_few_batches(layer):
    """In NumPy, these 80 rows would copy and go through over 300 million values."""
    assert repays_compiling(network_of([layer], (96, 96, 12)), 8, 10, training=True)


def test_a_trial_of_many_small_epochs_is_compiled_from_the_first(native_calls):
    """Each epoch of each fold is one native call. Alone, such a run would begin in NumPy."""
    x, y = blobs(900)
    write_h5(x=x, y=y)
    config = {"data": {"path": "data.h5"}, "layers": [dense()], "train": {"epochs": 30, "batch_size": 25}}
    parent, _worker = Pipe()
    result = _Trial(parent, load_config(config)[0], Rules(3, "val_loss", prunes=False), _LatestData()).run()
    assert result.status == "complete"
    assert len(native_calls) == 3 * 30
