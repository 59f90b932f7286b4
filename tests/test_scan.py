"""The loop over time: against a plain loop, on every processor and on the GPU's stand-in."""

import numpy as np
import pytest
from helpers import dense, descend, network_of, outputs_of
from test_compiler import TARGETS, compiled, for_each_target

from nnctl.compiler.cpu import schedule
from nnctl.compiler.options import Options
from nnctl.errors import InputError
from nnctl.execution.executor import Executor
from nnctl.execution.objective import Objective
from nnctl.nn.losses import LOSSES
from nnctl.ops.arrays import Batch
from nnctl.ops.scan import scan

X = np.random.default_rng(0).normal(size=(5, 6, 3))


@pytest.fixture(autouse=True)
def _small_work_is_divided(monkeypatch):
    monkeypatch.setattr(schedule, "TASK_CYCLES", 1)
    monkeypatch.setattr(schedule, "BLOCK_BYTES", 2000)


@for_each_target
@pytest.mark.parametrize("length", [1, 6])
def test_a_running_sum_in_each_direction(target, length):
    def add(state, inputs):
        return [state[0] + inputs[0]], state

    def sums_before_and_after(x):
        runs = (scan(add, [np.zeros_like(x[:, 0])], [x], reverse=reverse) for reverse in (False, True))
        return np.concatenate([outputs[0] for _, outputs in runs], axis=2)

    x = X[:, :length]
    expected = np.concatenate([x.cumsum(1) - x, x.sum(1, keepdims=True) - x.cumsum(1)], axis=2)
    for found in compiled(sums_before_and_after, x.copy(), target=target, threads=3, rows=len(x)):
        assert found == pytest.approx(expected)


def test_states_that_change_places_and_rows_that_mix():
    def step(state, inputs):
        a, b = state
        return [b, a + inputs[0] - b.mean(axis=0)], []

    a, b = X[:, 0], X[:, 1]
    for t in range(X.shape[1]):
        a, b = b, a + X[:, t] - b.mean(axis=0)
    for found in compiled(lambda x: scan(step, [x[:, 0], x[:, 1]], [x])[0][0], X, threads=3, rows=len(X)):
        assert found == pytest.approx(a)


def test_a_scan_inside_a_scan_is_refused():
    def inner(state, inputs):
        return [state[0] + inputs[0]], []

    with pytest.raises(InputError, match="a scan inside a scan"):
        compiled(lambda x: scan(lambda state, inputs: scan(inner, state, inputs), [x[:, 0, 0]], [x])[0][0], X)


def test_the_code_does_not_grow_with_the_length():
    def lines(length):
        layers = [
            {"type": "gru", "units": 8, "return_sequences": True},
            {"type": "attention"},
            {"type": "lstm", "units": 2},
        ]
        objective = Objective(network_of(layers, (length, 2), "float32"), LOSSES.read("huber"), Executor())
        batch = Batch(np.zeros((1, 4, 2 * length), "float32"), np.zeros((1, 4, 2), "float32"))
        function, arguments = objective.whole_steps(batch, 1, [0.0])
        return function.program(arguments).source().count("\n")

    assert lines(2048) < 1.3 * lines(128)


def random_sequence_layers(random):
    def pick(*options):
        return options[random.integers(len(options))]

    def recurrent(**keys):
        return {"type": pick("lstm", "gru"), "units": pick(1, 5, 16, 33), "bidirectional": pick(True, False), **keys}

    def attention(**keys):
        return {
            "type": "attention",
            "heads": pick(1, 2),
            "causal": pick(True, False),
            "positions": pick(True, False),
            **keys,
        }

    def block():
        convolution = {"type": "conv1d", "filters": 6, "kernel": pick(2, 3), "padding": pick("same", "causal")}
        return pick(
            [recurrent(return_sequences=True, frozen=pick(True, False, False))],
            [attention(units=pick(4, 12, 32))],
            [dense(8, "silu", flatten=False), {"type": "residual", "layers": [{"type": "layer_norm"}, attention()]}],
            [convolution | {"dilation": pick(1, 2, 4), "stride": pick(1, 2)}, {"type": "batch_norm"}],
            [{"type": pick("avg_pool", "max_pool"), "padding": "same"}, {"type": "dropout", "rate": 0.2}],
        )

    blocks = [layer for _ in range(random.integers(1, 4)) for layer in block()]
    return [*blocks, pick(recurrent(), {"type": "global_avg_pool"}, {"type": "global_max_pool"}), dense(3)]


def assert_trains_as_in_numpy(seed, **options):
    random = np.random.default_rng(seed)
    layers, padded = random_sequence_layers(random), bool(seed % 2)
    rows, length, channels = (int(random.choice(sizes)) for sizes in ([2, 5, 16], [1, 5, 16], [2, 5, 17]))
    x, y = random.normal(size=(2, rows, length, channels)), random.normal(size=(2, rows, 3))
    if padded:
        x[..., -1] = np.arange(length) < random.integers(length + 1, size=(2, rows, 1))
    ours, numpys = (network_of(layers, (length, channels), padded=padded) for _ in range(2))
    descend(ours, "squared_error", "sgd", zip(x, y, strict=True), **options)
    descend(numpys, "squared_error", "sgd", zip(x, y, strict=True), compiled=False)
    np.testing.assert_allclose(ours.values, numpys.values, rtol=0, atol=1e-9, err_msg=str(layers))
    found = outputs_of(ours, x[0], device=options.get("device", "cpu"))
    np.testing.assert_allclose(found, outputs_of(ours, x[0], compiled=False), rtol=0, atol=1e-9)


@pytest.mark.parametrize("seed", range(9))
def test_random_sequence_networks_train_as_in_numpy(seed):
    target = list(TARGETS.values())[seed % len(TARGETS)]
    assert_trains_as_in_numpy(seed, threads=1 + seed % 4, options=Options(target))


@pytest.mark.usefixtures("cards")
@pytest.mark.parametrize("seed", range(3))
def test_they_do_on_a_gpu_too(seed):
    assert_trains_as_in_numpy(seed, device="cuda")
