"""The element-wise operations as expressions of CUDA C."""

import math
from collections.abc import Sequence

import numpy as np

from nnctl.compiler.graph import DType

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}

# `f` is the suffix of float32's functions.
EXPRESSIONS = {
    "copy": "{0}",
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "square": "{0} * {0}",
    "power": "pow{f}({0}, {1})",
    "absolute": "{0} > 0 ? {0} : 0 - {0}",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "maximum": "{1} > {0} || {1} != {1} ? {1} : {0}",  # NaN wins on either side, as in NumPy
    "minimum": "{1} < {0} || {1} != {1} ? {1} : {0}",
    **{name: name + "{f}({0})" for name in ("sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos")},
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "invert": "~{0}",
    "left_shift": "{0} << {1}",
    "right_shift": "{0} >> {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "where": "{0} ? {1} : {2}",
}


def c_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return {4: "float", 8: "double"}[dtype.itemsize]
    return (
        "bool" if dtype.kind == "b" else f"{'signed' if dtype.kind == 'i' else 'unsigned'} {_INTEGERS[dtype.itemsize]}"
    )


def literal(value: np.generic) -> str:
    number = value.item()
    if value.dtype.kind != "f":
        text = f"{number % 2**64}ULL"
    elif math.isfinite(number):
        text = repr(number)
    else:  # NVRTC has no header that names these
        text = f"__longlong_as_double({np.float64(number).view(np.int64)}LL)"
    return f"(({c_type(value.dtype)}){text})"


def expression(name: str, dtype: DType, inputs: Sequence[str]) -> str:
    """`dtype` is the result's."""
    form = "!{0}" if name == "invert" and dtype.kind == "b" else EXPRESSIONS[name]
    return form.format(*inputs, f="f" if dtype == np.float32 else "")
