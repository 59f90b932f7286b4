"""Random NumPy programs, which write in place through any view, against their compiled form."""

import numpy as np
import pytest

from nnctl.compiler.cpu import schedule
from nnctl.execution.executor import Executor
from nnctl.execution.function import Function


class RandomProgram:
    """Each statement works on recent values, all of them matrices. A seed always gives the same statements."""

    def __init__(self, seed, inputs):
        self.random = np.random.default_rng(seed)
        self.values = list(inputs)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def operand(self, suits=lambda shape: True):
        for _ in range(20):
            x = self.values[-min(self.random.geometric(0.4), len(self.values))]
            x = self.pick(*[x] * 8, x.T, x[::-1], x[:, ::-1], x.reshape(x.shape[::-1]))
            if suits(x.shape):
                return x
        return None

    def statement(self):
        a = self.operand()
        alike = self.operand(lambda shape: all(ours in (1, its) for ours, its in zip(shape, a.shape, strict=True)))
        factor = self.operand(lambda shape: shape[0] == a.shape[1])
        match self.random.integers(14):
            case 0 | 1 | 2 if alike is not None:
                return self.pick(np.add, np.subtract, np.maximum)(a, alike)
            case 3 | 4 if factor is not None:
                return a @ factor / 8
            case 5 | 6:
                return self.pick(np.mean, np.max, np.sum)(a, axis=self.pick(0, 1, None), keepdims=True)
            case 7:
                return self.pick(np.tanh, np.zeros_like)(a)
            case 8 if alike is not None:
                a += alike
            case 9 if alike is not None:
                a[...] = alike
            case 10 if len(a) > 1:
                a[1:] = a[:-1] / 2
            case 11:
                a[:, :: self.pick(1, 2)] *= 0.5
            case 12:
                a[self.pick(0, -1)] = 1.5
            case 13:
                return np.concatenate([a, a[:, :1]], axis=1)
        return None

    def run(self, out):
        for _ in range(self.random.integers(2, 14)):
            if (value := self.statement()) is not None:
                self.values.append(np.ascontiguousarray(value) if isinstance(value, np.ndarray) else value)
        for row, value in zip(out, self.values[-2:], strict=True):
            row[: value.size] = value.reshape(-1)


def assert_agree_on_a_random_program(seed, assign):
    random = np.random.default_rng([seed, 1])
    rows = int(random.choice([2, 3, 5, 8, 17, 33]))
    width = int(random.choice([1, rows, rows, 2 * rows, 7, 40]))
    assign(schedule, "TASK_CYCLES", 1)
    assign(schedule, "BLOCK_BYTES", int(random.choice([1, 100, 2000, 1 << 18])))
    inputs = [random.normal(size=(1, length, width)) for length in (width, 1, rows, rows)]
    found, expected = ([np.zeros((1, 2, 10_000)), *map(np.copy, inputs)] for _ in range(2))
    with Executor(int(random.integers(1, 8))) as executor:
        function = Function(lambda _, out, *arrays: RandomProgram(seed, arrays).run(out), {}, executor, rows)
        function(*found, compiled=True)
        function(*expected, compiled=False)
    for ours, numpys in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, numpys, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_compute_what_numpy_does(seed, monkeypatch):
    assert_agree_on_a_random_program(seed, monkeypatch.setattr)
