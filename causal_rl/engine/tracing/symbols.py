"""Stand-ins for numbers, which record what a function does with them."""

import contextvars
import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from causal_rl.engine.tracing.arithmetic import Arithmetic
from causal_rl.engine.tracing.expressions import Graph, Node, Untraceable
from causal_rl.scm.domains import LARGEST_INTEGER

MOST_PATHS = 400
WIDE = frozenset({int, float, np.int64, np.float64})


class Path(Arithmetic):
    """One run of a function. It follows ``script`` at the first branches, and then takes each true side."""

    current: contextvars.ContextVar["Path"] = contextvars.ContextVar("path")

    def __init__(self, graph: Graph, script: list[bool], specific: bool) -> None:
        super().__init__(graph)
        self.script, self.specific = script, specific
        self.taken: dict[Node, bool] = {}
        self.pinned: dict[Node, int] = {}

    def decide(self, condition: Node) -> bool:
        if condition.constant:
            return condition.value
        if condition.op == "not":
            return not self.decide(condition.args[0])
        if condition not in self.taken:
            if len(self.taken) > MOST_PATHS:
                raise Untraceable("it has a loop whose length depends on its inputs")
            self.taken[condition] = self.script[len(self.taken)] if len(self.taken) < len(self.script) else True
        return self.taken[condition]

    def pin(self, node: Node) -> int:
        """An integer's actual value, for when Python needs one: a branch for each that it can have."""
        low, high = node.bounds
        if node.kind is float or high - low >= MOST_PATHS:
            raise Untraceable("it uses an input as a key, a length or a plain number, and that input has many values")
        if node not in self.pinned:
            self.pinned[node] = next((k for k in range(low, high) if self.decide(self.graph("eq", node, k))), high)
        return self.pinned[node]


