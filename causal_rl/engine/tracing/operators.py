"""The machine operations, each as a line of a Numba kernel and as a NumPy function. The two agree bit for bit."""

import contextlib
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Bounds = tuple[int, int]


@dataclass(frozen=True)
class Operator:
    """``kind`` is that of the result: bool, int or float, or None for that of the last operand.

    ``bounds`` gives the range of an integer result from the operands'. A ``scalar`` operation has no vector
    instruction, and gets a loop to itself so that the rest of the step keeps theirs.
    """

    source: str
    numpy: Callable[..., Any]
    kind: type | None = None
    bounds: Callable[..., Bounds] | None = None
    scalar: bool = False


def _corners(function: Callable[[int, int], int]) -> Callable[[Bounds, Bounds], Bounds]:
    def bounds(first: Bounds, second: Bounds) -> Bounds:
        corners = [function(a, b) for a in first for b in second]
        return min(corners), max(corners)

    return bounds


def _bitwise(first: Bounds, second: Bounds) -> Bounds:
    span = 1 << max(abs(end) for end in (*first, *second)).bit_length()
    return (0 if min(first[0], second[0]) >= 0 else -span), span - 1


def _masked(first: Bounds, second: Bounds) -> Bounds:
    masks = [high for low, high in (first, second) if low >= 0]
    return (0, min(masks)) if masks else _bitwise(first, second)


def _from_libm(name: str, arity: int = 1) -> Operator:
    function = getattr(math, name)

    def quietly(*values: float) -> float:
        try:
            return function(*values)
        except (ValueError, OverflowError):
            return math.nan

    # NumPy's own versions differ from the C library's in the last bit, and both Python and Numba call the latter.
    mapped = np.frompyfunc(quietly, arity, 1)
    source = f"math.{name}({', '.join(f'{{{index}}}' for index in range(arity))})"

    def on_columns(*columns: Any) -> np.ndarray:
        if arity == 1 and np.size(bits := np.asarray(columns[0]).view(np.int64)) > 64 and np.all(bits == bits[0]):
            return np.full(len(bits), quietly(columns[0][0]))
        if arity == 1 and np.ndim(columns[0]) == 1:
            with contextlib.suppress(ValueError, OverflowError):  # Several times quicker, where nothing fails.
                return np.fromiter(map(function, columns[0].tolist()), float, len(columns[0]))
        return np.asarray(mapped(*columns), dtype=float)

    return Operator(source, on_columns, float, scalar=True)


LIBM = {
    **dict.fromkeys(
        ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"], 1
    ),
    **dict.fromkeys(["exp", "expm1", "log", "log1p", "log2", "log10", "erf", "erfc"], 1),
    **dict.fromkeys(["pow", "atan2"], 2),
}

OPERATORS = {
    "add": Operator("{0} + {1}", np.add, None, _corners(operator.add)),
    "sub": Operator("{0} - {1}", np.subtract, None, _corners(operator.sub)),
    "mul": Operator("{0} * {1}", np.multiply, None, _corners(operator.mul)),
    "div": Operator("{0} / {1}", np.true_divide, float),
    "neg": Operator("-{0}", np.negative, None, lambda x: (-x[1], -x[0])),
    "abs": Operator("abs({0})", np.abs, None, lambda x: (max(0, x[0], -x[1]), max(-x[0], x[1]))),
    "min": Operator("select({1} < {0}, {1}, {0})", np.minimum, int, _corners(min)),
    "max": Operator("select({1} > {0}, {1}, {0})", np.maximum, int, _corners(max)),
    "lt": Operator("{0} < {1}", np.less, bool),
    "le": Operator("{0} <= {1}", np.less_equal, bool),
    "eq": Operator("{0} == {1}", np.equal, bool),
    "not": Operator("not {0}", np.logical_not, bool),
    "and": Operator("{0} & {1}", np.bitwise_and, None, _masked),
    "or": Operator("{0} | {1}", np.bitwise_or, None, _bitwise),
    "xor": Operator("{0} ^ {1}", np.bitwise_xor, None, _bitwise),
    "lshift": Operator("{0} << {1}", np.left_shift, int, _corners(operator.lshift)),
    "rshift": Operator("{0} >> {1}", np.right_shift, int, _corners(operator.rshift)),
    "select": Operator("select({0}, {1}, {2})", np.where, None, lambda _, a, b: (min(a[0], b[0]), max(a[1], b[1]))),
    "float": Operator("float64({0})", lambda x: np.asarray(x, dtype=np.float64), float),
    "int": Operator("int64({0})", lambda x: np.asarray(x, dtype=np.int64), int, lambda x: x),
    "single": Operator("float64(float32({0}))", lambda x: np.asarray(x, dtype=np.float32).astype(np.float64), float),
    "bits": Operator("to_bits({0})", lambda x: np.asarray(x).view(np.int64), int),
    "from_bits": Operator("from_bits({0})", lambda x: np.asarray(x).view(np.float64), float),
    "floor": Operator("floor({0})", np.floor, float),
    "rint": Operator("rint({0})", np.rint, float),
    "sqrt": Operator("sqrt({0})", np.sqrt, float),
    "copysign": Operator("math.copysign({0}, {1})", np.copysign, float),
    "mod": Operator("{0} % {1}", np.mod, float, scalar=True),
    "floordiv": Operator("{0} // {1}", np.floor_divide, float, scalar=True),
    "take": Operator("{0}[uint64({1})]", lambda table, index: table.take(index)),
    **{name: _from_libm(name, arity) for name, arity in LIBM.items()},
}
