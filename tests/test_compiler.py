"""Compiled code against the same functions in NumPy, for each vector width, and however the work is divided."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import PLAIN_LOSSES, dense, descend, network_of, outputs_of
from hypothesis import given, settings
from hypothesis import strategies as st

from nnctl.compiler.cpu import lowering, program, schedule
from nnctl.compiler.cpu.elementwise import EMITTERS
from nnctl.compiler.cpu.jit import host, load, machine_for, parse
from nnctl.compiler.options import Options, Target
from nnctl.compiler.tracing import ELEMENTWISE
from nnctl.errors import InputError
from nnctl.execution.executor import Executor
from nnctl.execution.function import Function
from nnctl.execution.objective import Objective
from nnctl.inspection.test_cases import all_cases
from nnctl.nn.activations import ACTIVATIONS
from nnctl.nn.losses import LOSSES
from nnctl.nn.optimizers import OPTIMIZERS
from nnctl.ops.arrays import Batch
from nnctl.ops.dispatch import call_in_place, named_scope

TARGETS = {"host": host()}
if host().is_x86:
    TARGETS["sse"] = Target(host().triple, "x86-64", "")
if host().has("avx2"):
    TARGETS["avx2"] = Target(host().triple, "haswell", "+avx,+avx2,+fma")
for_each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def compiled(formula, *inputs, target=None, threads=1, rows=1):
    """The formula's result from compiled code, and from NumPy."""

    def function(state, out, *arrays):
        out[...] = formula(*arrays).reshape(out.shape)

    with Executor(threads, options=Options(target)) as executor:
        expected = formula(*inputs)
        found = np.zeros((1, 1, *expected.shape), expected.dtype)
        Function(function, {}, executor, rows)(found, *(each[None] for each in inputs), compiled=True)
    return found[0, 0], expected


@pytest.fixture
def _small_work_is_divided(monkeypatch):
    monkeypatch.setattr(schedule, "TASK_CYCLES", 1)
    monkeypatch.setattr(schedule, "BLOCK_BYTES", 2000)


def test_every_elementwise_operation_has_an_emitter():
    assert set(EMITTERS) == {*ELEMENTWISE, "where"}


@for_each_target
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_elementwise_operations_keep_precision_nan_and_infinity(target, dtype):
    random = np.random.default_rng(0)
    special = [0, 1, -1, np.inf, -np.inf, np.nan, 1e-9, -1e-9, 88.5, 89, -80, 709.5, 710, -700, 1e4, -1e4]
    usual = random.normal(size=(2, 500)) * 10 ** random.uniform(-4, 1.5, (2, 500))
    a, b = np.hstack([np.reshape(np.meshgrid(special, special), (2, -1)), usual]).astype(dtype)
    ufuncs = [getattr(np, name) for name in ELEMENTWISE if not name.endswith(("and", "or", "invert", "shift"))]

    def everything(a, b):
        return np.concatenate([ufunc(*(a, b)[: ufunc.nin]).astype(dtype)[None] for ufunc in ufuncs])

    info = np.finfo(dtype)
    for ufunc, found, expected in zip(ufuncs, *compiled(everything, a, b, target=target), strict=True):
        np.testing.assert_allclose(found, expected, 4 * info.eps, 2 * info.tiny, err_msg=ufunc.__name__)


@for_each_target
def test_whole_numbers_wrap_shift_and_convert_as_in_numpy(target):
    def formula(a, b):
        mixed = ((a * 0x9E3779B9 + 7) ^ (a >> 13) | (a << 3) & ~a).astype(np.float64)
        return np.where((b < 0) & ~(a >= 2**31), np.abs(b) - np.sign(b), (b >> 1).astype(np.uint8)) + mixed

    random = np.random.default_rng(0)
    a, b = random.integers(2**32, size=77, dtype=np.uint32), random.integers(-300, 300, 77, np.int16)
    assert np.array_equal(*compiled(formula, a, b, target=target))


