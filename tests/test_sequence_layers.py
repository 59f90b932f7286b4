"""Padding changes nothing, causal layers see no future, and ONNX agrees."""

import numpy as np
import onnxruntime
import pytest
from helpers import dense, descend, fit, network_of, objective_of, outputs_of, write_h5

from nnctl.errors import InputError
from nnctl.export.builder import Builder
from nnctl.nn.onnx_graph import reshaped

CHANNELS, LENGTHS = 4, [9, 5, 6, 8]
CONV = {"type": "conv1d", "filters": 4, "kernel": 3, "activation": "tanh"}
TRANSFORMER = [
    {"type": "residual", "layers": [{"type": "layer_norm"}, {"type": "attention", "heads": 2}]},
    {"type": "residual", "layers": [{"type": "layer_norm"}, dense(8, "gelu", flatten=False), dense(4, flatten=False)]},
]
RECURRENT = {
    f"{kind}{'_both_ways' * both}{'_sequences' * sequences}": [
        {"type": kind, "units": 3, "bidirectional": both, "return_sequences": sequences}
    ]
    for kind in ("lstm", "gru")
    for both, sequences in [(False, False), (True, False), (True, True)]
}
CASES = RECURRENT | {
    "transformer": TRANSFORMER,
    "causal_attention": [{"type": "attention", "heads": 4, "causal": True, "positions": False}],
    "same": [CONV | {"padding": "same", "kernel": 4}, CONV | {"padding": "same", "dilation": 2}],
    "valid": [CONV, CONV | {"stride": 2}],
    "strided": [CONV | {"padding": "same", "stride": 2}, CONV | {"padding": 1}],
    "causal": [CONV | {"padding": "causal", "dilation": 3}, {"type": "batch_norm"}],
    "max_pool": [{"type": "max_pool", "size": 3, "stride": 2, "padding": "same"}, {"type": "upsample"}, CONV],
    "avg_pool": [{"type": "avg_pool", "size": 3, "stride": 1, "padding": 1}, {"type": "avg_pool"}],
    "global_max_pool": [dense(3, flatten=False), {"type": "global_max_pool"}],
    "sparse": [dense(3, "sigmoid", flatten=False, sparsity={"target": 0.2, "weight": 1}, activity={"l2": 0.1})],
}
SERIES = [np.random.default_rng(length).normal(size=(length, CHANNELS)) for length in LENGTHS]


def padded(series, length, rubbish=np.nan, *, at_start=False):
    rows = np.full((len(series), length, CHANNELS + 1), rubbish)
    rows[..., -1] = 0
    for row, steps in zip(rows, series, strict=True):
        row[slice(-len(steps), None) if at_start else slice(len(steps))] = np.c_[steps, np.ones(len(steps))]
    return rows


def pooled(layers, length, dtype="float64"):
    """With weights that are all different from their start, and the same for any length."""
    gives_sequences = len(network_of(layers, (length, CHANNELS)).output_shape) == 2
    stack = [*layers, *[{"type": "global_avg_pool"}] * gives_sequences, dense(2)]
    network = network_of(stack, (length, CHANNELS + 1), dtype, padded=True)
    network.values += np.random.default_rng(1).uniform(0, 0.3, network.size).astype(dtype)
    return network


@pytest.mark.parametrize("case", CASES)
def test_a_row_gives_what_it_gives_alone_and_without_padding(case):
    alone = [outputs_of(pooled(CASES[case], len(each)), padded([each], len(each)), compiled=False) for each in SERIES]
    for compiled in (False, True):
        together = outputs_of(pooled(CASES[case], 12), padded(SERIES, 12), compiled)
        assert together == pytest.approx(np.concatenate(alone), abs=1e-12)


@pytest.mark.parametrize("case", CASES)
def test_padding_changes_no_loss_gradient_or_running_average(case):
    y = np.random.default_rng(0).normal(size=(len(SERIES), 2))
    short, long = pooled(CASES[case], 9), pooled(CASES[case], 14)
    terms, gradients = objective_of(short, "squared_error", padded(SERIES, 9, 0.0), y, compiled=False)
    long_terms, long_gradients = objective_of(long, "squared_error", padded(SERIES, 14), y)
    assert long_terms == pytest.approx(terms, abs=1e-12)
    for name, gradient in gradients.items():
        assert long_gradients[name] == pytest.approx(gradient, abs=1e-12)
    assert long.values == pytest.approx(short.values, abs=1e-12)


