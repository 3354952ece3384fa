"""A graph of machine operations, simplified as it is built.

Every integer node carries bounds that hold in every lane, faulted or not. They remove most checks, and they mean
that no lookup or conversion is ever undefined.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from causal_rl.engine.tracing.operators import OPERATORS, Bounds
from causal_rl.scm.domains import LARGEST_INTEGER

ANY_INTEGER = (-LARGEST_INTEGER, LARGEST_INTEGER)
MOST_NODES = 200_000
_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64}


class Untraceable(BaseException):
    """A function does something that has no compiled equal. No ``except Exception`` in the function can catch this."""


@dataclass(eq=False, slots=True)
class Node:
    """``op`` is an operator, or a leaf: a ``constant``, a ``setting`` or ``table`` given at run time, or an ``input``.

    A ``diffuse`` node is a real number that continuous noise spreads out, so that no single value of it matters.
    """

    number: int
    op: str
    args: tuple["Node", ...]
    kind: type
    bounds: Bounds
    value: Any
    diffuse: bool

    @property
    def constant(self) -> bool:
        return self.op == "constant"


@dataclass
class Graph:
    """With ``fast``, sines and logarithms of diffuse values are polynomials, which vectorise."""

    fast: bool = False
    nodes: dict[Hashable, Node] = field(default_factory=dict)

    def leaf(self, op: str, kind: type, value: Any, bounds: Bounds = ANY_INTEGER, diffuse: bool = False) -> Node:
        key = (op, id(value)) if op == "table" else (op, len(self.nodes))
        return self._intern(key, op, (), kind, bounds, value, diffuse and kind is float)

    def constant(self, value: bool | int | float) -> Node:
        if type(value) is int and abs(value) >= 2**63:
            raise Untraceable("it uses an integer beyond 64 bits")
        bounds = ANY_INTEGER if type(value) is float else (int(value), int(value))
        return self._intern(repr(value), "constant", (), type(value), bounds, value, False)

    def __call__(self, op: str, *operands: Any, bounds: Bounds | None = None) -> Node:
        """The node for ``op`` on these nodes or numbers. ``bounds`` promises a range that cannot be inferred."""
        args = tuple(item if isinstance(item, Node) else self.constant(item) for item in operands)
        if op in OPERATORS and (simpler := self._simplified(op, args)) is not None:
            return simpler
        operator = OPERATORS[op]
        kind = operator.kind or args[0 if op == "take" else -1].kind
        if kind is not int:
            bounds = (0, 1) if kind is bool else ANY_INTEGER
        elif bounds is None:
            bounds = operator.bounds(*(arg.bounds for arg in args)) if operator.bounds else (-(2**63), 2**63)
        if kind is int and bounds[0] == bounds[1]:
            return self.constant(bounds[0])
        return self.custom(op, args, kind, bounds)

    def custom(self, op: str, args: tuple[Node, ...], kind: type, bounds: Bounds, value: Hashable = None) -> Node:
        diffuse = kind is float and any(arg.diffuse for arg in args)
        return self._intern((op, args, bounds, value), op, args, kind, bounds, value, diffuse)

    def cast(self, node: Node, kind: type) -> Node:
        """Widen a bool to an int, or either to a float. Narrow anything to a bool by its truth."""
        if node.kind is kind:
            return node
        if kind is bool:
            return self("not", self("eq", node, node.kind(0)))
        return self(kind.__name__, node)

    def common(self, *nodes: Node) -> list[Node]:
        kind = next(kind for kind in (float, int, bool) if any(node.kind is kind for node in nodes))
        return [self.cast(node, kind) for node in nodes]

    def _intern(self, key: Hashable, *fields: Any) -> Node:
        if key not in self.nodes:
            if len(self.nodes) > MOST_NODES:
                raise Untraceable("it does too much arithmetic to unroll")
            self.nodes[key] = Node(len(self.nodes), *fields)
        return self.nodes[key]

    def _simplified(self, op: str, args: tuple[Node, ...]) -> Node | None:
        if all(arg.constant for arg in args):
            with np.errstate(all="ignore"):
                folded = OPERATORS[op].numpy(*(_SCALARS[arg.kind](arg.value) for arg in args))
            return self.constant(np.asarray(folded).item())
        if op == "select":
            return self._simplified_choice(*args)
        if op == "not":
            return args[0].args[0] if args[0].op == "not" else None
        if op in ("and", "or") and args[0].kind is bool:
            for one, other in (args, args[::-1]):
                if one.constant or one is other:
                    return other if one is other or one.value == (op == "and") else one
        if len(args) == 2 and args[0].kind is int and (decided := self._simplified_integers(op, *args)) is not None:
            return decided
        if op == "div" and args[1].constant and math.frexp(args[1].value)[0] == 0.5 and 1e-99 < args[1].value < 1e99:
            return self("mul", args[0], 1.0 / args[1].value)
        return self._folded_through_choice(op, args)

    def _simplified_choice(self, condition: Node, yes: Node, no: Node) -> Node | None:
        if condition.constant or yes is no:
            return yes if yes is no or condition.value else no
        if condition.op == "not":
            return self("select", condition.args[0], no, yes)
        if yes.kind is bool:
            if yes.constant or yes is condition:
                return self("or", condition, no) if yes.value is not False else self("and", self("not", condition), no)
            if no.constant or no is condition:
                return self("or", self("not", condition), yes) if no.value else self("and", condition, yes)
        return None

    def _simplified_integers(self, op: str, a: Node, b: Node) -> Node | None:
        below, above = a.bounds[1] <= b.bounds[0], a.bounds[0] >= b.bounds[1]
        apart = a.bounds[1] < b.bounds[0] or a.bounds[0] > b.bounds[1]
        if op in ("min", "max") and (below or above):
            return a if below == (op == "min") else b
        if (op == "lt" and (apart or above)) or (op == "le" and (apart or below)):
            return self.constant(not above if op == "lt" else below)
        if op == "eq" and (apart or a is b):
            return self.constant(a is b)
        if op == "eq" and a.op == "int" and a.args[0].kind is bool and b.constant:
            return a.args[0] if b.value else self("not", a.args[0])
        if op in ("add", "sub", "mul") and b.constant and b.value == (op == "mul"):
            return a
        return b if op in ("add", "mul") and a.constant and a.value == (op == "mul") else None

    def _folded_through_choice(self, op: str, args: tuple[Node, ...]) -> Node | None:
        """f(c ? 2 : 3) is c ? f(2) : f(3), which does the arithmetic on a law's parameters once and for all."""
        varying = [arg for arg in args if not arg.constant]
        if op == "take" or any(_constant_leaves(arg) > 4 or arg.args[0] is not varying[0].args[0] for arg in varying):
            return None
        yes, no = (self(op, *(arg if arg.constant else arg.args[side] for arg in args)) for side in (1, 2))
        return self("select", varying[0].args[0], yes, no)