@for_each_target
@pytest.mark.usefixtures("_small_work_is_divided")
@settings(max_examples=15)
@given(st.lists(st.integers(1, 37), min_size=1, max_size=3), st.sets(st.integers(0, 2)), st.integers(1, 3))
def test_reductions_over_any_axes(target, shape, axes, threads):
    x = np.random.default_rng(0).normal(size=shape)
    x.flat[0] = np.nan
    axes = tuple(axis for axis in axes if axis < len(shape))

    def formula(x):
        results = [(x**2).sum(axes), x.max(axes), x.T.min(axes), x[::-1].mean(axes)]
        return np.concatenate([each.reshape(-1) for each in results])

    np.testing.assert_allclose(*compiled(formula, x, target=target, threads=threads, rows=shape[0]), atol=1e-12)


@for_each_target
@pytest.mark.usefixtures("_small_work_is_divided")
@settings(max_examples=25)
@given(
    st.lists(st.integers(1, 150), min_size=3, max_size=3),
    st.lists(st.booleans(), min_size=5, max_size=5),
    st.integers(1, 5),
)
def test_products_of_any_shape_and_layout(target, sizes, forms, threads):
    (rows, inner, columns), random = sizes, np.random.default_rng(0)
    dtype = "float32" if forms[4] else "float64"
    a = random.integers(-9, 9, (*[2] * forms[0], *((inner, rows) if forms[1] else (rows, inner)))).astype(dtype)
    b = random.integers(-9, 9, (*[2] * forms[2], *((columns, inner) if forms[3] else (inner, columns)))).astype(dtype)

    def formula(a, b):
        return np.maximum((a.mT if forms[1] else a) @ (b.mT if forms[3] else b) + 1, 0)

    assert np.array_equal(*compiled(formula, a, b, target=target, threads=threads, rows=rows))


@pytest.mark.usefixtures("_small_work_is_divided")
@pytest.mark.parametrize("threads", [1, 3])
def test_large_products_go_to_blas(threads, monkeypatch):
    monkeypatch.setattr(lowering, "BLAS_SIDE", 128)
    calls, matmul = [], np.matmul
    monkeypatch.setattr(np, "matmul", lambda a, b, out: calls.append(matmul(a, b, out=out)))
    a, b = np.random.default_rng(0).integers(9, size=(2, 130, 140)).astype(float)
    assert np.array_equal(*compiled(lambda a, b: (2 * a) @ b.T + 1, a, b, threads=threads))
    assert len(calls) == threads


def test_writes_in_place_keep_their_order():
    def formula(x):
        y = x.copy()
        before = y * 2
        y[1:] = y[:-1]
        y[::2] += before[::2]
        y *= y.sum()
        return y + before

    assert np.array_equal(*compiled(formula, np.arange(41.0)))


def test_a_sum_is_taken_before_its_input_is_overwritten():
    def formula(x):
        y = x * 2
        total = y.sum(axis=0)
        y += 1
        return y + total

    assert np.array_equal(*compiled(formula, np.arange(30.0).reshape(5, 6)))


def test_the_work_after_an_outer_product_may_read_its_operands():
    assert np.array_equal(*compiled(lambda row: row.T @ row + row, np.arange(6.0)[None]))


def test_a_sum_of_truth_values_is_their_disjunction():
    assert np.array_equal(*compiled(lambda x: (x > 1) + (x > 3), np.arange(6.0)))


@pytest.mark.parametrize(
    ("formula", "named"),
    [
        (np.sort, "numpy.sort"),
        (np.arctan, "numpy.arctan"),
        (np.add.accumulate, "numpy.add with accumulate"),
        (lambda x: x.cumsum(), "an array's .cumsum"),
        (lambda x: x[:0].sum(), "the sum of an empty array"),
        (lambda x: (x > 0) @ (x > 0), "a product of truth values"),
        (lambda x: x[[1, 0]], "an array as an index"),
        (lambda x: x if x.sum() > 0 else -x, "an array's values in Python"),
        (lambda x: np.einsum("i,i,i->i", x, x, x), "numpy.einsum"),
    ],
)
def test_an_unknown_operation_is_an_error_when_it_is_traced(formula, named):
    with named_scope("mine"), pytest.raises(InputError, match=f"layer mine uses {named}.*train.compile"):
        compiled(formula, np.ones(2))


