"""The GPU's kernels without a GPU: NVRTC compiles them, and the same text, run on the CPU, agrees with NumPy."""

import numpy as np
import pytest
from helpers import PLAIN_LOSSES, dense, descend, network_of, outputs_of
from hypothesis import given, settings
from hypothesis import strategies as st
from test_compiler import random_layers

from nnctl.compiler.cpu.elementwise import EMITTERS
from nnctl.compiler.cpu.jit import host
from nnctl.compiler.cpu.lowering import cpu_rules
from nnctl.compiler.cuda import kernels, lowering, program
from nnctl.compiler.cuda.elementwise import EXPRESSIONS
from nnctl.compiler.tracing import ELEMENTWISE
from nnctl.execution.executor import Executor
from nnctl.execution.function import Function
from nnctl.inspection.test_cases import all_cases
from nnctl.nn.optimizers import OPTIMIZERS
from nnctl.ops.dispatch import call_in_place
from nnctl.ops.rows import take_rows
from nnctl.ops.windows import Window, fold

pytestmark = pytest.mark.usefixtures("cards")
DESCENTS = [name for name in OPTIMIZERS if name != "lbfgs"]


def assert_nvrtc_compiles(cards, architecture=90):
    pytest.importorskip("cupy", reason="CuPy and NVRTC are installed on Linux only")
    from nnctl.compiler.cuda.card import cubin

    sources = [source for card in cards for source in card.sources]
    assert sources
    assert all(cubin(source, architecture).startswith(b"\x7fELF") for source in sources)


def assert_as_in_numpy(formulas, *inputs, rtol=0.0, atol=0.0):
    """`formulas` returns a list of arrays."""

    def function(state, *arrays):
        for out, result in zip(state.values(), formulas(*arrays), strict=True):
            out[...] = result

    with Executor(device="cuda") as executor:
        expected = formulas(*inputs)
        found = {index: np.zeros(each.shape, each.dtype) for index, each in enumerate(expected)}
        Function(function, found, executor, 1)(*(each[None] for each in inputs), compiled=True)
    for index, values in found.items():
        np.testing.assert_allclose(values, expected[index], rtol, atol, err_msg=f"result {index}")


def test_both_printers_have_every_operation():
    assert set(EXPRESSIONS) - {"copy"} == set(EMITTERS) == {*ELEMENTWISE, "where"}
    assert set(lowering.CUDA_RULES) == set(cpu_rules(host(), winograd_in_float64=False))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_elementwise_operations_keep_precision_nan_and_infinity(dtype, cards):
    special = [0, 1, -1, np.inf, -np.inf, np.nan, 1e-9, -1e-9, 89, -80, 710, 0.3, -2.7]
    a, b = np.reshape(np.meshgrid(special, special), (2, -1)).astype(dtype)
    ufuncs = [getattr(np, name) for name in ELEMENTWISE if not name.endswith(("and", "or", "invert", "shift"))]

    def formulas(a, b):
        constants = [np.where(a > b, constant, a) for constant in (np.inf, -np.inf, np.nan, -0.1, 1e30)]
        return [*(ufunc(*(a, b)[: ufunc.nin]) for ufunc in ufuncs), *constants]

    assert_as_in_numpy(formulas, a, b, rtol=4 * np.finfo(dtype).eps)
    for architecture in (75, 120):
        assert_nvrtc_compiles(cards, architecture)


def test_whole_numbers_wrap_shift_and_convert_as_in_numpy(cards):
    def formulas(a, b):
        mixed = (a * 0x9E3779B9 + 7) ^ (a >> 13) | (a << 3) & ~a
        chosen = np.where((b < 0) & ~(a >= 2**31), np.abs(b) - np.sign(b), (b >> 1).astype(np.uint8))
        return [mixed, chosen, b * -3, b.max(), b.min(), (b > 0).sum(), (b > 299).max(), b.astype(np.int8) * 0.5]

    random = np.random.default_rng(0)
    a, b = random.integers(2**32, size=77, dtype=np.uint32), random.integers(-300, 300, 77, np.int16)
    assert_as_in_numpy(formulas, a, b)
    assert_nvrtc_compiles(cards)


