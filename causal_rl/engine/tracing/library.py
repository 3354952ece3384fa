"""The library functions that may be given a symbol. Any other could treat it unlike a number, so it is refused."""

import bisect
import builtins
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from causal_rl.engine.tracing.expressions import Node, Untraceable
from causal_rl.engine.tracing.lookups import ArrayTable, Keyed, ListTable, Table
from causal_rl.engine.tracing.operators import LIBM
from causal_rl.engine.tracing.symbols import BINARY, COMPARISONS, Path, Symbol, apply, as_symbol, is_number


def symbolic(value: Any) -> bool:
    """Whether a stand-in is, or may be, anywhere in ``value``."""
    if isinstance(value, list | tuple):
        return any(map(symbolic, value))
    if isinstance(value, dict):
        return symbolic(list(value.values()))
    if isinstance(value, np.ndarray):
        return value.dtype == object
    return not isinstance(value, int | float | str | bytes | range | type | np.generic | np.dtype | type(None))


def _real(rule: Callable[..., Node]) -> Callable[..., Symbol]:
    """A function of the math module, which reads any number as a Python float."""

    def function(*operands: Any) -> Symbol:
        path = Path.current.get()
        node = rule(path, *(path.graph.cast(as_symbol(operand).node, float) for operand in operands))
        return Symbol(node, node.kind)

    return function


def _libm(name: str) -> Callable[..., Node]:
    return lambda path, *operands: path.libm(name, *operands)


def _log(x: Any, base: Any = None) -> Any:
    log = _real(_libm("log"))
    return log(x) if base is None else log(x) / log(base)  # type: ignore[operator]


def _extreme(op: str) -> Callable[..., Any]:
    builtin = getattr(builtins, op)

    def pair(a: Any, b: Any) -> Any:
        if not (is_number(a) and is_number(b) and symbolic([a, b])):
            return builtin(a, b)
        first, second = as_symbol(a), as_symbol(b)
        kinds = {first.type, second.type}
        if len(kinds) > 1 and not kinds <= {int, float, np.int64, np.float64}:
            return builtin(a, b)  # The result's type depends on which wins, so branch.
        node = Path.current.get().extreme(op, first.node, second.node)
        return Symbol(node, kinds.pop() if len(kinds) == 1 else type(first.type(1) + second.type(1)))

    def function(*operands: Any, **options: Any) -> Any:
        items = list(operands[0] if len(operands) == 1 else operands)
        return builtin(items, **options) if options or not items else functools.reduce(pair, items)

    return function


def _numpy_extreme(op: str) -> Callable[..., Node]:
    def rule(path: Path, a: Node, b: Node) -> Node:
        path.require(path.compare("eq", b, b))  # NumPy's version passes on a NaN from either side.
        return path.extreme(op, a, b)

    return rule


def _logical(op: str) -> Callable[..., Node]:
    return lambda path, *operands: path.graph(op, *(path.graph.cast(operand, bool) for operand in operands))


def _sign(path: Path, x: Node) -> Node:
    zero = path.graph.constant(0)
    path.require(path.compare("eq", x, x))
    return path.sub(path.compare("gt", x, zero), path.compare("lt", x, zero))


def _copysign(path: Path, a: Node, b: Node) -> Node:
    return path.graph("copysign", path.graph.cast(a, float), path.graph.cast(b, float))


_NUMPY_NAMES = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
}
_UFUNCS: dict[Any, Callable[..., Node]] = {
    **{getattr(np, _NUMPY_NAMES[op]): rule for op, rule in (BINARY | COMPARISONS).items()},
    **{getattr(np, name): _libm(name) for name in LIBM if name not in ("pow", "erf", "erfc")},
    **{getattr(np, f"logical_{op}"): _logical(op) for op in ("and", "or", "xor", "not")},
    **{getattr(np, how): functools.partial(Path.rounded, how=how) for how in ("floor", "ceil", "rint")},
    **dict.fromkeys([np.absolute, np.fabs], lambda path, x: path.graph("abs", path.numeric(x))),
    np.negative: lambda path, x: path.graph("neg", path.numeric(x)),
    np.square: lambda path, x: path.mul(x, x),
    np.minimum: _numpy_extreme("min"),
    np.maximum: _numpy_extreme("max"),
    np.sqrt: Path.sqrt,
    np.sign: _sign,
    np.copysign: _copysign,
    np.isfinite: Path.finite,
    np.isnan: lambda path, x: path.compare("ne", x, x),
}


def call_ufunc(ufunc: np.ufunc, *operands: Any) -> Any:
    if ufunc is np.matmul:
        return np.dot(*map(_entries, operands))
    if ufunc not in _UFUNCS:
        raise Untraceable(f"it calls {ufunc.__name__}")

    def scalar(*numbers: Any) -> Symbol:
        result = apply(ufunc, _UFUNCS[ufunc], *numbers)
        if result.type is np.float32 and ufunc.__name__.replace("arc", "a").replace("power", "pow") in LIBM:
            raise Untraceable(f"it calls {ufunc.__name__} in float32")
        return result

    if all(map(is_number, operands)):
        return scalar(*operands)
    return np.frompyfunc(scalar, len(operands), 1)(*(_entries(operand, weak=True) for operand in operands))


def _entries(value: Any, weak: bool = False) -> np.ndarray:
    """An array of symbols, all of the type that NumPy would have given the array. A ``weak`` number keeps its own."""
    value = (
        np.asarray(value) if isinstance(value, ArrayTable) else list(value) if isinstance(value, ListTable) else value
    )
    if isinstance(value, list | tuple):
        parts = [_entries(item) for item in value]
        value = np.stack(parts) if parts else np.empty(0)
    array = np.empty(() if is_number(value) else np.shape(value), object)
    for index in np.ndindex(array.shape):
        array[index] = as_symbol(value if is_number(value) else value[index])
    if array.size and not (weak and is_number(value)):
        common = np.result_type(*{item.type for item in array.flat}).type
        for index in np.ndindex(array.shape):
            array[index] = _convert(common, array[index])
    return array


