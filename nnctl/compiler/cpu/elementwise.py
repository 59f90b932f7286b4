"""The element-wise operations on vectors. Functions such as exp are polynomials, since the C library's are scalar."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnctl.compiler.cpu.builder import BOOL, Value
from nnctl.compiler.graph import DType

LN2_HIGH = 0.693359375  # so few bits that its multiples are exact
LN2_LOW = -2.1219444005469057e-4


def cast(x: Value, dtype: DType) -> Value:
    source = x.dtype
    if source == dtype:
        return x
    if dtype == BOOL:
        return x.differs(0)  # type: ignore[no-any-return]
    widens = source == BOOL or dtype.itemsize > source.itemsize
    if source.kind == dtype.kind == "f":
        instruction = "fpext" if widens else "fptrunc"
    elif source.kind == "f":
        instruction = "fptosi" if dtype.kind == "i" else "fptoui"
    elif dtype.kind == "f":
        instruction = "sitofp" if source.kind == "i" else "uitofp"
    elif widens:
        instruction = "sext" if source.kind == "i" else "zext"
    else:
        instruction = "trunc" if dtype.itemsize < source.itemsize else "bitcast"
    return x.convert(instruction, dtype)


def _extreme(beats: Callable[[Value, Value], Any], a: Value, b: Value) -> Any:
    """NaN wins on either side, as in NumPy."""
    takes_b = beats(b, a)
    if b.dtype.kind == "f" and not b.name.startswith("splat"):
        takes_b |= b.differs(b)
    return takes_b.select(b, a)


def maximum(a: Value, b: Value | float) -> Any:
    return _extreme(operator.gt, a, a.like(b))


def minimum(a: Value, b: Value | float) -> Any:
    return _extreme(operator.lt, a, a.like(b))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Any:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _bits(x: Value) -> Any:
    return x.convert("bitcast", f"i{x.dtype.itemsize}")


def _rounded(x: Value) -> tuple[Any, Any]:
    """The nearest whole number, as a float and as an integer. Adding 1.5 · 2^mantissa bits drops the fraction."""
    magic = x.like(1.5 * 2.0 ** np.finfo(x.dtype).nmant)
    shifted = x + magic
    return shifted - magic, _bits(shifted) - _bits(magic)


def _exp_parts(x: Value) -> tuple[Any, Any, Any]:
    """With x = n ln 2 + r: n, e^r − 1, and e^x."""
    info = np.finfo(x.dtype)
    x = minimum(maximum(x, -1.2 * math.log(info.max)), 1.01 * math.log(info.max))
    n, whole = _rounded(x * (1 / math.log(2)))
    r = x - n * LN2_HIGH - n * LN2_LOW
    terms = 7 if x.dtype == np.float32 else 13
    small = r * _polynomial(r, [1 / math.factorial(power) for power in range(1, terms + 1)])
    result = small + 1
    half = whole >> 1
    for exponent in (half, whole - half):  # in two steps, so that the result can overflow and underflow
        result *= ((exponent + (info.maxexp - 1)) << info.nmant).convert("bitcast", x.dtype)
    return n, small, result


def expm1(x: Value) -> Any:
    n, small, result = _exp_parts(x)
    return n.equals(0).select(small, result - 1)


def tanh(x: Value) -> Any:
    t = expm1(minimum(x, 20) * 2)
    return t / (t + 2)


def log(x: Value) -> Any:
    """With x = 2^n m and m near 1: n ln 2 + 2 artanh((m − 1) / (m + 1))."""
    mantissa_bits = np.finfo(x.dtype).nmant
    whole = (_bits(x) - _bits(x.like(math.sqrt(0.5)))) >> mantissa_bits
    m = (_bits(x) - (whole << mantissa_bits)).convert("bitcast", x.dtype)
    n = cast(cast(whole, np.dtype(np.int32)), x.dtype)
    s = (m - 1) / (m + 1)
    terms = 5 if x.dtype == np.float32 else 11
    result = s * _polynomial(s * s, [2 / (2 * power + 1) for power in range(terms)]) + n * LN2_LOW + n * LN2_HIGH
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Value) -> Any:
    """The second factor makes up for the rounding of 1 + x."""
    u = x + 1
    return (u.equals(1) | u.equals(math.inf)).select(x, log(u) * (x / (u - 1)))


def _sine(x: Value, name: str, half_turns: float) -> Any:
    """sin(x + half_turns · π). The angle is reduced in float64, which is exact enough for float32 alone."""
    if x.dtype != np.float32:
        return x.intrinsic(name)
    angle = cast(x, np.dtype(np.float64)) * (1 / math.pi) + half_turns
    n, whole = _rounded(angle)
    r = cast((angle - n) * math.pi, x.dtype)
    sine = r * _polynomial(r * r, [(-1) ** power / math.factorial(2 * power + 1) for power in range(7)])
    return whole.convert("trunc", BOOL).select(sine * -1, sine)


EMITTERS: dict[str, Callable[..., Value]] = {
    "add": lambda x, y: x | y if x.dtype == BOOL else x + y,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": lambda x: x * -1,
    "square": lambda x: x * x,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "power": lambda x, y: x.intrinsic("pow", y),
    "absolute": lambda x: x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).select(0 - x, x),
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, x)),
    "maximum": maximum,
    "minimum": minimum,
    "exp": lambda x: _exp_parts(x)[2],
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "tanh": tanh,
    "sin": lambda x: _sine(x, "sin", 0),
    "cos": lambda x: _sine(x, "cos", 0.5),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": lambda x: x ^ -1,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "where": Value.select,
}
