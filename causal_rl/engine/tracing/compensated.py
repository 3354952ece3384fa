"""The functions that CPython computes with more than a float's precision: `round` to digits, `hypot` and `sum`."""

import functools
import math
import operator
import sys
from collections.abc import Iterable
from typing import Any

from causal_rl.engine.tracing.expressions import Node
from causal_rl.engine.tracing.symbols import Path, Symbol, as_symbol, is_number


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """a + b rounded, and what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _two_product(a: Any, b: Any) -> tuple[Any, Any]:
    """a · b rounded, and what the rounding lost. Halves of 26 bits multiply exactly."""
    a_high, b_high = (x * 134217729.0 - (x * 134217729.0 - x) for x in (a, b))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def round_to_digits(path: Path, x: Node, digits: int) -> Node:
    """The float nearest to the decimal nearest to ``x``. Scaling can make a false tie, which its lost part breaks."""
    g, scale = path.graph, float(10**digits)
    scaled, lost = (part.node for part in _two_product(Symbol(x, float), scale))
    path.require(g("lt", g("abs", scaled), 2.0**51))
    nearest = g("rint", scaled)
    false_tie = g("and", g("eq", g("abs", g("sub", scaled, nearest)), 0.5), g.cast(lost, bool))
    whole = g("select", false_tie, g("add", scaled, g("copysign", 0.5, lost)), nearest)
    return g("copysign", g("div", whole, scale), x)


def hypot(path: Path, *sides: Node) -> Node:
    """The root of the rounded sum of squares, and one Newton step on the unrounded sum."""
    g = path.graph
    total: Any = as_symbol(0.0)
    lost, origin = 0.0, g.constant(True)
    for side in sides:
        square, low = _two_product(Symbol(side, float), Symbol(side, float))
        total, carry = _two_sum(total, square)
        lost, origin = lost + (low + carry), g("and", origin, g("eq", side, 0.0))
    path.require(g("or", origin, ((total > 1e-250) & (total < 1e250)).node))
    root: Any = Symbol(g("sqrt", total.node), float)
    square, low = _two_product(root, root)
    step = g("div", (total - square - low + lost).node, (root + root).node)
    return g("select", origin, 0.0, g("add", root.node, step))


def builtin_sum(values: Iterable[Any], /, start: Any = 0) -> Any:
    """From Python 3.12, `sum` carries the rounding errors of a run of Python floats, and adds them at its end."""
    items = [start, *values]
    if sys.version_info < (3, 12) or not all(map(is_number, items)) or Symbol not in map(type, items):
        return functools.reduce(operator.add, items)
    total, lost, carrying = start, None, type(start) in (int, float, Symbol)
    for item in items[1:]:
        before, kind = as_symbol(total).type, as_symbol(item).type
        if kind not in (bool, int, float):
            total, lost, carrying = _settled(total, lost), None, False
        if carrying and before is float and (kind is float or sys.version_info >= (3, 14)):
            varying: list[Any] = [as_symbol(part) for part in (total, item) if as_symbol(part).others]
            total, error = _two_sum(total, item)
            for part in varying:  # Python would carry no error where this is an int.
                Path.current.get().require(as_symbol((error == 0) | (part % 1 != 0)).node)
            lost = error if lost is None else lost + error
        else:
            total = total + item
    return _settled(total, lost)


def _settled(total: Any, lost: Any) -> Any:
    if lost is None:
        return total
    path = Path.current.get()
    path.require(as_symbol(abs(lost) < math.inf).node)
    path.unsigned_zeros = True
    return total + lost