def _convert(kind: type, value: Any) -> Symbol:
    path, symbol = Path.current.get(), as_symbol(value)
    if symbol.type is kind:
        return symbol
    group = np.dtype(kind).kind
    node = (
        path.truncate(symbol.node) if group in "iu" else path.graph.cast(symbol.node, bool if group == "b" else float)
    )
    return apply(kind, lambda path, x: x, Symbol(node, node.kind))


def _array(value: Any, dtype: Any = None) -> Any:
    if isinstance(value, ArrayTable) and dtype is None:
        return value
    array = _entries(value)
    if dtype is not None:
        kind = np.dtype(getattr(dtype, "__wrapped__", dtype)).type
        array = np.frompyfunc(functools.partial(_convert, kind), 1, 1)(array)
    return array


def _where(condition: Any, yes: Any, no: Any) -> Symbol:
    g = Path.current.get().graph
    chosen = g.cast(as_symbol(condition).node, bool)
    return apply(lambda a, b: np.where(True, a, b), lambda _, a, b: g("select", chosen, *g.common(a, b)), yes, no)


def _clip(x: Any, a_min: Any, a_max: Any) -> Any:
    x = x if a_min is None else call_ufunc(np.maximum, x, a_min)
    return x if a_max is None else call_ufunc(np.minimum, x, a_max)


def _total(reduction: Callable[..., Any]) -> Callable[..., Any]:
    def function(values: Any) -> Any:
        entries = _entries(values)
        if entries.size and np.dtype(entries.flat[0].type).kind in "biu":  # NumPy totals small integers in 64 bits.
            entries = _array(entries, np.int64)
        return reduction(list(entries.flat))

    return function


def call_library(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call a library function: as it is on plain values, and by its stand-in where there is a symbol."""
    plain = [np.asarray(item) if isinstance(item, ArrayTable) and item.whole else item for item in arguments]
    options = {name: getattr(item, "__wrapped__", item) if name == "dtype" else item for name, item in options.items()}
    if not symbolic([plain, options]):
        result = function(*plain, **options)
        numeric = type(result) is np.ndarray and result.size > 1 and result.dtype.kind in "biuf"
        return ArrayTable.of(result, result.dtype.type) if numeric else result
    if isinstance(function, np.ufunc) and not options:
        return call_ufunc(function, *arguments)
    if function not in STAND_INS:
        raise Untraceable(f"it calls {getattr(function, '__name__', function)}")
    return STAND_INS[function](*arguments, **options)


def _type(value: Any) -> type:
    if isinstance(value, Symbol | Table | Keyed):
        raise Untraceable("it asks for the type of an input")
    return type(value)


# These only iterate, call, compare and add, so they treat a symbol as they would a number.
_TRANSPARENT: tuple[Any, ...] = (
    *(sum, any, all, abs, round, divmod, pow, len, range, zip, enumerate, map, filter, reversed, sorted, iter, next),
    *(list, tuple, dict, set, frozenset, slice, functools.reduce, functools.partial, math.prod),
    *(math.floor, math.ceil, math.trunc, bisect.bisect_left, bisect.bisect_right),
    *(itertools.product, itertools.chain, itertools.accumulate, itertools.pairwise, itertools.combinations),
    *(getattr(operator, f"__{op}__") for op in (*BINARY, *COMPARISONS, "neg", "not", "getitem")),
)
_NUMBER_TYPES = (bool, int, float, np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.float32, np.float64)

STAND_INS: dict[Any, Callable[..., Any]] = {
    **{function: function for function in _TRANSPARENT},
    **{kind: functools.partial(_convert, kind) for kind in _NUMBER_TYPES},
    **{getattr(math, name): _real(_libm(name)) for name in LIBM},
    min: _extreme("min"),
    max: _extreme("max"),
    type: _type,
    math.log: _log,
    math.sqrt: _real(Path.sqrt),
    math.fabs: _real(lambda path, x: path.graph("abs", x)),
    math.copysign: _real(_copysign),
    math.isfinite: _real(Path.finite),
    math.isnan: _real(_UFUNCS[np.isnan]),
    math.radians: _real(lambda path, x: path.graph("mul", x, math.pi / 180)),
    math.degrees: _real(lambda path, x: path.graph("mul", x, 180 / math.pi)),
    np.array: _array,
    np.asarray: _array,
    np.where: _where,
    np.clip: _clip,
    np.round: lambda x: call_ufunc(np.rint, x) if as_symbol(x).node.kind is float else x,
    np.dot: lambda a, b: np.dot(_entries(a), _entries(b)),
    np.sum: _total(sum),
    np.prod: _total(math.prod),
    np.mean: _total(lambda entries: sum(entries) / len(entries)),
    np.max: lambda values: functools.reduce(np.maximum, _entries(values).flat),
    np.min: lambda values: functools.reduce(np.minimum, _entries(values).flat),
    np.argmax: lambda values: _best_place(values, "gt"),
    np.argmin: lambda values: _best_place(values, "lt"),
}


def _best_place(values: Any, better: str) -> Symbol:
    path = Path.current.get()
    g, nodes = path.graph, [path.in_domain(entry.node, None) for entry in _entries(values).flat]
    best, place = nodes[0], g.constant(0)
    for index, node in enumerate(nodes[1:], 1):
        wins = path.compare(better, node, best)
        best, place = g("select", wins, node, best), g("select", wins, index, place)
    return Symbol(place, np.int64)