@pytest.mark.parametrize("shape", [(5, 1, 3), (3, 70, 33), (300, 17, 2), (2, 2, 2100), (70_000, 1, 2)])
def test_reductions_over_any_axes(shape):
    x = np.random.default_rng(0).normal(size=shape)
    holed = np.where(x == x.flat[7], np.nan, x)

    def formulas(x, holed):
        choices = [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]
        return [each for axes in choices for each in ((x**2).sum(axes), holed.max(axes), x.T[::-1].min(axes))]

    assert_as_in_numpy(formulas, x, holed, rtol=1e-11)


@settings(max_examples=12)
@given(st.lists(st.integers(1, 9), min_size=4, max_size=4), st.sampled_from(["float32", "float64", "int32"]))
def test_products_of_any_shape_and_layout(sizes, dtype):
    stack, rows, inner, columns = sizes
    random = np.random.default_rng(0)
    a = random.integers(-9, 9, (stack, rows, inner)).astype(dtype)
    b = random.integers(-9, 9, (stack, inner, columns)).astype(dtype)

    def formulas(a, b):
        turned_a, turned_b = a.mT.copy().mT, b.mT.copy().mT
        pairs = [(left, right) for left in (a, turned_a, a[0], a[::-1], a[:, ::2]) for right in (b, turned_b, b[0])]
        pairs += [(a[..., ::2], b[:, ::2]), (a[..., :-1], b[:, 1:]) if inner > 1 else (a, b), (a[0, 0], b)]
        pairs += [(np.broadcast_to(a[0], a.shape), b), (np.broadcast_to(a[:, :1], a.shape), b[..., ::-1])]
        forms = ["sri,sic->csr", "sri,sic->rc", "sri,sic->ic", "sri,tic->rtsc", "sri,sjc->rc"]
        return [left @ right for left, right in pairs] + [np.einsum(form, a, b) for form in forms]

    assert_as_in_numpy(formulas, a, b)


def test_a_long_sum_of_products_is_a_stack_of_products(monkeypatch, cards):
    a, b = np.random.default_rng(0).integers(9, size=(2, 5, 30, 30, 4)).astype(float)
    calls, gemm = [], program.Program._gemm
    monkeypatch.setattr(program.Program, "_gemm", lambda *each: calls.append(gemm(*each)) or calls[-1])
    assert_as_in_numpy(lambda a, b: [np.tensordot(a, b[..., :3], axes=((0, 1, 2), (0, 1, 2)))], a, b)
    assert {(call.stack, call.k) for call in calls} == {(5, 900)}


@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(*(st.integers(*each) for each in [(4, 8), (1, 4), (1, 4), (0, 2), (0, 2)])), min_size=1, max_size=2
    )
)
def test_fold_gathers_any_windows(numbers):
    windows = [Window(*each) for each in numbers]
    shape = (3, *(window.output_size for window in windows), *(window.size for window in windows), 2)
    patches = np.random.default_rng(0).integers(99, size=shape).astype(float)
    assert_as_in_numpy(lambda x: [fold(x, windows), fold(2 * x[::-1], windows)], patches)


def test_writes_in_place_and_calls_keep_their_order():
    def formulas(x, indices):
        y = x.copy()
        before = y * 2
        y[1:] = y[:-1]
        y[::2] += before[::2]
        call_in_place(y[3::4], lambda values: values.__imul__(3))
        table = np.empty_like(x, shape=(2, len(x)))
        table[1] = x
        table[0] = y * y.sum()
        return [y + before, take_rows(indices, table)[0] + 1, take_rows(indices - 1, 2 * x[None])]

    assert_as_in_numpy(formulas, np.arange(410.0), np.array([1]))


def test_many_steps_are_one_graph_and_one_wait(cards, monkeypatch):
    def running_total(state, totals, weight, x):
        state["total"] += weight * x
        totals[...] = state["total"]

    monkeypatch.setattr(program, "UPLOAD_BYTES", 1000)
    weights, x = np.arange(50.0), np.random.default_rng(0).integers(256, size=(50, 7), dtype=np.uint8)
    state, totals = {"total": np.zeros(7)}, np.zeros((50, 7))
    with Executor(device="cuda") as executor:
        function = Function(running_total, state, executor, 1)
        for steps in (slice(3), slice(3, 50)):
            function(totals[steps], weights[steps], x[steps], compiled=False)
        assert (len(cards[0].graphs), cards[0].replays, cards[0].waits) == (1, 50, 2)
        assert not state["total"].any()  # it is still on the card
    assert np.array_equal(totals, np.cumsum(weights[:, None] * x, axis=0))
    assert np.array_equal(state["total"], totals[-1])