@pytest.mark.parametrize("case", [*RECURRENT, "transformer", "same", "causal"])
def test_padding_may_come_first(case):
    network = pooled(CASES[case], 11)
    first, last = (outputs_of(network, padded(SERIES, 11, at_start=each), compiled=False) for each in (True, False))
    assert first == pytest.approx(last, abs=1e-12)


@pytest.mark.parametrize("case", CASES)
def test_onnx_agrees_on_padded_and_empty_rows(case):
    network = pooled(CASES[case], 11, "float32")
    x = np.concatenate([padded([*SERIES, SERIES[0][:0]], 11, 7.0), padded(SERIES, 11, 7.0, at_start=True)])
    x[0, 3, -1] = 0
    graph = Builder(network.values)
    inputs = reshaped(graph, graph.input("x", "float32", [x[0].size]), (x[0].size,), x.shape[1:])
    graph.output("y", network.export(graph, inputs), "float32", [2])
    session = onnxruntime.InferenceSession(graph.finish({}).SerializeToString())
    (y,) = session.run(None, {"x": x.reshape(len(x), -1).astype("float32")})
    assert y == pytest.approx(outputs_of(network, x, compiled=False), abs=2e-5)


def test_an_autoencoders_loss_leaves_padding_out():
    network = network_of([dense(CHANNELS, flatten=False)], (10, CHANNELS + 1), padded=True)
    network.values += 0.1
    weight, bias = network.named(network.values).values()
    steps = np.concatenate(SERIES)
    (loss, *_), gradients = objective_of(network, "squared_error", padded(SERIES, 10, 5.0), None)
    errors = steps @ weight + bias - steps
    assert loss == pytest.approx((errors**2).sum() / 2 / len(SERIES))
    assert gradients["dense_1.bias"] == pytest.approx(errors.sum(axis=0) / len(SERIES))


def test_causal_layers_see_no_later_step():
    layers = [*CASES["causal"], {"type": "attention", "heads": 2, "causal": True}]
    layers += [{"type": kind, "units": 3, "return_sequences": True} for kind in ("gru", "lstm")]
    network, x = network_of(layers, (9, CHANNELS)), SERIES[0][None]
    changed = x + (np.arange(9) >= 5)[:, None]
    before, after = outputs_of(network, x), outputs_of(network, changed)
    assert (before[:, :5] == after[:, :5]).all()
    assert (before[:, 5:] != after[:, 5:]).all()


@pytest.mark.usefixtures("_all_is_compiled")
@pytest.mark.parametrize("rows", [1, 7])
def test_recurrent_layers_train_alike_on_threads_and_in_numpy(rows):
    layers = [*RECURRENT["gru_both_ways_sequences"], *RECURRENT["lstm"]]
    random = np.random.default_rng(0)
    batches = [(random.normal(size=(size, 7, 3)), random.normal(size=(size, 3))) for size in (rows, 5)]
    plain, compiled = network_of(layers, (7, 3)), network_of(layers, (7, 3))
    descend(plain, "squared_error", "sgd", batches, compiled=False)
    descend(compiled, "squared_error", "sgd", batches, threads=3)
    assert compiled.values == pytest.approx(plain.values, abs=1e-12)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"type": "attention", "heads": 3}, "set `units` to a multiple of 6"),
        ({"type": "lstm"}, "it needs `units`"),
        ({"type": "lstm", "units": 3, "pretrain": {"method": "autoencoder"}}, "can be pretrained"),
        (CONV | {"dilation": 5}, "window of 11 is larger than its input of 9"),
    ],
)
def test_layers_that_cannot_work_are_refused(layer, message):
    write_h5(x=np.random.default_rng(0).normal(size=(20, 9, CHANNELS)), y=np.arange(20) % 2)
    with pytest.raises(InputError, match=message):
        fit(layers=[layer, dense()])
