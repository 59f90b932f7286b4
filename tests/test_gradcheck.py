import numpy as np
import pytest
from helpers import blobs, dense, network_of, write_config, write_h5

from nnctl.api.gradcheck import gradcheck
from nnctl.core.activations import ACTIVATIONS
from nnctl.core.layers import LAYERS, convolution
from nnctl.core.layers.dense import Dense
from nnctl.core.losses import LOSSES
from nnctl.inspection.gradcheck import check_gradients
from nnctl.inspection.specimens import specimen


def test_every_built_in_part_passes():
    result = gradcheck()
    assert result["passed"]
    assert result["max_error"] <= 1e-9
    assert {tensor["name"].split("/")[0] for tensor in result["tensors"]} >= {*LAYERS, *ACTIVATIONS, *LOSSES}


@pytest.mark.parametrize("depth", [1, 12])
def test_a_gradient_wrong_by_a_thousandth_fails_even_in_a_deep_sigmoid_network(depth, monkeypatch):
    def statuses():
        case = specimen([dense(8, "sigmoid")] * depth)
        return {check.name: check.status for check in check_gradients(case.network, case.loss, case.batch, 0)}

    assert set(statuses().values()) == {"passed"}
    sound = Dense.forward

    def planted(self, plan, x, node):
        z, backward = sound(self, plan, x, node)
        return z, (lambda dz: backward(plan.multiply(dz, 1.001))) if node.name == "dense_1" else backward

    monkeypatch.setattr(Dense, "forward", planted)
    assert [name for name, status in statuses().items() if status == "failed"] == ["dense_1.weight", "dense_1.bias"]


def test_relu_on_blank_inputs_passes_and_frozen_tensors_are_listed():
    write_h5(x=np.zeros((30, 4)), y=blobs(30)[1])
    result = gradcheck(
        write_config(layers=[dense(8, "relu"), dense(8, "relu", frozen=True), {"type": "dropout"}, dense()])
    )
    assert result["passed"]
    assert [tensor["status"] for tensor in result["tensors"]] == ["passed"] * 2 + ["unchecked"] * 2 + ["passed"] * 2


def test_kinks_are_skipped_and_a_tensor_with_nothing_checked_fails():
    network = network_of([dense(2, "relu")], (1,))
    network.values[:4] = 1, 2, -1, -2  # both units sit exactly on the kink
    checks = check_gradients(network, LOSSES.read("squared_error"), (np.ones((1, 1)), np.ones((1, 2))), 0)
    assert [(check.status, check.checked, check.skipped) for check in checks] == [("failed", 0, 2)] * 2


def test_a_config_is_checked_by_the_convolution_that_trains_it(monkeypatch):
    x = np.zeros((40, 14, 14), "uint8")  # mostly blank, so that the pool has ties
    x[:, :5, :5] = np.random.default_rng(0).integers(256, size=(40, 5, 5))
    write_h5(x=x, y=np.arange(40) % 2)
    layers = [{"type": "conv2d", "filters": 16, "kernel": kernel} for kernel in (3, 5)]
    config = write_config(layers=[*layers, "max_pool", dense()], train={"batch_size": 32})
    assert gradcheck(config)["passed"]
    right = convolution.correlate_at_points
    monkeypatch.setattr(
        convolution, "correlate_at_points", lambda plan, x, w, moves, dw, **keys: right(plan, x, w, moves, None, **keys)
    )
    assert not gradcheck(config)["passed"]
    assert gradcheck(config, ["train.dtype=float64"])["passed"]