@pytest.mark.usefixtures("_small_work_is_divided")
def test_a_call_runs_in_the_calling_thread_and_its_exception_is_raised():
    callers = []

    def formula(x):
        total = x.sum(axis=0)
        call_in_place(total, lambda values: callers.append(threading.current_thread()) or values.__imul__(3))
        return x + total

    def failing(x):
        y = x + 1
        call_in_place(y, lambda values: 1 / (not len(callers.append(0) or callers) % 2))
        return y

    assert np.array_equal(*compiled(formula, np.arange(600.0).reshape(20, 30), threads=3, rows=20))
    assert callers == [threading.current_thread()] * 2
    callers.append(0)
    with pytest.raises(ZeroDivisionError):
        compiled(failing, np.ones(3))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_on_the_way_into_a_callback_is_not_lost(monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(lowering, "BLAS_SIDE", 128)
    monkeypatch.setattr(program._PythonKernels, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        compiled(np.matmul, *np.ones((2, 128, 128)))


@pytest.mark.usefixtures("_small_work_is_divided")
def test_ctrl_c_before_the_calling_thread_joins_in_leaves_no_worker_waiting():
    def double(state, x):
        x *= 2

    def interrupted(job, workers):
        workers_seen.append(threading.Thread(target=job, args=(1,), daemon=True))
        workers_seen[0].start()
        raise KeyboardInterrupt

    x, workers_seen = np.ones((3, 1000)), []
    doubling = program.Program(double, {}, [x], 1, 2, Options())
    with pytest.raises(KeyboardInterrupt):
        doubling.run(interrupted, x)
    workers_seen[0].join(timeout=30)
    assert not workers_seen[0].is_alive()
    doubling.run(lambda job, workers: job(0), x)
    assert (x == 4).all()


def test_the_garbage_collector_can_free_compiled_code():
    cycle = [load.__wrapped__("define void @run() { ret void }", host(), "run")]
    cycle.append(cycle)
    engine = weakref.ref(cycle[0].engine)
    del cycle
    gc.collect()
    assert engine() is None


def test_threads_compile_and_run_at_the_same_time():
    x = np.arange(12.0).reshape(3, 4)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda power: compiled(lambda x: x**power @ x.T, x, threads=2), range(2, 10))
        assert all(np.array_equal(*each) for each in results)


def random_layers(random, shape):
    def pick(*options):
        return options[random.integers(len(options))]

    def extras():
        penalty = pick(
            {}, {}, {"activity": {"l1": 0.01, "l2": 0.1}}, {"regularization": {"l1": 0.01, "frobenius": 0.1}}
        )
        return {"activation": pick(*ACTIVATIONS), "frozen": pick(False, False, False, True), **penalty}

    def convolution(filters, **keys):
        kind = f"conv{len(shape) - 1}d"
        return {"type": kind, "filters": filters, "kernel": pick(1, 2, 3, 5), "padding": "same", **extras(), **keys}

    def anywhere():
        return pick(
            {"type": "dropout", "rate": 0.2}, {"type": "gaussian_noise"}, {"type": "batch_norm", "activation": "elu"}
        )

    layers = []
    for _ in range(random.integers(1, 4) if len(shape) > 1 else 0):
        filters = pick(1, 3, 12, 17, 33)
        layers.append(convolution(filters, **pick({}, {}, {"stride": 2}, {"contrast": 0.5})))
        pool = {"type": pick("max_pool", "avg_pool"), "size": pick(2, 3), "stride": pick(1, 2), "padding": "same"}
        layers.append(
            pick(anywhere(), pool, pool, {"type": "upsample"}, {"type": "residual", "layers": [convolution(filters)]})
        )
    layers += [{"type": "global_avg_pool"}] * (len(shape) > 1 and pick(True, False, False))
    for _ in range(random.integers(0, 3)):
        sparse = dense(9, "sigmoid", sparsity={"target": 0.2, "weight": 1})
        layers += [
            pick(dense(pick(1, 7, 33, 70), dropconnect=pick(0, 0, 0.2)) | extras(), sparse),
            *pick([], [anywhere()]),
        ]
    return [*layers, dense(pick(1, 3, 20))]


def assert_agree_on_a_random_network(seed, target, threads):
    random = np.random.default_rng(seed)
    shape = [(int(random.integers(1, 70)),), (11, 2), (7, 6, 3), (5, 9, 1)][seed % 4]
    layers, loss = random_layers(random, shape), str(random.choice(PLAIN_LOSSES))
    optimizer = {"type": str(random.choice(["sgd", "adagrad", "rmsprop", "adam", "adamw"])), "lr": 0.01}
    optimizer |= {"momentum": 0.9} if optimizer["type"] == "sgd" else {"eps": 1e-3}  # or rounding would steer
    optimizer |= [{}, {"clip_norm": 0.5}, {"clip_value": 0.01}][seed % 3]
    ours, numpys = network_of(layers, shape), network_of(layers, shape)
    rows = int(random.choice([2, 8, 13, 33, 50]))
    batches = [
        (random.normal(size=(rows, *shape)), random.dirichlet(np.ones(ours.output_shape), rows)) for _ in range(3)
    ]
    options = Options(target, winograd_in_float64=not any(layer["type"] == "max_pool" for layer in layers))
    descend(ours, loss, optimizer, batches, threads, options=options)
    descend(numpys, loss, optimizer, batches, compiled=False)
    np.testing.assert_allclose(ours.values, numpys.values, rtol=0, atol=1e-10, err_msg=str(layers))
    x = batches[0][0]
    x[0].flat[0], x[1].flat[-1] = np.nan, np.inf
    np.testing.assert_allclose(outputs_of(ours, x), outputs_of(ours, x, compiled=False), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("seed", range(24))
def test_random_networks_train_as_in_numpy(seed, request):
    if seed % 2:
        request.getfixturevalue("_small_work_is_divided")
    assert_agree_on_a_random_network(
        seed // 2 + 12 * (seed % 2), list(TARGETS.values())[seed % len(TARGETS)], 1 + seed % 5
    )


@pytest.mark.parametrize("threads", [2, 16, 64])
def test_many_workers_get_work_and_repeat_their_result(threads):
    layers = [{"type": "conv2d", "filters": 16, "kernel": 3}, {"type": "batch_norm"}, dense(300, "relu"), dense(3)]
    random = np.random.default_rng(0)
    batch = random.normal(size=(64, 12, 12, 8)), np.eye(3)[random.integers(3, size=64)]
    first, second, alone = (network_of(layers, (12, 12, 8)) for _ in range(3))
    for network, count in ((first, threads), (second, threads), (alone, 1)):
        descend(network, "cross_entropy", "sgd", [batch] * 3, count)
    assert np.array_equal(first.values, second.values)
    assert first.values == pytest.approx(alone.values, abs=1e-12)
    function, arguments = Objective(first, LOSSES.read("cross_entropy"), Executor(threads)).whole_steps(
        Batch(*(each.reshape(1, 64, -1) for each in batch)), 1, [0]
    )
    tasks = [stage.tasks for stage in function.program(arguments).stages]
    assert min(threads, 12) <= max(tasks) <= threads
    assert min(tasks) == 1 or threads == 2  # small kernels are not worth dividing


def test_code_for_aarch64_is_generated_with_vector_instructions():
    target, assembly = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), []
    for _, case in list(all_cases())[::3]:
        network = network_of([node.layer for node in case.network.stack], case.network.input_shape, "float32")
        executor = Executor(2, options=Options(target))
        objective = Objective(network, case.loss, executor, optimizer=OPTIMIZERS.read("adam"))
        function, arguments = objective.whole_steps(case.batch.at(None).map(np.float32), 1, [0.1])
        module = parse(function.program(arguments).source(), machine_for(target))
        module.verify()
        assembly.append(machine_for(target).emit_assembly(module))
    assert all("fmla" in each and ".4s" in each for each in assembly)
