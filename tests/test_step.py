"""The training step: the same result however a batch is divided, with nothing allocated."""

import tracemalloc

import numpy as np
import pytest
from helpers import dense, descend, network_of, objective_of, outputs_of

from nnctl.compiler.cpu.jit import host
from nnctl.execution import sizes
from nnctl.execution.executor import Executor
from nnctl.execution.objective import Objective
from nnctl.inspection.test_cases import all_cases
from nnctl.nn.losses import LOSSES
from nnctl.nn.optimizers import OPTIMIZERS
from nnctl.nn.randomness import counters, dropout_mask, random_bits
from nnctl.nn.step import Term
from nnctl.ops.arrays import Batch

EVERYTHING = [
    {"type": "dropout", "rate": 0.2},
    dense(9, "sigmoid", sparsity={"target": 0.1, "weight": 2}, regularization={"frobenius": 0.1, "l1": 0.01}),
    dense(7, "prelu", dropconnect=0.3, activity={"l1": 0.1}, regularization={"l2": 0.1}),
    {"type": "dropout", "rate": 0.5},
    dense(3),
]
UNCOUPLED = EVERYTHING[2:]


def rows(count, features=6):
    random = np.random.default_rng(count)
    return random.normal(size=(count, features)), np.eye(3)[random.integers(3, size=count)]


@pytest.mark.parametrize("layers", [EVERYTHING, UNCOUPLED])
@pytest.mark.parametrize("compiled", [False, True])
def test_micro_batches_do_not_change_training(layers, compiled, monkeypatch):
    whole, divided = network_of(layers, (6,)), network_of(layers, (6,))
    batches, optimizer = [rows(17), rows(1), rows(17)], {"type": "adamw", "clip_norm": 0.5}
    descend(whole, "cross_entropy", optimizer, batches, compiled=False)
    monkeypatch.setattr(sizes, "WHOLE_BATCH_VALUES", 6 * sizes.row_values(divided))
    descend(divided, "cross_entropy", optimizer, batches, compiled=compiled)
    assert divided.values == pytest.approx(whole.values, abs=1e-12)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_full_batch_in_parts_takes_kl_means_over_all_its_rows(compiled):
    network, (x, y) = network_of(EVERYTHING, (6,)), rows(25)
    terms, gradients = objective_of(network, "cross_entropy", x, y, compiled=False)
    parts = [Batch(x[start : start + 6], y[start : start + 6]) for start in range(0, 25, 6)]
    with Executor() as executor:
        objective = Objective(network, LOSSES.read("cross_entropy"), executor)
        for _ in range(2):
            found = objective.full_batch(lambda: parts, 25, 0, 0, compiled=compiled)
            assert found / 25 == pytest.approx(terms, abs=1e-12)
    for name, gradient in network.named(objective.gradient).items():
        assert gradient == pytest.approx(gradients[name], abs=1e-12)


def test_many_steps_in_one_call_are_the_same_steps():
    one_by_one, at_once = network_of(EVERYTHING, (6,), "float32"), network_of(EVERYTHING, (6,), "float32")
    x, y = (values.reshape(5, 8, -1).astype("float32") for values in rows(40))
    descend(one_by_one, "cross_entropy", "adam", zip(x, y, strict=True))
    with Executor() as executor:
        objective = Objective(at_once, LOSSES.read("cross_entropy"), executor, optimizer=OPTIMIZERS.read("adam"))
        assert objective.mini_batches(Batch(x, y), 8, 1, [0.001] * 5, compiled=True).shape == (5, len(Term))
    assert np.array_equal(at_once.values, one_by_one.values)


def test_a_compiled_step_allocates_no_arrays():
    network = network_of([dense(2000, "relu"), *EVERYTHING[:-1], dense(2000, "gelu"), dense(3)], (500,), "float32")
    x, y = (values.astype("float32") for values in rows(200, 500))
    with Executor() as executor:
        objective = Objective(network, LOSSES.read("cross_entropy"), executor, optimizer=OPTIMIZERS.read("adam"))
        objective.batch(Batch(x, y), compiled=True)
        tracemalloc.start()
        objective.batch(Batch(x, y), compiled=True)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 20_000  # one layer's activations are 1.6 MB


@pytest.mark.parametrize("optimizer", sorted(set(OPTIMIZERS) - {"lbfgs"}))
def test_float32_is_never_promoted(optimizer):
    for _, case in list(all_cases())[:: 1 if optimizer == "adam" else 100]:
        network = network_of([node.layer for node in case.network.stack], case.network.input_shape, "float32")
        objective = Objective(network, case.loss, Executor(), optimizer=OPTIMIZERS.read(optimizer))
        function, arguments = objective.whole_steps(case.batch.at(None).map(np.float32), 1, [0.1])
        operations = [each for kernel in function.program(arguments).kernels for each in kernel.operations]
        assert not [each for each in operations if each.out.dtype == np.float64 and np.prod(each.out.shape) > 1]


def test_masks_have_their_rate_and_no_pattern():
    drawn = []
    for seed, step in [(0, 1), (0, 2), (1, 1)]:
        first, second = random_bits(counters(seed, [step], "ab")[0], "ab").values()
        drawn += [dropout_mask(bits.per_row((400, 500)), 0.3) for bits in (first, second, first.other())]
    assert np.mean(drawn, axis=(1, 2)) == pytest.approx(0.7, abs=0.005)
    neighbours = [np.roll(drawn[0], 1, axis) for axis in (0, 1)]
    correlations = np.corrcoef(np.reshape(drawn + neighbours, (11, -1)))
    assert abs(correlations - np.eye(11)).max() < 0.01


def test_random_layers_rest_outside_training():
    network, x = network_of([{"type": "dropout"}, dense(3, dropconnect=0.5)], (6,)), rows(4)[0]
    assert outputs_of(network, x) == pytest.approx(x @ network.parameters[0].of(network.values))


def test_frozen_layers_stay_while_those_before_them_learn():
    network = network_of([dense(4, "tanh"), dense(4, "prelu", frozen=True), dense(3)], (6,))
    before = network.named(network.values.copy())
    descend(network, "cross_entropy", "adamw", [rows(8)])
    moved = {name for name, values in network.named(network.values).items() if (values != before[name]).any()}
    assert moved == {"dense_1.weight", "dense_1.bias", "dense_3.weight", "dense_3.bias"}


@pytest.mark.skipif(not host().is_x86, reason="only there are denormal numbers slow")
def test_decaying_momentum_never_becomes_denormal_and_the_caller_keeps_its_own():
    network, zeros = network_of([dense(1)], (1,), "float32"), np.zeros((2, 1))
    batches = [(np.array([[1.0], [-1]]), zeros)] + [(zeros, zeros)] * 1500
    assert not descend(network, "squared_error", {"type": "sgd", "momentum": 0.9}, batches)["momentum_buffer"].any()
    assert np.float32(2e-38) / 4 > 0