def test_a_rank_without_rows_works_on_the_state_that_the_card_has():
    def add(state, x):
        state["total"] += 1 + x.sum()

    state = {"total": np.zeros(1)}
    with Executor(device="cuda") as executor:
        with_rows, without = (Function(add, state, executor, rows) for rows in (2, 0))
        with_rows(np.ones((1, 2)), compiled=True)
        without(np.ones((1, 0)), compiled=True)
        with_rows(np.ones((1, 2)), compiled=True)
    assert state["total"] == 3 + 1 + 3


def test_a_very_deep_network_stays_within_a_launchs_arguments():
    ours, numpys = (network_of([dense(2, "tanh")] * 70, (2,)) for _ in range(2))
    batches, optimizer = [(np.eye(2), np.eye(2))], {"type": "adam", "clip_norm": 1, "eps": 1e-3}
    descend(ours, "squared_error", optimizer, batches, device="cuda")
    descend(numpys, "squared_error", optimizer, batches, compiled=False)
    np.testing.assert_allclose(ours.values, numpys.values, rtol=0, atol=1e-9)


@pytest.mark.parametrize(("number", "name"), list(enumerate(name for name, _ in all_cases())))
def test_every_part_compiles_and_trains_as_in_numpy(number, name, cards):
    case = list(all_cases())[number][1]
    layers, shape = [node.layer for node in case.network.stack], case.network.input_shape
    optimizer = {"type": DESCENTS[number % len(DESCENTS)], "lr": 0.01}
    optimizer |= {"momentum": 0.9} if optimizer["type"] == "sgd" else {"eps": 1e-3}  # or rounding would steer
    for dtype, tolerance in (("float64", 1e-9), ("float32", 1e-4))[: 2 if number % 3 == 0 else 1]:
        ours, numpys = (network_of(layers, shape, dtype, padded=case.network.padded) for _ in range(2))
        descend(ours, case.loss, optimizer, [case.batch] * 4, device="cuda")
        descend(numpys, case.loss, optimizer, [case.batch] * 4, compiled=False)
        np.testing.assert_allclose(ours.values, numpys.values, rtol=0, atol=tolerance)
    assert_nvrtc_compiles(cards)


@pytest.mark.parametrize("seed", range(8))
def test_random_networks_train_and_predict_as_in_numpy(seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(lowering, "LONG_SUM", [4096, 40][seed // 4 % 2])
    monkeypatch.setattr(kernels, "NARROW_INDEX", [1 << 30, 100][seed % 3 == 1])
    shape = [(int(random.integers(1, 70)),), (11, 2), (7, 6, 3), (5, 9, 1)][seed % 4]
    layers, loss = random_layers(random, shape), str(random.choice(PLAIN_LOSSES))
    optimizer = {"type": "adamw", "lr": 0.01, "eps": 1e-3} | [{}, {"clip_norm": 0.5}, {"clip_value": 0.01}][seed % 3]
    ours, numpys = network_of(layers, shape), network_of(layers, shape)
    rows = int(random.choice([2, 8, 13, 33]))
    x, y = random.normal(size=(3, rows, *shape)), random.dirichlet(np.ones(ours.output_shape), (3, rows))
    descend(ours, loss, optimizer, zip(x, y, strict=True), device="cuda")
    descend(numpys, loss, optimizer, zip(x, y, strict=True), compiled=False)
    np.testing.assert_allclose(ours.values, numpys.values, rtol=0, atol=1e-9, err_msg=str(layers))
    x[0, 0].flat[0], x[0, 1].flat[-1] = np.nan, np.inf
    found, expected = outputs_of(ours, x[0], device="cuda"), outputs_of(ours, x[0], compiled=False)
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)
