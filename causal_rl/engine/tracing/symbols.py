"""Stand-ins for numbers, which record what a function does with them."""

import contextvars
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from causal_rl.engine.tracing.arithmetic import Arithmetic
from causal_rl.engine.tracing.expressions import Graph, Node, Untraceable
from causal_rl.scm.domains import LARGEST_INTEGER

MOST_PATHS = 400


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
    """A number whose value is not known. ``type`` is the Python or NumPy type that it would have."""

    __slots__ = ("node", "type")
    __array_priority__ = 1000

    def __init__(self, node: Node, type: type) -> None:
        self.node, self.type = node, type

    def __bool__(self) -> bool:
        path = Path.current.get()
        return path.decide(path.graph.cast(self.node, bool))

    def __index__(self) -> int:
        path = Path.current.get()
        return path.pin(path.numeric(self.node))

    def __hash__(self) -> int:
        return hash(self.__index__())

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
        if self.node.kind is not int or issubclass(self.type, np.unsignedinteger):
            raise Untraceable("it applies ~ to something other than a signed integer")
        return -self - 1

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __round__(self, digits: int | None = None) -> Any:
        if digits is not None:
            raise Untraceable("it rounds to a number of digits")
        return self._integer("rint")

    def __floor__(self) -> Any:
        return self._integer("floor")

    def __ceil__(self) -> Any:
        return self._integer("ceil")

    def __trunc__(self) -> Any:
        return Symbol(Path.current.get().truncate(self.node), int)

    def _integer(self, how: str) -> "Symbol":
        path = Path.current.get()
        return Symbol(path.truncate(path.rounded(self.node, how)), int)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        from causal_rl.engine.tracing.library import call_ufunc

        if method != "__call__" or options:
            raise Untraceable(f"it calls numpy.{ufunc.__name__} with options")
        return call_ufunc(ufunc, *inputs)

    def __getattr__(self, name: str) -> Any:
        if name == "item" and issubclass(self.type, np.generic):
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


def apply(reference: Callable[..., Any], rule: Callable[..., Node], *operands: Any) -> Symbol:
    """Apply ``rule``, with the types that ``reference`` gives to real numbers of the operands' types.

    NumPy's scalars compute in their own width: float32 rounds, and small integers and bools wrap, which is a fault.
    """
    path, symbols = Path.current.get(), [as_symbol(operand) for operand in operands]
    samples = [symbol.type(1) for symbol in symbols]
    with np.errstate(all="ignore"):
        result_type = (
            np.asarray(sample).dtype.type if isinstance(sample := reference(*samples), np.ndarray) else type(sample)
        )
    nodes = [symbol.node for symbol in symbols]
    if not any(isinstance(sample, np.generic) for sample in samples) and not issubclass(result_type, np.generic):
        node = rule(path, *nodes)
        return Symbol(node, node.kind)
    working = np.result_type(*samples)
    nodes = [node if node.kind is bool else _narrowed(path, node, working) for node in nodes]
    node = _narrowed(path, rule(path, *nodes), np.dtype(result_type))
    return Symbol(node, result_type)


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
            held = np.empty((), object)
            held[()] = self
            return reference(other, held) if reflected else reference(held, other)
        if not is_number(other):
            if op in ("eq", "ne") and not isinstance(other, str | tuple | list | type(None)):
                raise Untraceable(f"it compares an input with {type(other).__name__}")
            return NotImplemented
        return apply(reference, rule, *((other, self) if reflected else (self, other)))

    return method


for _op, _rule in (BINARY | COMPARISONS).items():
    setattr(Symbol, f"__{_op}__", _method(_op, _rule, reflected=False))
    if _op in BINARY:
        setattr(Symbol, f"__r{_op}__", _method(_op, _rule, reflected=True))
