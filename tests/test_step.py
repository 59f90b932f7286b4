"""The planned step: the same result however it is divided, with nothing allocated."""

import tracemalloc

import numpy as np
import pytest
from helpers import dense, descend, network_of, objective_of, outputs_of
from hypothesis import given
from hypothesis import strategies as st

from nnctl.core.losses import LOSSES
from nnctl.core.optimizers import OPTIMIZERS
from nnctl.core.planning import plan as plan_module
from nnctl.core.planning import tiling
from nnctl.core.planning.division import Division
from nnctl.core.planning.plan import Plan, Position, Share
from nnctl.core.planning.randomness import drop_mask
from nnctl.core.planning.workers import Threads
from nnctl.core.step.objective import Objective
from nnctl.inspection.specimens import specimens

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
@pytest.mark.parametrize("division", [Division(2, 1, 100), Division(3, 1, 2), Division(1, 1, 4)])
def test_threads_and_slices_do_not_change_training(layers, division):
    whole, divided = network_of(layers, (6,)), network_of(layers, (6,))
    batches, optimizer = [rows(17), rows(2), rows(1), rows(17)], {"type": "adamw", "clip_norm": 0.5}
    descend(whole, "cross_entropy", optimizer, batches)
    descend(divided, "cross_entropy", optimizer, batches, division)
    assert divided.values == pytest.approx(whole.values, abs=1e-12)


@pytest.mark.parametrize("workers", [1, 3])
def test_a_sliced_batch_takes_kl_means_over_all_its_rows(workers):
    network, (x, y), division = network_of(EVERYTHING, (6,)), rows(25), Division(workers, 1, 6 // workers)
    terms, gradients = objective_of(network, "cross_entropy", x, y)
    with Threads(division) as team:
        objective = Objective(network, LOSSES.read("cross_entropy"), team)
        for _ in range(2):
            objective.sliced(lambda: ((x[i : i + 6], y[i : i + 6]) for i in range(0, 25, 6)), 25)
            assert np.divide(objective.take_totals(), 25) == pytest.approx(terms, abs=1e-12)
    for name, gradient in network.named(objective.gradient).items():
        assert gradient == pytest.approx(gradients[name], abs=1e-12)


def test_a_step_allocates_no_arrays():
    network = network_of([dense(2000, "relu"), *EVERYTHING[:-1], dense(2000, "gelu"), dense(3)], (500,), "float32")
    x, y = rows(200, 500)
    with Threads() as team:
        objective = Objective(network, LOSSES.read("cross_entropy"), team, optimizer=OPTIMIZERS.read("adam"))
        objective.batch(x, y)
        tracemalloc.start()
        objective.batch(x, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 100_000  # NumPy's own casting buffers; one layer's activations are 1.6 MB


def test_float32_is_never_promoted():
    for _, specimen in specimens():
        network = network_of([node.layer for node in specimen.network.stack], specimen.network.input_shape, "float32")
        for name in set(OPTIMIZERS) - {"lbfgs"}:
            for plan in Objective(network, specimen.loss, Threads(), optimizer=OPTIMIZERS.read(name)).plans(4):
                arguments = [argument for phase in plan.phases for call in phase for argument in call.args]
                assert not [each for each in arguments if getattr(each, "dtype", None) == np.float64]


def test_masks_have_their_rate_and_no_pattern():
    drawn = []
    for seed, step in [(0, 1), (0, 2), (1, 1)]:
        plan = Plan(np.zeros(1), None, Share(400, 400), Position(seed, np.array(step)), Threads())
        masks = [drop_mask(plan, stream, np.zeros((500, 400)), 0.3) for stream in "ab"]
        for operation in plan.phases[0]:
            operation()
        drawn += masks
    assert np.unique(drawn) == pytest.approx([0, 1 / 0.7])
    assert np.mean(drawn, axis=(1, 2)) == pytest.approx(1, abs=0.005)
    neighbours = [np.roll(drawn[0], 1, axis) for axis in (0, 1)]
    correlations = np.corrcoef(np.reshape(drawn + neighbours, (8, -1)))
    assert abs(correlations - np.eye(8)).max() < 0.01


def test_random_layers_rest_outside_training():
    network, x = network_of([{"type": "dropout"}, dense(3, dropconnect=0.5)], (6,)), rows(4)[0]
    assert outputs_of(network, x) == pytest.approx(x @ network.tensors[0].of(network.values))


def test_frozen_layers_stay_while_those_before_them_learn():
    network = network_of([dense(4, "tanh"), dense(4, "prelu", frozen=True), dense(3)], (6,))
    before = network.named(network.values.copy())
    descend(network, "cross_entropy", "adamw", [rows(8)])
    moved = {name for name, values in network.named(network.values).items() if (values != before[name]).any()}
    assert moved == {"dense_1.weight", "dense_1.bias", "dense_3.weight", "dense_3.bias"}


def test_decaying_momentum_never_becomes_denormal():
    network, zeros = network_of([dense(1)], (1,), "float32"), np.zeros((2, 1))
    batches = [(np.array([[1.0], [-1]]), zeros)] + [(zeros, zeros)] * 1500
    assert not descend(network, "squared_error", {"type": "sgd", "momentum": 0.9}, batches).state["velocity"].any()


@given(st.lists(st.integers(1, 90), min_size=3, max_size=3), st.lists(st.booleans(), min_size=4, max_size=4))
def test_a_product_in_tiles_is_the_product(sizes, forms):
    (rows, inner, columns), random = (4 * sizes[0], *sizes[1:]), np.random.default_rng(0)
    a, b = (
        random.normal(size=(*[2] * stacked, *shape[::-1])).mT
        if turned
        else random.normal(size=(*[2] * stacked, *shape))
        for shape, stacked, turned in (((rows, inner), *forms[:2]), ((inner, columns), *forms[2:]))
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiling, "blas_skips_packing", lambda: True)
        patch.setattr(tiling, "UNPACKED", 40_000)
        patch.setattr(plan_module, "SMALL_PRODUCT", 0)
        plan = Plan(np.zeros(1), None, Share(1, 1), Position(), Threads())
        product = plan.matmul(a, b)
    for operation in plan.phases[0]:
        operation()
    assert np.allclose(product, a @ b, rtol=0, atol=1e-12)
