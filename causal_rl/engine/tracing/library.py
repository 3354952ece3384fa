"""The library functions that may be given a symbol. Any other could treat it unlike a number, so it is refused."""

import bisect
import builtins
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from causal_rl.engine.tracing import compensated
from causal_rl.engine.tracing.arrays import ARRAY_FUNCTIONS, Array, LocalArray, call_ufunc, stand_in
from causal_rl.engine.tracing.expressions import Node, Untraceable
from causal_rl.engine.tracing.lookups import Keyed, ListTable
from causal_rl.engine.tracing.operators import LIBM
from causal_rl.engine.tracing.symbols import BINARY, COMPARISONS, WIDE, Path, Symbol, as_symbol, either, is_number
from causal_rl.engine.tracing.ufuncs import UFUNCS, convert, libm

_PLAIN = (int, float, str, bytes, range, slice, type, np.generic, np.dtype, np.ndarray, np.finfo, np.iinfo, type(None))


def symbolic(value: Any) -> bool:
    """Whether a stand-in is, or may be, anywhere in ``value``."""
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(symbolic, value))
    return symbolic(list(value.items())) if isinstance(value, dict) else not isinstance(value, _PLAIN)


def call_library(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call a library function: as it is on plain values, and by its stand-in where there is a symbol."""
    if function in _TRANSPARENT:
        return function(*arguments, **options)
    arguments, options = _real_type(arguments), {name: _real_type(item) for name, item in options.items()}
    plain = [_known(item) for item in arguments]
    if not symbolic([plain, options]) and function is not np.asarray:
        return _call_plainly(function, arguments, plain, options)
    if isinstance(function, np.ufunc) and not options and len(arguments) == function.nin:
        return call_ufunc(function, *arguments)
    if function not in STAND_INS:
        raise Untraceable(f"it calls {_name(function)}")
    return STAND_INS[function](*arguments, **options)


def _real_type(value: Any) -> Any:
    """A type in place of its stand-in, as ``dtype`` and `isinstance` need it."""
    if type(value) is tuple:
        return tuple(map(_real_type, value))
    return wrapped if isinstance(wrapped := getattr(value, "__wrapped__", None), type) else value


def _known(value: Any) -> Any:
    if isinstance(value, Symbol) and value.node.constant and not value.others:
        return value.type(value.node.value)
    known = value.known() if isinstance(value, Array | ListTable) else None
    return value if known is None else known


def _call_plainly(function: Callable[..., Any], arguments: Any, plain: list[Any], options: dict[str, Any]) -> Any:
    arrays = [item for item in plain if isinstance(item, np.ndarray)]
    for array in arrays:
        array.flags.writeable = False  # These are copies or views, on which a change would be lost.
    result = function(*plain, **options)
    if symbolic(result) and not isinstance(result, Iterator):
        raise Untraceable(f"it calls {_name(function)}")
    fresh = isinstance(result, np.ndarray) and not any(np.may_share_memory(result, array) for array in arrays)
    if isinstance(result, np.ndarray) and not fresh and LocalArray in map(type, arguments):
        raise Untraceable(f"it takes a view of an array with {_name(function)}")
    return stand_in(result, fresh)


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _real(rule: Callable[..., Node]) -> Callable[..., Any]:
    """A function of the math module, which reads any number as a Python float."""

    def function(*operands: Any) -> Symbol:
        path = Path.current.get()
        node = rule(path, *(path.graph.cast(as_symbol(operand).node, float) for operand in operands))
        return Symbol(node, node.kind)

    return function


def _pinned(function: Callable[..., int]) -> Callable[..., int]:
    return lambda *operands: function(*map(operator.index, operands))


def _log(x: Any, base: Any = math.e) -> Any:
    log = _real(libm("log"))
    return log(x) if base is math.e else log(x) / log(base)


def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    x, y, relative, absolute = map(_real(lambda path, x: x), (a, b, rel_tol, abs_tol))
    gap = abs(y - x)
    Path.current.get().require(((gap < math.inf) & (relative >= 0) & (absolute >= 0)).node)
    return (gap == 0) | (gap <= abs(relative * x)) | (gap <= abs(relative * y)) | (gap <= absolute)


def _extreme(op: str) -> Callable[..., Any]:
    builtin = getattr(builtins, op)

    def pair(a: Any, b: Any) -> Any:
        if not (is_number(a) and is_number(b) and symbolic([a, b])):
            return builtin(a, b)
        first, second = as_symbol(a), as_symbol(b)
        types = first.types | second.types
        if len(types) > 1 and not types <= WIDE:
            return builtin(a, b)  # What follows depends on the winner's type, so branch.
        return either(Path.current.get().extreme(op, first.node, second.node), types)

    def function(*operands: Any, **options: Any) -> Any:
        if options:
            return builtin(*operands, **options)
        items = list(operands[0] if len(operands) == 1 else operands)
        return functools.reduce(pair, items) if items else builtin(items)

    return function


def _asarray(value: Any, dtype: Any = None) -> Any:
    if isinstance(value, Array) and dtype is None:
        return value
    if isinstance(value, LocalArray) and np.dtype(dtype).type is value.symbols.flat[0].type:
        return value
    return call_library(np.array, value, dtype)


def _type(value: Any) -> type:
    """The type that a stand-in stands for. An input may be an int in one episode and a float in the next."""
    if isinstance(value, Array):
        return np.ndarray
    if isinstance(value, Keyed | ListTable):
        return value.stands_for
    if not isinstance(value, (list, tuple, dict, set, *_PLAIN)):
        raise Untraceable("it asks for the type of an input")
    return list if isinstance(value, list) else type(value)


# These only iterate, call, compare and add, so they treat a symbol as they would a number.
_TRANSPARENT: set[Any] = {
    *(any, all, abs, round, divmod, pow, len, range, zip, enumerate, map, filter, reversed, sorted, iter, next),
    *(list, tuple, dict, set, frozenset, slice, functools.reduce, functools.partial, math.prod),
    *(math.floor, math.ceil, math.trunc, bisect.bisect_left, bisect.bisect_right),
    *(itertools.product, itertools.chain, itertools.accumulate, itertools.pairwise, itertools.combinations),
    *(getattr(operator, f"__{op}__") for op in (*BINARY, *COMPARISONS, "neg", "not", "getitem")),
}
_NUMBER_TYPES: set[type] = {bool, int, float, *(np.dtype(code).type for code in "?bhilqBHILQfd")}
_AS_IN_NUMPY = ("sqrt", "fabs", "copysign", "hypot", "isfinite", "isinf", "isnan", "radians", "degrees")

STAND_INS: dict[Any, Callable[..., Any]] = {
    **ARRAY_FUNCTIONS,
    **{kind: functools.partial(convert, kind) for kind in _NUMBER_TYPES},
    **{getattr(math, name): _real(libm(name)) for name in LIBM},
    **{getattr(math, name): _real(UFUNCS[getattr(np, name)]) for name in _AS_IN_NUMPY},
    **{function: _pinned(function) for function in (math.comb, math.perm, math.factorial, math.gcd, math.isqrt)},
    np.asarray: _asarray,
    min: _extreme("min"),
    max: _extreme("max"),
    sum: compensated.builtin_sum,
    type: _type,
    isinstance: lambda value, kinds: issubclass(_type(value), kinds),
    math.log: _log,
    math.isclose: _isclose,
    math.dist: lambda p, q: STAND_INS[math.hypot](
        *(convert(float, a) - convert(float, b) for a, b in zip(p, q, strict=True))  # type: ignore[operator]
    ),
}
