"""NumPy's elementwise functions and conversions, on single numbers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from causal_rl.engine.tracing import compensated
from causal_rl.engine.tracing.expressions import Node, Untraceable
from causal_rl.engine.tracing.operators import LIBM
from causal_rl.engine.tracing.symbols import BINARY, COMPARISONS, Path, Symbol, apply, as_symbol


def libm(name: str) -> Callable[..., Node]:
    return lambda path, *operands: path.libm(name, *operands)


def _on_floats(rule: Callable[..., Node]) -> Callable[..., Node]:
    return lambda path, *operands: rule(path, *(path.graph.cast(operand, float) for operand in operands))


def _extreme(op: str) -> Callable[..., Node]:
    def rule(path: Path, a: Node, b: Node) -> Node:
        path.require(path.compare("eq", b, b))  # NumPy's version passes on a NaN from either side.
        path.unsigned_zeros = True  # Its choice between 0.0 and -0.0 depends on the processor.
        return path.extreme(op, a, b)

    return rule


def _logical(op: str) -> Callable[..., Node]:
    return lambda path, *operands: path.graph(op, *(path.graph.cast(operand, bool) for operand in operands))


def _sign(path: Path, x: Node) -> Node:
    zero = path.graph.constant(0)
    path.require(path.compare("eq", x, x))
    return path.sub(path.compare("gt", x, zero), path.compare("lt", x, zero))


_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_TRANSCENDENTAL: dict[Any, Callable[..., Node]] = {
    **{getattr(np, name): libm(name) for name in LIBM if hasattr(np, name)},
    np.hypot: _on_floats(compensated.hypot),
}
UFUNCS: dict[Any, Callable[..., Node]] = {
    **_TRANSCENDENTAL,
    **{_ARITHMETIC[op]: rule for op, rule in (BINARY | COMPARISONS).items()},
    **{getattr(np, f"logical_{op}"): _logical(op) for op in ("and", "or", "xor", "not")},
    **{getattr(np, how): functools.partial(Path.rounded, how=how) for how in ("floor", "ceil", "rint")},
    **dict.fromkeys([np.absolute, np.fabs], lambda path, x: path.graph("abs", path.numeric(x))),
    **dict.fromkeys([np.radians, np.deg2rad], _on_floats(lambda path, x: path.graph("mul", x, math.pi / 180))),
    **dict.fromkeys([np.degrees, np.rad2deg], _on_floats(lambda path, x: path.graph("mul", x, 180 / math.pi))),
    np.negative: lambda path, x: path.graph("neg", path.numeric(x)),
    np.invert: Path.invert,
    np.square: lambda path, x: path.mul(x, x),
    np.minimum: _extreme("min"),
    np.maximum: _extreme("max"),
    np.sqrt: Path.sqrt,
    np.sign: _sign,
    np.copysign: _on_floats(Path.copysign),
    np.isfinite: Path.finite,
    np.isinf: _on_floats(lambda path, x: path.graph("eq", path.graph("abs", x), math.inf)),
    np.isnan: lambda path, x: path.compare("ne", x, x),
}
_DOUBLE_ONLY = {*_TRANSCENDENTAL, np.radians, np.deg2rad, np.degrees, np.rad2deg}


def scalar_ufunc(ufunc: np.ufunc, *numbers: Any) -> Symbol:
    if ufunc not in UFUNCS:
        raise Untraceable(f"it calls {ufunc.__name__}")
    result = apply(ufunc, UFUNCS[ufunc], *numbers)
    if result.type is np.float32 and ufunc in _DOUBLE_ONLY:
        raise Untraceable(f"it calls {ufunc.__name__} in float32")
    return result


def convert(kind: type, value: Any) -> Symbol:
    """``kind(value)``, for one of Python's or NumPy's types of number."""
    path, symbol, group = Path.current.get(), as_symbol(value), np.dtype(kind).kind
    if group not in "biuf":
        raise Untraceable(f"it converts an input to {kind.__name__}")
    node = (
        path.truncate(symbol.node) if group in "iu" else path.graph.cast(symbol.node, bool if group == "b" else float)
    )
    return apply(kind, lambda path, x: x, Symbol(node, node.kind))


def where(condition: Any, yes: Any, no: Any) -> Symbol:
    g = Path.current.get().graph
    chosen = g.cast(as_symbol(condition).node, bool)
    return apply(_first, lambda _, a, b: g("select", chosen, *g.common(a, b)), yes, no)


def _first(a: Any, b: Any) -> np.ndarray:
    return np.where(True, a, b)