def _constant_leaves(node: Node, depth: int = 3) -> float:
    if node.op == "select" and depth:
        return _constant_leaves(node.args[1], depth - 1) + _constant_leaves(node.args[2], depth - 1)
    return 1 if node.constant else math.inf


def loose_bounds(*values: float) -> Bounds:
    """A range that holds these values and most others like them, so that a kernel outlasts a change in them."""
    return (-(2**31), 2**31) if max(map(abs, values)) <= 2**31 else ANY_INTEGER


def ancestry(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they are computed from, operands first."""
    found, pending = set(), list(roots)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending.extend(node.args)
    return sorted(found, key=lambda node: node.number)


class Formula:
    """Evaluates some nodes on NumPy columns, freeing each temporary after its last use."""

    def __init__(self, roots: list[Node]) -> None:
        nodes = ancestry(roots)
        self.roots = roots
        self.leaves = {
            node: node.value if node.op == "table" else _SCALARS[node.kind](node.value)
            for node in nodes
            if not node.args and node.op != "input"
        }
        last_use = {arg: node for node in nodes for arg in node.args if arg not in roots}
        self.steps = [
            (node, OPERATORS[node.op].numpy, [arg for arg in set(node.args) if last_use.get(arg) is node])
            for node in nodes
            if node.args
        ]

    def __call__(self, inputs: Mapping[Node, np.ndarray]) -> list[Any]:
        values = {**self.leaves, **inputs}
        with np.errstate(all="ignore"):
            for node, function, spent in self.steps:
                values[node] = function(*[values[arg] for arg in node.args])
                for arg in spent:
                    del values[arg]
        return [values[root] for root in self.roots]
