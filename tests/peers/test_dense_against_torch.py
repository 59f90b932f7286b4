"""Losses, gradients and optimizer steps against PyTorch, in float64."""

import numpy as np
import pytest
import torch
from helpers import PLAIN_LOSSES, dense, descend, network_of, objective_of
from torch.nn import functional

from nnctl.nn.activations import ACTIVATIONS
from nnctl.nn.optimizers import OPTIMIZERS
from nnctl.nn.schedules import SCHEDULES, Clock

RANDOM = np.random.default_rng(0)
X, LABELS = 2 * RANDOM.normal(size=(9, 5)), np.arange(9) % 3
Y, WEIGHTS = np.eye(3)[LABELS], [1.0, 2.0, 0.5]

TORCH_ACTIVATIONS = {
    "linear": lambda z: z,
    "exp": torch.exp,
    "gelu": lambda z: functional.gelu(z, approximate="tanh"),
    "softmax": lambda z: z.softmax(1),
}
TORCH_LOSSES = {
    "squared_error": lambda z, y: functional.mse_loss(z, y, reduction="sum") / 2,
    "absolute_error": lambda z, y: functional.l1_loss(z, y, reduction="sum"),
    "huber": lambda z, y: functional.huber_loss(z, y, reduction="sum"),
    "poisson": lambda z, y: functional.poisson_nll_loss(z, y, reduction="sum") + (torch.xlogy(y, y) - y).sum(),
    "cross_entropy": lambda z, y: functional.cross_entropy(z, y, reduction="sum"),
    "binary_cross_entropy": lambda z, y: functional.binary_cross_entropy_with_logits(z, y, reduction="sum"),
}


def twin(network):
    return {name: torch.tensor(values, requires_grad=True) for name, values in network.named(network.values).items()}


def forward(tensors, activation):
    z = torch.tensor(X) @ tensors["dense_1.weight"] + tensors["dense_1.bias"]
    if activation == "prelu":
        hidden = functional.prelu(z, tensors["dense_1.slope"])
    else:
        hidden = (TORCH_ACTIVATIONS.get(activation) or getattr(functional, activation))(z)
    return hidden, hidden @ tensors["dense_2.weight"] + tensors["dense_2.bias"]


def assert_agree(network, loss, tensors, objective):
    terms, gradients = objective_of(network, loss, X, Y)
    objective.backward()
    assert sum(terms) == pytest.approx(objective.item(), rel=1e-12, abs=1e-12)
    for name, tensor in tensors.items():
        assert gradients[name] == pytest.approx(tensor.grad.numpy(), rel=1e-12, abs=1e-12)


@pytest.mark.parametrize("loss", PLAIN_LOSSES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_losses_and_activations(activation, loss):
    network = network_of([dense(4, activation), dense(3)], (5,))
    tensors = twin(network)
    assert_agree(network, loss, tensors, TORCH_LOSSES[loss](forward(tensors, activation)[1], torch.tensor(Y)) / 9)


def test_penalties_weights_and_smoothing():
    keys = {
        "sparsity": {"target": 0.1, "weight": 3},
        "activity": {"l1": 0.2, "l2": 0.3},
        "regularization": {"l1": 0.01, "l2": 0.02, "frobenius": 0.03},
    }
    network = network_of([dense(4, "sigmoid", **keys), dense(3)], (5,))
    tensors = twin(network)
    (a, z), w = forward(tensors, "sigmoid"), tensors["dense_1.weight"]
    losses = functional.cross_entropy(z, torch.tensor(LABELS), reduction="none", label_smoothing=0.1)
    objective = (
        (losses * torch.tensor(WEIGHTS)[LABELS]).mean()
        + 3 * (0.1 * torch.log(0.1 / a.mean(0)) + 0.9 * torch.log(0.9 / (1 - a.mean(0)))).sum()
        + (0.2 * a.abs() + 0.15 * a**2).sum() / 9
        + (0.01 * w.abs().sum() + 0.01 * (w**2).sum() + 0.03 * w.norm())
    )
    loss = {"type": "cross_entropy", "label_smoothing": 0.1, "class_weights": dict(zip("abc", WEIGHTS, strict=True))}
    assert_agree(network, loss, tensors, objective)


OPTIMIZER_CASES = [
    ("sgd", {"lr": 0.1}, torch.optim.SGD),
    ("sgd", {"lr": 0.1, "momentum": 0.9}, torch.optim.SGD),
    ("sgd", {"lr": 0.1, "momentum": 0.9, "nesterov": True}, torch.optim.SGD),
    ("rmsprop", {}, torch.optim.RMSprop),
    ("rmsprop", {"momentum": 0.5, "alpha": 0.9, "eps": 1e-3}, torch.optim.RMSprop),
    ("adam", {}, torch.optim.Adam),
    ("adam", {"lr": 0.1, "betas": [0.5, 0.7], "eps": 1e-3}, torch.optim.Adam),
    ("adamw", {}, torch.optim.AdamW),
    # Ours has eps under the root, which is the same as starting the sum from it.
    ("adagrad", {}, lambda groups: torch.optim.Adagrad(groups, initial_accumulator_value=1e-8, eps=0)),
]


def test_every_optimizer_has_a_case():
    assert {case[0] for case in OPTIMIZER_CASES} == set(OPTIMIZERS) - {"lbfgs"}


@pytest.mark.parametrize("clip", [{}, {"clip_value": 0.05}, {"clip_norm": 0.1}])
@pytest.mark.parametrize(("name", "keys", "kind"), OPTIMIZER_CASES)
def test_ten_steps(name, keys, kind, clip):
    network = network_of([dense(4, "tanh"), dense(3)], (5,))
    tensors = twin(network)
    weights, biases = list(tensors.values())[::2], list(tensors.values())[1::2]
    optimizer = kind([{"params": weights}, {"params": biases, "weight_decay": 0}], **keys)
    for _ in range(10):
        optimizer.zero_grad()
        functional.cross_entropy(forward(tensors, "tanh")[1], torch.tensor(Y)).backward()
        if "clip_value" in clip:
            torch.nn.utils.clip_grad_value_(tensors.values(), 0.05)
        if "clip_norm" in clip:
            torch.nn.utils.clip_grad_norm_(tensors.values(), 0.1)  # adds 1e-6 to the norm
        optimizer.step()
    descend(network, "cross_entropy", {"type": name, **keys, **clip}, [(X, Y)] * 10)
    for tensor, values in zip(tensors.values(), network.named(network.values).values(), strict=True):
        assert values == pytest.approx(tensor.detach().numpy(), abs=1e-5 if "clip_norm" in clip else 1e-12)


@pytest.mark.parametrize(
    ("ours", "kind", "keys"),
    [
        ({"type": "step", "every": {"steps": 7}}, "StepLR", {"step_size": 7}),
        ({"type": "exponential", "every": {"steps": 1}}, "ExponentialLR", {"gamma": 0.95}),
        ({"type": "polynomial", "power": 2}, "PolynomialLR", {"total_iters": 20, "power": 2}),
        ({"type": "cosine", "min_lr": 0.1}, "CosineAnnealingLR", {"T_max": 20, "eta_min": 0.1}),
    ],
)
def test_schedules(ours, kind, keys):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    theirs, schedule = getattr(torch.optim.lr_scheduler, kind)(optimizer, **keys), SCHEDULES.read(ours).spanning(2)
    for t in range(1, 21):
        assert schedule.rate(1.0, Clock(10, t)) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()
