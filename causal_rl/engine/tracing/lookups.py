"""Stand-ins for arrays, lists, dicts and sets, which a symbol can index. Every index is checked."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from causal_rl.engine.tracing.expressions import Node, Untraceable, loose_bounds
from causal_rl.engine.tracing.symbols import Path, Symbol, as_symbol
from causal_rl.scm.domains import LARGEST_INTEGER

MOST_KEYS = 2**24
MOST_SPELLED_OUT = 512
FEW = 4


class Storage:
    """An array's entries in one of the two widths that kernels read. ``element`` is the type that indexing gives."""

    def __init__(self, array: np.ndarray, element: type) -> None:
        self.array, self.element = array, element
        self.flat: np.ndarray | None = None

    def take(self, offset: Node) -> Symbol:
        path = Path.current.get()
        g, real = path.graph, self.array.dtype.kind == "f"
        if self.flat is None:
            self.bounds = (0, 0) if real else (int(self.array.min()), int(self.array.max()))
            if max(map(abs, self.bounds)) > LARGEST_INTEGER or self.array.dtype.itemsize > 8:
                raise Untraceable("it looks up numbers that are too wide")
            self.flat = np.ascontiguousarray(self.array, dtype=np.float64 if real else np.int64).reshape(-1)
        bounds = self.bounds if path.specific else loose_bounds(*self.bounds)
        table = g.leaf("table", float if real else int, self.flat)
        if len(self.flat) > FEW:
            node = g("take", table, offset, bounds=bounds)
        else:  # Choosing among a few registers is faster than gathering from memory.
            node = g("take", table, 0, bounds=bounds)
            for place in range(1, len(self.flat)):
                node = g("select", g("eq", offset, place), g("take", table, place, bounds=bounds), node)
        return Symbol(g.cast(node, bool) if self.array.dtype.kind == "b" else node, self.element)


class Table:
    """Part of a numeric array: the entries at ``offset`` plus any multiples of ``strides`` within ``shape``."""

    def __init__(self, storage: Storage, axes: list[tuple[int, int]], offset: Node | None) -> None:
        self._storage, self._axes, self._offset = storage, axes, offset

    @classmethod
    def of(cls, array: np.ndarray, element: type) -> Any:
        strides = [math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim)]
        return cls(Storage(array, element), list(zip(array.shape, strides, strict=True)), None)

    def __len__(self) -> int:
        return self._axes[0][0]

    def __iter__(self) -> Iterator[Any]:
        if len(self) > MOST_SPELLED_OUT:
            raise Untraceable("it goes through a long row of a table")
        return (self._index((place,)) for place in range(len(self)))

    def _index(self, indices: tuple[Any, ...]) -> Any:
        path = Path.current.get()
        g, offset, kept = path.graph, self._offset or path.graph.constant(0), []
        if len(indices) > len(self._axes):
            raise IndexError("too many indices")
        for index, (size, stride) in zip(indices, self._axes, strict=False):
            if isinstance(index, slice):
                places = range(size)[index]
                kept.append((len(places), stride * places.step))
                offset = g("add", offset, places.start * stride)
                continue
            node = self._place(as_symbol(index))
            node = path.within(node, (-size, size - 1))
            node = g("select", g("lt", node, 0), g("add", node, size), node, bounds=(0, size - 1))
            offset = g("add", offset, g("mul", node, stride))
        kept += self._axes[len(indices) :]
        return type(self)(self._storage, kept, offset) if kept else self._storage.take(offset)

    def _place(self, index: Symbol) -> Node:
        if index.node.kind is not int:
            raise Untraceable(f"it indexes a table with a {index.node.kind.__name__}")
        return index.node


class ArrayTable(Table, NDArrayOperatorsMixin):
    """A NumPy array. Anything but indexing works on the array itself, or on an array of symbols for a row of it."""

    def __getitem__(self, index: Any) -> Any:
        return self._index(index if isinstance(index, tuple) else (index,))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.whole:
            return self._storage.array
        if math.prod(self.shape) > MOST_SPELLED_OUT:
            raise Untraceable("it computes with a long row of a table")
        entries = np.empty(self.shape, object)
        for index in np.ndindex(self.shape):
            entries[index] = self._index(index)
        return entries

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        from causal_rl.engine.tracing.library import call_library

        return call_library(getattr(ufunc, method) if method != "__call__" else ufunc, *inputs, **options)

    def __bool__(self) -> bool:
        return bool(self.__array__())

    @property
    def whole(self) -> bool:
        return self._offset is None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(size for size, _ in self._axes)

    def __getattr__(self, name: str) -> Any:
        from causal_rl.engine.tracing.library import call_library

        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("sum", "max", "min", "argmax", "argmin", "dot", "prod", "mean"):
            return lambda *arguments, **options: call_library(getattr(np, name), self, *arguments, **options)
        if not self.whole and name not in ("size", "ndim"):
            raise Untraceable(f"it uses .{name} of a row of a table")
        return getattr(self.__array__(), name)


