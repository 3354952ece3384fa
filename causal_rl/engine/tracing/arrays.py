"""Stand-ins for NumPy arrays, and for the functions of whole arrays. These work entry by entry."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from causal_rl.engine.tracing.expressions import Untraceable
from causal_rl.engine.tracing.lookups import MOST_SPELLED_OUT, Table, checked_index
from causal_rl.engine.tracing.symbols import BINARY, Path, Symbol, apply, as_symbol, is_number
from causal_rl.engine.tracing.ufuncs import convert, scalar_ufunc, where

_METHODS = {"sum", "prod", "mean", "max", "min", "argmax", "argmin", "any", "all", "dot", "clip", "round", "copy"}
_METHODS |= {"cumsum", "searchsorted"}


class Array(NDArrayOperatorsMixin):
    shape: tuple[int, ...]

    def known(self) -> np.ndarray | None:
        """The real array, if no entry depends on an input."""
        raise NotImplementedError

    def __array__(self, *arguments: Any, **options: Any) -> np.ndarray:
        raise Untraceable("it passes an array to code that needs plain numbers")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and options.keys() == {"out"} and isinstance(out := options["out"][0], LocalArray):
            return out.overwritten(_call(ufunc, *inputs))
        return _call(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **options)

    def __bool__(self) -> bool:
        (only,) = entries(self).flat
        return bool(only)

    def __contains__(self, item: Any) -> bool:
        return bool(_call(np.any, self == item))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("size", "ndim"):
            return math.prod(self.shape) if name == "size" else len(self.shape)
        if name in _METHODS or name == "astype":
            return functools.partial(_call, getattr(np, "array" if name == "astype" else name), self)
        if name == "tolist" and self.known() is None:
            return _each(lambda item: item.item(), entries(self)).tolist
        if name in ("reshape", "ravel", "tolist", "item", "T", "dtype") and (array := self.known()) is not None:
            if isinstance(self, ArrayTable) or name in ("tolist", "item", "dtype"):
                found = getattr(array, name)
                return functools.partial(_call, found) if callable(found) else stand_in(found)
        raise Untraceable(f"it uses .{name} of an array")


class ArrayTable(Table, Array):
    """An array that cannot change, or a part of one. It stays in memory, however large it is."""

    def __getitem__(self, index: Any) -> Any:
        return self._index(index if isinstance(index, tuple) else (index,))


class LocalArray(Array):
    """A small array that the function made and may change. ``symbols`` is an array of objects, all of one type."""

    def __init__(self, symbols: np.ndarray) -> None:
        self.symbols, self.shape = symbols, symbols.shape

    def known(self) -> np.ndarray | None:
        if not self.symbols.size or not all(item.node.constant and not item.others for item in self.symbols.flat):
            return None
        return np.array([item.node.value for item in self.symbols.flat], self.symbols.flat[0].type).reshape(self.shape)

    def __len__(self) -> int:
        return len(self.symbols)

    def __iter__(self) -> Iterator[Any]:
        return map(_wrapped, self.symbols)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, Symbol) or self.symbols.ndim > 1:
            return _wrapped(self.symbols[self._pinned(index)])
        place, found = self._place(index), self.symbols[0]
        for position, item in enumerate(self.symbols[1:], 1):
            found = where(place == position, item, found)
        return found

    def __setitem__(self, index: Any, value: Any) -> None:
        new = _each(functools.partial(convert, self._type), entries(value))
        if not isinstance(index, Symbol) or self.symbols.ndim > 1:
            index = self._pinned(index)
            self.symbols[index] = as_symbol(new) if isinstance(self.symbols[index], Symbol) else new
            return
        place = self._place(index)
        for position, item in enumerate(self.symbols):
            self.symbols[position] = where(place == position, new, item)

    def overwritten(self, result: Any) -> "LocalArray":
        """The end of an operation in place, such as ``+=``."""
        symbols = entries(result)
        if symbols.shape != self.shape or not np.can_cast(symbols.flat[0].type, self._type, "same_kind"):
            raise ValueError("the result does not fit the array")
        self[:] = result
        return self

    @property
    def _type(self) -> type:
        if self.symbols.flat[0].others:
            raise Untraceable("it changes an array that may hold integers or floats")
        return self.symbols.flat[0].type

    def _place(self, index: Symbol) -> Any:
        return Symbol(checked_index(index, len(self)), int)

    def _pinned(self, index: Any) -> tuple[int | slice, ...]:
        parts, pin = index if isinstance(index, tuple) else (index,), Path.current.get().pin
        return tuple(
            part if isinstance(part, slice) else pin(checked_index(as_symbol(part), self.shape[axis]))
            for axis, part in enumerate(parts)
        )


class Boxed(Symbol):
    """An array without axes, as `np.where` gives. It computes like a number, but cannot do all that one can."""

    __slots__ = ()

    def _unlike_a_number(self, *arguments: Any) -> NoReturn:
        raise Untraceable("it rounds or hashes an array without axes")

    __round__ = __trunc__ = __hash__ = _unlike_a_number  # type: ignore[assignment]


def _in_place(operation: Callable[[Any, Any], Symbol]) -> Callable[[Boxed, Any], Boxed]:
    def method(self: Boxed, other: Any) -> Boxed:
        result = as_symbol(operation(self, other))
        if result.types != self.types:
            raise Untraceable("it changes the type of an array in place")
        return _boxed(result)

    return method


for _op in BINARY:
    setattr(Boxed, f"__i{_op}__", _in_place(getattr(operator, f"__{_op}__")))


def _boxed(value: Any) -> Any:
    return Boxed(value.node, value.type, value.others) if isinstance(value, Symbol) else value


def _call(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    from causal_rl.engine.tracing.library import call_library

    return call_library(function, *arguments, **options)


def stand_in(value: Any, fresh: bool = False) -> Any:
    """An array as a stand-in, and anything else as it is. Nothing else refers to a ``fresh`` array."""
    if not isinstance(value, np.ndarray):
        return value
    if type(value) is not np.ndarray or value.dtype.kind not in "biuf" or not value.size:
        raise Untraceable(f"it uses an array of {value.dtype if value.size else 'nothing'}")
    if not value.ndim:
        return _boxed(as_symbol(value)) if fresh else value[()]
    return LocalArray(entries(value)) if fresh and value.size <= 32 else ArrayTable.of(value, value.dtype.type)


def _wrapped(value: Any) -> Any:
    return value if isinstance(value, Symbol) else LocalArray(value) if value.ndim else value[()]


def _each(function: Callable[..., Symbol], *arrays: np.ndarray) -> Any:
    with np.errstate(all="ignore"):  # Folding constants can leave the processor's flags set.
        return np.frompyfunc(function, len(arrays), 1)(*arrays)


def entries(value: Any, weak: bool = False) -> np.ndarray:
    """An array of symbols, all of the type that NumPy would have given the array. A ``weak`` number keeps its own."""
    if isinstance(value, LocalArray):
        return value.symbols
    if isinstance(value, Table | np.ndarray) and math.prod(value.shape) > MOST_SPELLED_OUT:
        raise Untraceable("it computes with a long row of a table")
    if isinstance(value, list | tuple | Table) or (isinstance(value, np.ndarray) and value.ndim):
        symbols = np.stack([entries(item) for item in value])
        samples = {(item.type, item.others): item for item in symbols.flat}.values()
        common = functools.reduce(lambda a, b: where(True, a, b), samples)
        return _each(lambda item: where(True, item, common), symbols) if len(samples) > 1 else symbols
    held = np.empty((), object)
    held[()] = as_symbol(value) if weak else apply(np.asarray, lambda path, x: x, value)
    return held


def _elementwise(function: Callable[..., Symbol], *operands: Any) -> Any:
    return _wrapped(_each(function, *(entries(operand, weak=True) for operand in operands)))


def call_ufunc(ufunc: np.ufunc, *operands: Any) -> Any:
    if ufunc is np.matmul and not any(map(is_number, operands)):
        return _dot(*operands)
    return _elementwise(functools.partial(scalar_ufunc, ufunc), *operands)


def _dot(a: Any, b: Any) -> Any:
    first, second = entries(a), entries(b)
    if max(first.ndim, second.ndim) > 2:
        raise Untraceable("it multiplies arrays of more than two axes")
    return _wrapped(np.dot(first, second))


def _array(value: Any, dtype: Any = None) -> Any:
    symbols = entries(value).copy()
    return _wrapped(symbols if dtype is None else _each(functools.partial(convert, np.dtype(dtype).type), symbols))


def _clip(x: Any, a_min: Any, a_max: Any) -> Any:
    x = _array(x)
    if a_max is not None and not (is_number(a_max) and as_symbol(a_max).types <= {bool, int, float}):
        x = _elementwise(where, True, x, a_max)  # All three meet in one type, which Python's numbers do not widen.
    x = x if a_min is None else call_ufunc(np.maximum, x, a_min)
    return x if a_max is None else call_ufunc(np.minimum, x, a_max)


def _reduction(ufunc: np.ufunc, start: Any = None) -> Callable[[Any], Any]:
    """NumPy totals small integers in 64 bits, and tests truth with bools: the types of a total of one entry."""

    def function(values: Any) -> Any:
        symbols = list(entries(values).flat)
        if start is not None:
            kind = type(ufunc.reduce(np.ones(1, symbols[0].type)))
            symbols.insert(0, start if symbols[0].others else kind(start))
        return functools.reduce(functools.partial(scalar_ufunc, ufunc), symbols)

    return function


def _mean(values: Any) -> Any:
    symbols = entries(values)
    return _sum(values if symbols.flat[0].type is np.float32 else _array(values, float)) / symbols.size


def _cumsum(values: Any) -> Any:
    first, *rest = entries(values).flat
    return _array(list(itertools.accumulate(rest, initial=_sum(first))))


def _searchsorted(edges: Any, x: Any, side: str = "left") -> Any:
    """The number of edges below ``x``. Bisection counts the same only where the edges are in order."""
    path, symbols, x = Path.current.get(), list(entries(edges)), _array(x)
    for low, high in [*itertools.pairwise(symbols), (x, x)]:
        path.require(as_symbol(low <= high).node)
    return _sum([as_symbol({"left": operator.lt, "right": operator.le}[side](edge, x)) for edge in symbols])


def _norm(values: Any) -> Any:
    reals = LocalArray(entries(call_ufunc(np.multiply, _array(values), 1.0)).ravel())
    return scalar_ufunc(np.sqrt, _dot(reals, reals))


def _best_place(values: Any, better: str) -> Symbol:
    path = Path.current.get()
    g, nodes = path.graph, [path.in_domain(entry.node, None) for entry in entries(values).flat]
    best, place = nodes[0], g.constant(0)
    for index, node in enumerate(nodes[1:], 1):
        wins = path.compare(better, node, best)
        best, place = g("select", wins, node, best), g("select", wins, index, place)
    return Symbol(place, np.int64)


_sum = _reduction(np.add, 0)

ARRAY_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.array: lambda value, dtype=None: _boxed(_array(value, dtype)),
    np.copy: lambda value: _array(value),
    np.where: lambda condition, yes, no: _boxed(_elementwise(where, condition, yes, no)),
    np.clip: _clip,
    np.round: lambda x, decimals=0: _elementwise(lambda item: round(item, decimals), _array(x)),
    np.dot: _dot,
    np.linalg.norm: _norm,
    np.sum: _sum,
    np.prod: _reduction(np.multiply, 1),
    np.any: _reduction(np.logical_or, False),
    np.all: _reduction(np.logical_and, True),
    np.max: _reduction(np.maximum),
    np.min: _reduction(np.minimum),
    np.mean: _mean,
    np.cumsum: _cumsum,
    np.searchsorted: _searchsorted,
    np.argmax: lambda values: _best_place(values, "gt"),
    np.argmin: lambda values: _best_place(values, "lt"),
}
