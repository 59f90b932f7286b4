"""Convolutional networks against PyTorch, in float64."""

import numpy as np
import pytest
import torch
from helpers import network_of, objective_of, outputs_of
from torch import nn

CONV = {"type": "conv2d", "filters": 4, "kernel": 3}


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


CASES = {
    "strided": (
        (9, 8, 3),
        [CONV | {"kernel": [3, 2], "stride": [2, 3], "padding": [2, 1]}],
        [nn.Conv2d(3, 4, (3, 2), (2, 3), (2, 1))],
    ),
    "same": (
        (5, 6, 1),
        [CONV, CONV | {"kernel": 5, "padding": "same"}],
        [nn.Conv2d(1, 4, 3), nn.Conv2d(4, 4, 5, padding="same")],
    ),
    "overlapping": (
        (9, 9, 2),
        [CONV | {"activation": "relu"}, {"type": "max_pool", "size": 3, "stride": 2, "padding": 1}],
        [nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)],
    ),
    "averages": (
        (9, 9, 2),
        [CONV, {"type": "avg_pool", "size": 3, "stride": 2, "padding": 1}, {"type": "upsample"}],
        [nn.Conv2d(2, 4, 3), nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.Upsample(scale_factor=2)],
    ),
    "residual": (
        (6, 6, 2),
        [
            CONV,
            {"type": "residual", "layers": [CONV | {"padding": 1}, {"type": "batch_norm"}], "activation": "tanh"},
            {"type": "global_avg_pool"},
            {"type": "batch_norm"},
        ],
        [
            nn.Conv2d(2, 4, 3),
            Residual(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)),
            nn.Tanh(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.BatchNorm1d(4),
        ],
    ),
    "signal": (
        (20, 3),
        [CONV | {"type": "conv1d", "stride": 2}, {"type": "batch_norm", "activation": "elu"}, {"type": "max_pool"}],
        [nn.Conv1d(3, 4, 3, 2), nn.BatchNorm1d(4), nn.ELU(), nn.MaxPool1d(2)],
    ),
}


def as_ours(tensor):
    values = tensor.detach().numpy()
    return np.moveaxis(values, (0, 1), (-1, -2)) if values.ndim > 1 else values


@pytest.mark.parametrize("case", CASES)
def test_outputs_gradients_and_running_averages(case):
    shape, layers, modules = CASES[case]
    network, model, random = network_of(layers, shape), nn.Sequential(*modules).double(), np.random.default_rng(0)
    state = [tensor for tensor in model.state_dict().values() if tensor.ndim]
    for ours, theirs in zip(network.named(network.values).values(), state, strict=True):
        ours += random.uniform(0, 0.2, ours.shape)
        as_ours(theirs)[...] = ours
    x, y = random.normal(size=(5, *shape)), random.normal(size=(5, *network.output_shape))

    def predict():
        return model(torch.tensor(x).movedim(-1, 1)).movedim(1, -1)

    loss = ((predict() - torch.tensor(y)) ** 2).sum() / 10
    loss.backward()
    terms, gradients = objective_of(network, "squared_error", x, y)
    assert terms[0] == pytest.approx(loss.item(), abs=1e-10)
    for ours, theirs in zip(gradients.values(), model.parameters(), strict=True):
        assert ours == pytest.approx(as_ours(theirs.grad), abs=1e-10)
    model.eval()
    assert outputs_of(network, x) == pytest.approx(predict().detach().numpy(), abs=1e-10)
