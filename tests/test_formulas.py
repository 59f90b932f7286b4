"""Each formula on values worked out by hand: a gradient check passes one that is wrong throughout."""

import math

import numpy as np
import pytest
from helpers import dense, descend, network_of, objective_of, outputs_of

from nnctl.nn.activations import ACTIVATIONS
from nnctl.nn.schedules import SCHEDULES, Clock


def passing_through(units, activation="linear", dtype="float64", **keys):
    network = network_of([dense(units, activation, **keys)], (units,), dtype)
    network.parameters[0].of(network.values)[...] = np.eye(units)
    return network


ACTIVATED = {
    "exp": math.exp,
    "linear": lambda z: z,
    "sigmoid": lambda z: 1 / (1 + math.exp(-z)),
    "tanh": math.tanh,
    "relu": lambda z: max(z, 0),
    "leaky_relu": lambda z: z if z > 0 else 0.01 * z,
    "prelu": lambda z: z if z > 0 else 0.25 * z,
    "elu": lambda z: z if z > 0 else math.exp(z) - 1,
    "softplus": lambda z: math.log(1 + math.exp(z)),
    "gelu": lambda z: z / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))),
    "silu": lambda z: z / (1 + math.exp(-z)),
    "softmax": lambda z: math.exp(z) / (math.exp(-2) + 1 + math.exp(0.5)),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(name):
    z = [-2, 0, 0.5]
    assert outputs_of(passing_through(3, name), np.array([z]))[0] == pytest.approx([ACTIVATED[name](v) for v in z])


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("squared_error", (4 + 0.25 + 1) / 4),
        ("absolute_error", (2 + 0.5 + 1) / 2),
        ("huber", (1.5 + 0.125 + 0.5) / 2),
        ("cross_entropy", (math.log(1 + math.exp(-2.5)) + math.log(2)) / 2),
        ("binary_cross_entropy", (math.log(1 + math.exp(-3)) + math.log(1 + math.exp(0.5)) + 2 * math.log(2)) / 2),
        ({"type": "cross_entropy", "class_weights": {"a": 0, "b": 3}}, 3 * math.log(2) / 2),
        ({"type": "cross_entropy", "label_smoothing": 0.2}, (math.log(1 + math.exp(-2.5)) + 0.25 + math.log(2)) / 2),
    ],
)
def test_loss(loss, expected):
    terms, _ = objective_of(passing_through(2), loss, np.array([[3, 0.5], [0, 0]]), np.eye(2))
    assert terms == pytest.approx([expected, 0, 0])


@pytest.mark.parametrize(("kind", "expected"), [("l1", 0.7), ("l2", 1.25), ("frobenius", 0.5)])
def test_weight_penalty_spares_biases(kind, expected):
    network = network_of([dense(1, regularization={kind: 0.1})], (2,))
    network.values[:3] = 3, -4, 100
    assert objective_of(network, "squared_error", np.zeros((5, 2)), np.zeros((5, 1)))[0][1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("target", "expected"), [(0.05, 0), (0.5, 3 * 2 * (0.5 * math.log(0.5 / 0.05) + 0.5 * math.log(0.5 / 0.95)))]
)
def test_kl_penalty_takes_the_mean_before_the_logarithm(target, expected):
    network = passing_through(2, "sigmoid", sparsity={"target": target, "weight": 3})
    logits = np.where(np.eye(2), math.log(0.1 / 0.9), -800)  # activations [[0.1, 0], [0, 0.1]]
    assert objective_of(network, "squared_error", logits, np.eye(2))[0][2] == pytest.approx(expected, abs=1e-12)


def test_activity_penalty():
    network = passing_through(2, activity={"l1": 0.1, "l2": 0.2})
    terms, _ = objective_of(network, "squared_error", np.array([[3.0, -1], [0, 2]]), np.eye(2))
    assert terms[2] == pytest.approx((0.1 * 6 + 0.1 * 14) / 2)


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_large_logits_stay_finite_in_float32(loss):
    terms, gradients = objective_of(passing_through(2, dtype="float32"), loss, np.array([[89.0, 0]]), np.eye(2)[1:])
    assert terms[0] == pytest.approx(89 if loss == "cross_entropy" else 89 + math.log(2))
    assert gradients["dense_1.bias"][0] == pytest.approx(1)


