"""Sine, cosine, exponential and logarithm as polynomials, within two units in the last place of the C library's.

The C library takes one number at a time, and these vectorise. Each returns its value, and where that is valid.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from causal_rl.engine.tracing.expressions import Graph, Node

_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")
_LOG_TWO = Fraction("0.69314718055994530941723212145817656807550013436025")
_ROUNDER = 1.5 * 2.0**52  # Adding this rounds to an integer, and leaves it in the low bits.


@functools.cache
def _pieces(constant: Fraction, count: int) -> tuple[float, ...]:
    """Floats that sum to ``constant``. All but the last are short, so that their small multiples are exact."""
    if count == 1:
        return (float(constant),)
    mantissa, exponent = math.frexp(constant)
    piece = math.ldexp(round(mantissa * 2**32), exponent - 32)
    return piece, *_pieces(constant - Fraction(piece), count - 1)


def _reduced(g: Graph, x: Node, period: Fraction, pieces: int) -> tuple[Node, Node]:
    """x = k · period + r. Returns bits that end in k's, and r."""
    shifted = g("add", g("mul", x, float(1 / period)), _ROUNDER)
    k = g("sub", shifted, _ROUNDER)
    for piece in _pieces(period, pieces):
        x = g("sub", x, g("mul", k, piece))
    return g("bits", shifted), x


def _series(g: Graph, coefficients: Sequence[float], x: Node) -> Node:
    """Σ cᵢ xⁱ, by pairs, which halves the chain of operations that wait on one another."""
    terms: list[Node] = [g.constant(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [g("add", low, g("mul", high, x)) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], g("mul", x, x)
    return terms[0]


def _wave(g: Graph, x: Node, quarter_turns: int) -> tuple[Node, Node]:
    turns, r = _reduced(g, x, _HALF_PI, 3)
    turns, square = g("add", g("and", turns, 3), quarter_turns), g("mul", r, r)
    odd = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)]
    even = [(-1) ** n / math.factorial(2 * n) for n in range(1, 9)]
    sine = g("add", r, g("mul", g("mul", r, square), _series(g, odd, square)))
    cosine = g("add", 1.0, g("mul", square, _series(g, even, square)))
    value = g("select", g("eq", g("and", turns, 1), 0), sine, cosine)
    return g("select", g("eq", g("and", turns, 2), 0), value, g("neg", value)), g("lt", g("abs", x), 1e6)


def _exp(g: Graph, x: Node) -> tuple[Node, Node]:
    valid = g("lt", g("abs", x), 700.0)
    k, r = _reduced(g, x, _LOG_TWO, 2)
    tail = _series(g, [1 / math.factorial(n) for n in range(2, 14)], r)
    scale = g("from_bits", g("lshift", g("and", g("add", g("and", k, 2047), 1023), 2047), 52))
    return g("mul", g("add", 1.0, g("add", r, g("mul", g("mul", r, r), tail))), scale), valid


def _log(g: Graph, x: Node) -> tuple[Node, Node]:
    """x = 2^k (1 + f) with 1 + f near 1, and log(1 + f) = 2 atanh(s) for s = f / (2 + f)."""
    valid = g("and", g("le", 1e-300, x), g("lt", x, math.inf))
    bits = g("bits", g("select", valid, x, 1.0))
    exponent = g("rshift", g("sub", bits, g("bits", math.sqrt(0.5))), 52)
    f = g("sub", g("from_bits", g("sub", bits, g("lshift", exponent, 52))), 1.0)
    s = g("div", f, g("add", f, 2.0))
    square, k = g("mul", s, s), g("float", exponent)
    tail = g("mul", square, _series(g, [2 / (2 * n + 1) for n in range(1, 11)], square))
    coarse, fine = _pieces(_LOG_TWO, 2)
    small = g("sub", f, g("sub", g("mul", s, g("sub", f, tail)), g("mul", k, fine)))
    return g("add", g("mul", k, coarse), small), valid


FUNCTIONS: dict[str, Callable[..., tuple[Node, Node]]] = {
    "sin": functools.partial(_wave, quarter_turns=0),
    "cos": functools.partial(_wave, quarter_turns=1),
    "exp": _exp,
    "log": _log,
}
