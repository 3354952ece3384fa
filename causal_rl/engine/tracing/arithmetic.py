"""Python's arithmetic in machine operations, with a flag raised wherever the two would part.

Integers stay within 2^53, so that they never overflow and are exact as floats. An input for which Python would raise,
or would need a larger integer, is flagged, and goes on with a harmless value.
"""

import math

from causal_rl.engine.tracing import elementary
from causal_rl.engine.tracing.expressions import ANY_INTEGER, Graph, Node, Untraceable
from causal_rl.engine.tracing.operators import Bounds
from causal_rl.scm.domains import LARGEST_INTEGER, Domain


class Arithmetic:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.fault = graph.constant(False)
        self.unsigned_zeros = False  # Whether a zero may have another sign than it would have in Python.

    def require(self, condition: Node) -> Node:
        self.fault = self.graph("or", self.fault, self.graph("not", condition))
        return condition

    def within(self, x: Node, bounds: Bounds = ANY_INTEGER) -> Node:
        g = self.graph
        clamped = g("min", g("max", x, bounds[0]), bounds[1])
        self.require(g("eq", clamped, x))
        return clamped

    def in_domain(self, x: Node, domain: Domain | None) -> Node:
        """What `Variable.check` does to a value."""
        g, x = self.graph, self.numeric(x)
        if domain is None:
            if x.kind is float:
                self.require(g("eq", x, x))
            return x
        if not domain.integer:
            real, (low, high) = g.cast(x, float), domain.limits
            if x.kind is float or not low <= x.bounds[0] <= x.bounds[1] <= high:
                self.require(
                    g("le", g("abs", real), high) if low == -high else g("and", g("le", low, real), g("le", real, high))
                )
            return real
        if x.kind is float:
            self.require(g("eq", g("floor", x), x))
        return self.within(self.truncate(x), (int(domain.low), int(domain.high)))

    def numeric(self, x: Node) -> Node:
        return self.graph.cast(x, int) if x.kind is bool else x

    def operands(self, *nodes: Node) -> list[Node]:
        return self.graph.common(*map(self.numeric, nodes))

    def finite(self, x: Node) -> Node:
        return self.graph("lt", self.graph("abs", self.graph.cast(x, float)), math.inf)

    def add(self, a: Node, b: Node, op: str = "add") -> Node:
        total = self.graph(op, *self.operands(a, b))
        return self.within(total) if total.kind is int else total

    def sub(self, a: Node, b: Node) -> Node:
        return self.add(a, b, "sub")

    def mul(self, a: Node, b: Node) -> Node:
        g, (a, b) = self.graph, self.operands(a, b)
        if a.kind is int and _reach(a) * _reach(b) > LARGEST_INTEGER:
            return self.truncate(g("mul", g("float", a), g("float", b)))
        return g("mul", a, b)

    def truediv(self, a: Node, b: Node) -> Node:
        g = self.graph
        self.require(g.cast(b, bool))
        return g("div", g.cast(a, float), g.cast(b, float))

    def floordiv(self, a: Node, b: Node) -> Node:
        g, (a, b) = self.graph, self.operands(a, b)
        b = g("select", self.require(g.cast(b, bool)), b, b.kind(1))
        if a.kind is float:
            return g("floordiv", a, b)
        if b.constant and b.value > 0 and b.value.bit_count() == 1:
            return g("rshift", a, b.value.bit_length() - 1)
        corners = [x // y for x in a.bounds for y in b.bounds] if b.bounds[0] > 0 else [-_reach(a), _reach(a)]
        # Processors divide floats in vectors but not integers, and below 2^53 the floor of the quotient is exact.
        return g("int", g("floor", g("div", g("float", a), g("float", b))), bounds=(min(corners), max(corners)))

    def mod(self, a: Node, b: Node) -> Node:
        g, (a, b) = self.graph, self.operands(a, b)
        b = g("select", self.require(g.cast(b, bool)), b, b.kind(1))
        if a.kind is float:
            return g("sub", a, g("floor", a)) if b.constant and b.value == 1 else g("mod", a, b)
        if a.bounds[0] >= 0 and a.bounds[1] < b.bounds[0]:
            return a
        if b.constant and b.value > 0 and b.value.bit_count() == 1:
            return g("and", a, b.value - 1)
        bounds = min(0, b.bounds[0] + 1), max(0, b.bounds[1] - 1)
        return g("sub", a, g("mul", self.floordiv(a, b), b), bounds=bounds)

    def pow(self, a: Node, b: Node) -> Node:
        g, whole = self.graph, float not in (a.kind, b.kind)
        if b.constant and b.value == 2:
            square = self.mul(*[self.operands(a, b)[0]] * 2)
            if not whole:
                self.require(self.finite(square))
            return square
        if whole and b.constant and 0 <= b.value <= 64:
            product = g.constant(1)
            for _ in range(b.value):
                product = self.mul(product, a)
            return product
        power = self.libm("pow", a, b)
        # A negative exponent gives a float. Where the sign varies, a float serves for both as long as it is exact.
        if whole and self.numeric(b).bounds[0] >= 0:
            return self.truncate(g("rint", power))
        if whole:
            self.require(g("lt", g("abs", power), float(LARGEST_INTEGER)))
        return power

    def libm(self, name: str, *operands: Node) -> Node:
        g = self.graph
        reals = [g.cast(operand, float) for operand in operands]
        if name == "atan2" and self.unsigned_zeros:
            self.require(g("or", g.cast(reals[0], bool), g("lt", 0.0, reals[1])))
        if g.fast and name in elementary.FUNCTIONS and reals[0].diffuse:
            result, valid = elementary.FUNCTIONS[name](g, *reals)
            self.require(valid)
            return result
        result = g(name, *reals)
        self.require(self.finite(result))
        return result

    def copysign(self, a: Node, b: Node) -> Node:
        g = self.graph
        self.require(g("lt", 0.0, g("abs", b)) if self.unsigned_zeros else g("eq", b, b))
        return g("copysign", a, b)

    def invert(self, x: Node) -> Node:
        return self.graph("not", x) if x.kind is bool else self.sub(self.graph.constant(-1), x)

    def sqrt(self, x: Node) -> Node:
        self.require(self.compare("le", self.graph.constant(0), x))
        return self.graph("sqrt", self.graph.cast(x, float))

    def truncate(self, x: Node) -> Node:
        g = self.graph
        if x.kind is not float:
            return self.numeric(x)
        fits = self.require(g("lt", g("abs", x), float(LARGEST_INTEGER)))
        return g("int", g("select", fits, x, 0.0), bounds=ANY_INTEGER)

    def rounded(self, x: Node, how: str) -> Node:
        """The floor, the ceiling or the nearest even integer, still of ``x``'s kind."""
        g = self.graph
        if x.kind is not float:
            return self.numeric(x)
        return g("neg", g("floor", g("neg", x))) if how == "ceil" else g(how, x)

    def compare(self, op: str, a: Node, b: Node) -> Node:
        g, (a, b) = self.graph, self.operands(a, b)
        if op == "ne":
            return g("not", g("eq", a, b))
        return g(op, a, b) if op in ("lt", "le", "eq") else g({"gt": "lt", "ge": "le"}[op], b, a)

    def extreme(self, op: str, a: Node, b: Node) -> Node:
        """Python's min or max: the first, unless the second is strictly beyond it."""
        g, (a, b) = self.graph, self.graph.common(a, b)
        if a.kind is float:
            return g("select", g("lt", b, a) if op == "min" else g("lt", a, b), b, a)
        return g(op if a.kind is int else {"min": "and", "max": "or"}[op], a, b)

    def bitwise(self, op: str, a: Node, b: Node) -> Node:
        result = self.graph(op, *self.graph.common(a, b))
        return self.within(result) if result.kind is int else result

    def shift(self, op: str, a: Node, b: Node) -> Node:
        g, (a, b) = self.graph, self.operands(a, b)
        b = self.within(b, (0, 53))
        return g(op, a, b) if op == "rshift" else self.mul(a, g(op, 1, b))

    def integer_constant(self, value: int) -> Node:
        if abs(value) > LARGEST_INTEGER:
            raise Untraceable("it uses an integer beyond 2^53")
        return self.graph.constant(value)


def _reach(x: Node) -> int:
    return max(map(abs, x.bounds))