def test_saturated_sigmoids_stay_finite():
    network = passing_through(2, "sigmoid", "float32", sparsity={"target": 0.1, "weight": 1})
    terms, gradients = objective_of(network, "squared_error", np.array([[200.0, -200]]), np.eye(2)[1:])
    assert np.isfinite([*terms, *gradients["dense_1.bias"]]).all()


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        ({"type": "sgd"}, 0.81),
        ({"type": "sgd", "momentum": 0.5}, 0.9 - 0.1 * (0.5 + 0.9)),
        ({"type": "sgd", "momentum": 0.5, "nesterov": True}, 0.85 - 0.1 * (0.85 + 0.5 * (0.5 + 0.85))),
        ({"type": "sgd", "clip_norm": 0.5}, 0.9),
        ({"type": "sgd", "clip_value": 0.2}, 0.96),
        ({"type": "adagrad"}, 0.9 - 0.09 / math.sqrt(1.81)),
        ({"type": "rmsprop", "alpha": 0.75}, 0.8 - 0.08 / math.sqrt(0.75 * 0.25 + 0.25 * 0.64)),
        ({"type": "adam"}, 0.9 - 0.1 * (0.18 / 0.19) / math.sqrt((0.000999 + 0.00081) / 0.001999)),
    ],
)
def test_two_steps_down_a_parabola(optimizer, expected):
    network = network_of([dense(1)], (1,))
    network.values[0] = 1  # the loss is w²/2, and the bias has no gradient
    descend(network, "squared_error", optimizer | {"lr": 0.1}, [(np.array([[1.0], [-1]]), np.zeros((2, 1)))] * 2)
    assert network.values[0] == pytest.approx(expected)


def test_adamw_decays_weights_but_not_biases():
    network = network_of([dense(1)], (1,))
    network.values[:2] = 1
    descend(
        network, "squared_error", {"type": "adamw", "lr": 0.1, "weight_decay": 2}, [(np.zeros((1, 1)), np.ones((1, 1)))]
    )
    assert network.values[:2] == pytest.approx([0.8, 1])


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", {1: 2, 99: 2}),
        ({"type": "constant", "warmup": {"steps": 4}}, {1: 0.5, 4: 2, 5: 2}),
        ({"type": "step", "every": {"epochs": 2}}, {20: 2, 21: 0.2, 41: 0.02}),
        ({"type": "exponential", "gamma": 0.25}, {1: 2, 6: 1, 11: 0.5}),
        ({"type": "polynomial", "power": 2}, {1: 2, 51: 0.5, 200: 0}),
        ({"type": "inverse_time", "tau": 10}, {1: 2, 10: 2, 40: 0.5}),
        ({"type": "inverse_power", "gamma": 1, "power": 0.5}, {1: 2, 4: 1}),
        ({"type": "cosine", "min_lr": 1, "warmup": {"epochs": 1}}, {1: 0.2, 51: 1.5, 101: 1}),
        ("one_cycle", {1: 0.08, 16: 1.04, 31: 2, 66: 1, 101: 0}),
        ({"type": "plateau", "gamma": 0.5}, {1: 0.5}),
    ],
)
def test_schedule(schedule, rates):
    schedule = SCHEDULES.read(schedule).spanning(epochs=10)
    assert {t: schedule.rate(2, Clock(10, t, plateaus=2)) for t in rates} == pytest.approx(rates)


@pytest.mark.parametrize(("scheme", "variance"), [("glorot", 2 / 500), ("he", 2 / 200), ("lecun", 1 / 200)])
@pytest.mark.parametrize("distribution", ["uniform", "normal"])
def test_initial_weights(scheme, distribution, variance):
    network = network_of([dense(300, init=f"{scheme}_{distribution}")], (200,))
    weight, bias = network.named(network.values).values()
    assert weight.var() == pytest.approx(variance, rel=0.03)
    assert (abs(weight).max() <= math.sqrt(3 * variance)) == (distribution == "uniform")
    assert not bias.any()