class Symbol:
    """A number whose value is not known. ``type`` is the Python or NumPy type that it would have.

    Some inputs may give it one of the ``others``, which ``type`` holds exactly: ``max(x, 0)`` is a float or an int.
    """

    __slots__ = ("node", "others", "type")
    __array_priority__ = 1000

    def __init__(self, node: Node, type: type, others: frozenset[type] = frozenset()) -> None:
        self.node, self.type, self.others = node, type, others

    @property
    def types(self) -> frozenset[Any]:
        return self.others | {self.type}

    def __bool__(self) -> bool:
        path = Path.current.get()
        return path.decide(path.graph.cast(self.node, bool))

    def __index__(self) -> int:
        if np.bool_ in self.types:
            raise Untraceable("it uses a NumPy bool as an integer")
        return self._pinned()

    def __hash__(self) -> int:
        return hash(self._pinned())

    def _pinned(self) -> int:
        path = Path.current.get()
        return path.pin(path.numeric(self.node))

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise Untraceable("it passes an input to code that needs a plain number")

    def _text(self, *arguments: Any) -> NoReturn:
        raise ValueError("text is made of an input")  # Most often for an error message, so only this path is lost.

    __float__ = __complex__ = __reduce_ex__ = _refuse
    __repr__ = __str__ = __format__ = _text

    def __pos__(self) -> Any:
        return apply(operator.pos, Arithmetic.numeric, self)

    def __neg__(self) -> Any:
        return apply(operator.neg, lambda path, x: path.graph("neg", path.numeric(x)), self)

    def __abs__(self) -> Any:
        return apply(abs, lambda path, x: path.graph("abs", path.numeric(x)), self)

    def __invert__(self) -> Any:
        if bool in self.types:
            raise Untraceable("it applies ~ to a bool")
        return apply(operator.invert, Arithmetic.invert, self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __round__(self, digits: int | None = None) -> Any:
        from causal_rl.engine.tracing.compensated import round_to_digits

        if np.bool_ in self.types:
            raise Untraceable("it rounds a NumPy bool")
        if digits is None:
            return self._integer("rint")
        path, digits = Path.current.get(), operator.index(digits)
        if digits >= 0 and self.node.kind is not float:
            return +self
        if 0 <= digits <= 22 and self.types <= {float, int}:
            return either(round_to_digits(path, self.node, digits), self.types)
        if 0 <= digits <= 22 and self.types <= {np.float64, np.int64}:  # NumPy only scales, rounds and scales back.
            g, scale = path.graph, float(10**digits)
            scaled = g("mul", self.node, scale)
            path.require(g("lt", g("abs", scaled), 2.0**51))
            return either(g("div", g("rint", scaled), scale), self.types)
        raise Untraceable(f"it rounds a {self.type.__name__} to {digits} digits")

    def __floor__(self) -> Any:
        return self._integer("floor")

    def __ceil__(self) -> Any:
        return self._integer("ceil")

    def __trunc__(self) -> Any:
        if not all(hasattr(kind, "__trunc__") for kind in self.types):
            raise Untraceable(f"it calls trunc on a {self.type.__name__}")
        return Symbol(Path.current.get().truncate(self.node), int)

    def _integer(self, how: str) -> "Symbol":
        path = Path.current.get()
        return Symbol(path.truncate(path.rounded(self.node, how)), int)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        from causal_rl.engine.tracing.arrays import call_ufunc

        if method != "__call__" or options:
            raise Untraceable(f"it calls numpy.{ufunc.__name__} with options")
        return call_ufunc(ufunc, *inputs)

    def __getattr__(self, name: str) -> Any:
        if name == "item" and issubclass(self.type, np.generic) and not self.others:
            return lambda: Symbol(self.node, self.node.kind)
        if name.startswith("__"):
            raise AttributeError(name)
        raise Untraceable(f"it uses .{name} of an input")


def is_number(value: Any) -> bool:
    return isinstance(value, Symbol | int | float | np.bool_ | np.integer | np.floating)


def as_symbol(value: Any) -> Symbol:
    if isinstance(value, Symbol):
        return value
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return as_symbol(value[()])
    if not is_number(value):
        raise Untraceable(f"it has {type(value).__name__} where a number is needed")
    path, plain = Path.current.get(), value.item() if isinstance(value, np.generic) else value
    kind = next(kind for kind in (bool, int, float) if isinstance(plain, kind))
    node = path.integer_constant(int(plain)) if kind is int else path.graph.constant(kind(plain))
    return Symbol(node, type(value) if isinstance(value, np.generic) else kind)


def either(node: Node, types: frozenset[Any]) -> Symbol:
    """A number that has one of ``types``. As a float it can stand for an integer only while that is exact."""
    widest = next(kind for kind in (np.float64, float, np.int64, int, np.bool_, *types) if kind in types)
    if node.kind is float and types & {int, np.int64}:
        Path.current.get().unsigned_zeros = True
    return Symbol(node, widest, types - {widest})


def apply(reference: Callable[..., Any], rule: Callable[..., Node], *operands: Any) -> Symbol:
    """Apply ``rule``, with the types that ``reference`` gives to real numbers of the operands' types.

    NumPy's scalars compute in their own width: float32 rounds, and small integers and bools wrap, which is a fault.
    """
    path, symbols = Path.current.get(), [as_symbol(operand) for operand in operands]
    g, nodes = path.graph, [symbol.node for symbol in symbols]
    working, result = _typing(reference, tuple(symbol.type for symbol in symbols))
    cases = [_typing(reference, types) for types in itertools.product(*(symbol.types for symbol in symbols))]
    workings, results = (frozenset(part) for part in zip(*cases, strict=True))
    if not all(len(part) == 1 or part <= WIDE or part <= {bool, np.bool_} for part in (workings, results)):
        raise Untraceable("it mixes a narrow NumPy number with one whose type varies")
    if issubclass(working, np.generic):
        nodes = [node if node.kind is bool else _narrowed(path, node, np.dtype(working)) for node in nodes]
        if working is np.float32 and rule is Arithmetic.floordiv:
            raise Untraceable("it applies // in float32")
        node = _narrowed(path, rule(path, *nodes), np.dtype(result))
    else:
        node = rule(path, *nodes)
    if rule is Arithmetic.pow and node.kind is float and results & {int, np.int64}:
        if np.int64 in results:  # NumPy refuses an integer to a negative power, and Python makes it a float.
            path.require(path.compare("le", g.constant(0), nodes[1]))
        results |= {float} if int in results else set()
    if node.kind is float and results & {int, np.int64}:
        path.require(g("lt", g("abs", node), float(LARGEST_INTEGER)))
    return either(node, results)


@functools.lru_cache(maxsize=4096)
def _typing(reference: Callable[..., Any], types: tuple[type, ...]) -> tuple[type, type]:
    """The type in which ``reference`` works on numbers of these types, and the type of its result."""
    samples = [kind(1) for kind in types]
    with np.errstate(all="ignore"):
        sample = reference(*samples)
    result = sample.dtype.type if isinstance(sample, np.ndarray) else type(sample)
    if any(issubclass(kind, np.generic) for kind in (*types, result)):
        return np.result_type(*samples).type, result
    return (float if float in types else int), result


def _narrowed(path: Path, node: Node, dtype: np.dtype) -> Node:
    g = path.graph
    if dtype.kind == "f":
        if dtype.itemsize not in (4, 8):
            raise Untraceable(f"it computes in {dtype}")
        return g("single", g.cast(node, float)) if dtype.itemsize == 4 else g.cast(node, float)
    if node.kind is float:
        raise Untraceable(f"it may compute a fraction in {dtype}")
    if dtype.kind == "b":
        return node if node.kind is bool else g.cast(path.within(node, (0, 1)), bool)
    limits = np.iinfo(dtype)
    return path.within(path.numeric(node), (max(limits.min, -LARGEST_INTEGER), min(limits.max, LARGEST_INTEGER)))


def _named(method: str, op: str) -> Callable[..., Node]:
    return lambda path, a, b: getattr(path, method)(op, a, b)


BINARY: dict[str, Callable[..., Node]] = {
    **{op: getattr(Arithmetic, op) for op in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")},
    **{op: _named("bitwise", op) for op in ("and", "or", "xor")},
    **{op: _named("shift", op) for op in ("lshift", "rshift")},
}
COMPARISONS = {op: _named("compare", op) for op in ("lt", "le", "gt", "ge", "eq", "ne")}


def _method(op: str, rule: Callable[..., Node], reflected: bool) -> Callable[[Symbol, Any], Any]:
    reference = getattr(operator, f"__{op}__")

    def method(self: Symbol, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            from causal_rl.engine.tracing.arrays import stand_in

            return reference(stand_in(other), self) if reflected else reference(self, stand_in(other))
        if not is_number(other):
            spreads = isinstance(other, tuple | list) and not self.types <= {bool, int, float}
            unequal = isinstance(other, str | tuple | list | None) or hasattr(type(other), "__array_ufunc__")
            if spreads or (op in ("eq", "ne") and not unequal):
                raise Untraceable(f"it combines an input with {type(other).__name__}")
            return NotImplemented
        return apply(reference, rule, *((other, self) if reflected else (self, other)))

    return method


for _op, _rule in (BINARY | COMPARISONS).items():
    setattr(Symbol, f"__{_op}__", _method(_op, _rule, reflected=False))
    if _op in BINARY:
        setattr(Symbol, f"__r{_op}__", _method(_op, _rule, reflected=True))