class ListTable(Table):
    """Nested lists or tuples of numbers."""

    __hash__ = None  # type: ignore[assignment]

    def __getitem__(self, index: Any) -> Any:
        return self._index((index,))

    def _place(self, index: Symbol) -> Node:
        return Path.current.get().numeric(index.node) if index.type is bool else super()._place(index)

    def __contains__(self, item: Any) -> bool:
        raise Untraceable("it searches a long list; a set would compile")

    def __eq__(self, other: object) -> bool:
        raise Untraceable("it compares a row of a long list")


def sequence_table(sequence: list[Any] | tuple[Any, ...]) -> ListTable | None:
    """A table for long, rectangular, nested lists of Python numbers. A short list is left to branch on its index."""
    try:
        array = np.array(sequence)
    except (ValueError, TypeError, OverflowError):
        return None
    if array.size <= 32 or array.dtype.kind not in "bif":
        return None
    element = {"b": bool, "i": int, "f": float}[array.dtype.kind]
    if not set(map(type, np.array(sequence, object).flat)) <= {element, int}:
        return None
    return ListTable.of(array, element)


class Keyed:
    """A dict or a set. Where the keys are integers or tuples of them, a lookup is one in a table over their range."""

    def __init__(self, collection: Any, copy: Callable[[Any], Any]) -> None:
        self._collection, self._copy = collection, copy
        self._members: Any = None
        self._values: Any = None
        keys = list(collection)
        self._tuples = bool(keys) and type(keys[0]) is tuple
        rows = keys if self._tuples else [(key,) for key in keys]
        if len(keys) <= FEW or not all(type(row) is tuple and len(row) == len(rows[0]) > 0 for row in rows):
            return
        if not all(isinstance(part, int | np.integer) and abs(int(part)) < 2**31 for row in rows for part in row):
            return
        places = np.array(rows, np.int64)
        self._lows, self._highs = places.min(axis=0).tolist(), places.max(axis=0).tolist()
        shape = [high - low + 1 for low, high in zip(self._lows, self._highs, strict=True)]
        if math.prod(shape) > MOST_KEYS:
            return
        where = tuple((places - self._lows).T)
        members = np.zeros(shape, bool)
        members[where] = True
        self._members = ArrayTable.of(members, bool)
        if isinstance(collection, dict) and set(map(type, collection.values())) <= {int, float}:
            entries = np.array(list(collection.values()))
            if entries.dtype.kind in "if":
                values = np.zeros(shape, entries.dtype)
                values[where] = entries
                self._values = ArrayTable.of(values, int if entries.dtype.kind == "i" else float)

    def _find(self, key: Any) -> tuple[Symbol, tuple[Symbol, ...]] | None:
        parts = key if type(key) is tuple else (key,)
        if self._members is None or (type(key) is tuple) != self._tuples or len(parts) != len(self._lows):
            return None
        if not all(type(part) is int or (isinstance(part, Symbol) and part.node.kind is int) for part in parts):
            return None
        g = Path.current.get().graph
        inside, index = g.constant(True), []
        for part, low, high in zip(parts, self._lows, self._highs, strict=True):
            node = as_symbol(part).node
            clamped = g("min", g("max", node, low), high)
            inside = g("and", inside, g("eq", clamped, node))
            index.append(Symbol(g("sub", clamped, low), int))
        return Symbol(g("and", inside, self._members[tuple(index)].node), bool), tuple(index)

    def __contains__(self, key: Any) -> bool:
        if found := self._find(key):
            return bool(found[0])
        return key in (list(self._collection) if len(self) <= FEW else self._collection)

    def __getitem__(self, key: Any) -> Any:
        if self._values is None or not (found := self._find(key)):
            return self._copy(self._collection[key])
        Path.current.get().require(found[0].node)
        return self._values[found[1]]

    def get(self, key: Any, default: Any = None) -> Any:
        return default if key not in self else self.__getitem__(key)

    def keys(self) -> Any:
        return self._collection.keys()

    def values(self) -> list[Any]:
        return [self._copy(value) for value in self._collection.values()]

    def items(self) -> list[tuple[Any, Any]]:
        return list(zip(self._collection, self.values(), strict=True))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._collection)

    def __len__(self) -> int:
        return len(self._collection)

    def __eq__(self, other: object) -> bool:
        raise Untraceable("it compares a dict or a set")

    __hash__ = None  # type: ignore[assignment]
