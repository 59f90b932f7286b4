import numpy as np
import pytest
from helpers import blobs, dense, network_of, write_config, write_h5

from nnctl.api.gradcheck import gradcheck
from nnctl.compiler.cpu import winograd
from nnctl.inspection.gradcheck import check_gradients
from nnctl.inspection.test_cases import small_case
from nnctl.nn.activations import ACTIVATIONS
from nnctl.nn.layers import LAYERS
from nnctl.nn.layers.dense import Dense
from nnctl.nn.losses import LOSSES
from nnctl.ops.arrays import Batch
from nnctl.ops.dispatch import current_scope


def test_every_built_in_component_passes():
    result = gradcheck()
    assert result["passed"]
    assert result["max_error"] <= 1e-9
    checked = {tensor["name"].split("/")[0] for tensor in result["tensors"]}
    assert {*LAYERS, *ACTIVATIONS, *LOSSES} - checked == {"backbone"}  # which is made of the others


@pytest.mark.parametrize("depth", [1, 12])
def test_a_gradient_wrong_by_a_thousandth_fails_even_in_a_deep_sigmoid_network(depth, monkeypatch):
    def statuses():
        case = small_case([dense(8, "sigmoid")] * depth)
        return {check.name: check.status for check in check_gradients(case.network, case.loss, case.batch, 0)}

    assert set(statuses().values()) == {"passed"}
    sound = Dense.forward

    def planted(self, params, x, context):
        y, backward = sound(self, params, x, context)
        return y, (lambda dy: backward(1.001 * dy)) if current_scope.get() == "dense_1" else backward

    monkeypatch.setattr(Dense, "forward", planted)
    assert [name for name, status in statuses().items() if status == "failed"] == ["dense_1.weight", "dense_1.bias"]


def test_relu_on_blank_inputs_passes_and_frozen_tensors_are_listed():
    write_h5(x=np.zeros((30, 4)), y=blobs(30)[1])
    result = gradcheck(
        write_config(layers=[dense(8, "relu"), dense(8, "relu", frozen=True), {"type": "dropout"}, dense()])
    )
    assert result["passed"]
    assert [tensor["status"] for tensor in result["tensors"]] == ["passed"] * 2 + ["unchecked"] * 2 + ["passed"] * 2


@pytest.mark.parametrize("compiles", [True, False])
def test_kinks_are_skipped_and_a_parameter_with_nothing_checked_fails(compiles):
    network = network_of([dense(2, "relu")], (1,))
    network.load({"dense_1.weight": np.array([[1, 2]]), "dense_1.bias": np.array([-1, -2])})  # exactly on the kink
    checks = check_gradients(
        network, LOSSES.read("squared_error"), Batch(np.ones((1, 1)), np.ones((1, 2))), 0, compiles=compiles
    )
    assert [(check.status, check.checked, check.skipped) for check in checks] == [("failed", 0, 2)] * 2


def test_a_config_is_checked_by_the_convolution_that_trains_it(monkeypatch):
    x = np.zeros((40, 14, 14), "uint8")  # mostly blank, so that the pool has ties
    x[:, :5, :5] = np.random.default_rng(0).integers(256, size=(40, 5, 5))
    write_h5(x=x, y=np.arange(40) % 2)
    layers = [{"type": "conv2d", "filters": 16, "kernel": kernel} for kernel in (3, 5)]
    config = write_config(layers=[*layers, "max_pool", dense()], train={"batch_size": 32})
    assert gradcheck(config)["passed"]
    right = winograd.convolve_backward
    monkeypatch.setattr(winograd, "convolve_backward", lambda dy, *others: right(1.001 * dy, *others))
    assert not gradcheck(config)["passed"]
    assert gradcheck(config, ["train.dtype=float64"])["passed"]
    assert gradcheck(config, ["train.compile=false"])["passed"]
