"""Stand-ins for tables, lists, dicts and sets, which a symbol can index. Every index is checked."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from causal_rl.engine.tracing.expressions import Node, Untraceable, loose_bounds
from causal_rl.engine.tracing.symbols import WIDE, Path, Symbol, as_symbol, either
from causal_rl.scm.capture import is_frozen
from causal_rl.scm.domains import LARGEST_INTEGER

MOST_KEYS = 2**24
MOST_SPELLED_OUT = 512
FEW = 4


class Storage:
    """An array's entries in one of the two widths that kernels read. Indexing gives one of ``types``."""

    def __init__(self, array: np.ndarray, types: frozenset[type]) -> None:
        self.array, self.types = array, types
        self.flat: np.ndarray | None = None

    def take(self, offset: Node) -> Symbol:
        path = Path.current.get()
        g, real = path.graph, self.array.dtype.kind == "f"
        if self.flat is None:
            self.bounds = (0, 0) if real else (int(self.array.min()), int(self.array.max()))
            if max(map(abs, self.bounds)) > LARGEST_INTEGER or self.array.dtype.itemsize > 8:
                raise Untraceable("it looks up numbers that are too wide")
            copy = None if is_frozen(self.array) else True
            self.flat = np.array(self.array, np.float64 if real else np.int64, order="C", copy=copy).reshape(-1)
        bounds = self.bounds if path.specific else loose_bounds(*self.bounds)
        table = g.leaf("table", float if real else int, self.flat)
        if len(self.flat) > FEW:
            node = g("take", table, offset, bounds=bounds)
        else:  # Choosing among a few registers is faster than gathering from memory.
            node = g("take", table, 0, bounds=bounds)
            for place in range(1, len(self.flat)):
                node = g("select", g("eq", offset, place), g("take", table, place, bounds=bounds), node)
        return either(g.cast(node, bool) if self.array.dtype.kind == "b" else node, self.types)


def checked_index(index: Symbol, size: int) -> Node:
    """An index counted from the start. One that is out of range is flagged, and moved inside."""
    path = Path.current.get()
    if index.node.kind is not int:
        raise Untraceable(f"it indexes a table with a {index.node.kind.__name__}")
    if not size:
        raise IndexError("the table is empty")
    g, node = path.graph, path.within(index.node, (-size, size - 1))
    return g("select", g("lt", node, 0), g("add", node, size), node, bounds=(0, size - 1))


class Table:
    """Part of a numeric array: the entries at ``offset`` plus any multiples of ``strides`` within ``shape``."""

    def __init__(self, storage: Storage, axes: list[tuple[int, int]], offset: Node | None) -> None:
        self._storage, self._axes, self._offset = storage, axes, offset
        self.shape = tuple(size for size, _ in axes)

    @classmethod
    def of(cls, array: np.ndarray, *types: type) -> Any:
        strides = [math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim)]
        return cls(Storage(array, frozenset(types)), list(zip(array.shape, strides, strict=True)), None)

    def known(self) -> Any:
        """The real array, if this is the whole of it."""
        return self._storage.array.view() if self._offset is None else None

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if len(self) > MOST_SPELLED_OUT:
            raise Untraceable("it goes through a long row of a table")
        return (self._index((place,)) for place in range(len(self)))

    def _index(self, indices: tuple[Any, ...]) -> Any:
        g = Path.current.get().graph
        offset, kept = self._offset or g.constant(0), []
        if len(indices) > len(self._axes):
            raise IndexError("too many indices")
        for index, (size, stride) in zip(indices, self._axes, strict=False):
            if isinstance(index, slice):
                places = range(size)[index]
                kept.append((len(places), stride * places.step))
                offset = g("add", offset, places.start * stride)
                continue
            offset = g("add", offset, g("mul", checked_index(as_symbol(index), size), stride))
        kept += self._axes[len(indices) :]
        return type(self)(self._storage, kept, offset) if kept else self._storage.take(offset)


class ListTable(Table, Sequence):
    """Nested lists or tuples of numbers. Only the whole has its ``_source``."""

    _source: Any = None
    _members: Any = None
    __hash__ = None  # type: ignore[assignment]

    def known(self) -> Any:
        return self._source

    @property
    def stands_for(self) -> type:
        return type(self._whole())

    def __getitem__(self, index: Any) -> Any:
        return self._index((+index if isinstance(index, Symbol | int) and as_symbol(index).types == {bool} else index,))

    def __contains__(self, item: Any) -> bool:
        self._members = self._members or Keyed(frozenset(self._whole()), lambda value: value)
        return item in self._members

    def index(self, *arguments: Any) -> int:
        return self._whole().index(*arguments)

    def count(self, item: Any) -> int:
        return self._whole().count(item)

    def __eq__(self, other: object) -> bool:
        return self._whole() == other

    def _whole(self) -> Any:
        if self._source is None:
            raise Untraceable("it searches or compares a row of a long list")
        return self._source


def sequence_table(sequence: list[Any] | tuple[Any, ...]) -> ListTable | None:
    """A table for long, rectangular, nested lists of Python numbers. A short list is left to branch on its index."""
    leaves, shape = sequence, [len(sequence)]
    while leaves and set(map(type, leaves)) <= {list, tuple} and len(set(map(len, leaves))) == 1:
        shape.append(len(leaves[0]))
        leaves = [item for row in leaves for item in row]
    if len(leaves) <= 32 or (numbers := _numbers(leaves)) is None:
        return None
    table = ListTable.of(numbers.reshape(shape), *set(map(type, leaves)))
    table._source = sequence
    return table


def _numbers(values: Sequence[Any]) -> np.ndarray | None:
    """The values as an array, if they are numbers that one type of entry holds exactly."""
    types = set(map(type, values))
    if not (types <= WIDE or types in ({bool}, {np.bool_}, {np.float32})):
        return None
    if any(abs(int(item)) > LARGEST_INTEGER for item in values if not isinstance(item, float | np.float32)):
        return None
    return np.array(values)


class Keyed:
    """A dict or a set. Where the keys are integers or tuples of them, a lookup is one in a table over their range."""

    def __init__(self, collection: Any, copy: Callable[[Any], Any]) -> None:
        self._collection, self._copy = collection, copy
        self.stands_for = type(collection)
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
        self._members = Table.of(members, bool)
        if isinstance(collection, dict) and (numbers := _numbers(list(collection.values()))) is not None:
            values = np.zeros(shape, numbers.dtype)
            values[where] = numbers
            self._values = Table.of(values, *set(map(type, collection.values())))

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
        return Symbol(g("and", inside, self._members._index(tuple(index)).node), bool), tuple(index)

    def __contains__(self, key: Any) -> bool:
        if found := self._find(key):
            return bool(found[0])
        return key in (list(self._collection) if len(self) <= FEW else self._collection)

    def __getitem__(self, key: Any) -> Any:
        if self._values is None or not (found := self._find(key)):
            return self._copy(self._collection[key])
        Path.current.get().require(found[0].node)
        return self._values._index(found[1])

    def get(self, key: Any, default: Any = None) -> Any:
        return self.__getitem__(key) if key in self else default

    def keys(self) -> Any:
        return dict.fromkeys(self).keys()

    def values(self) -> list[Any]:
        return [self._copy(value) for value in self._collection.values()]

    def items(self) -> list[tuple[Any, Any]]:
        return list(zip(self, self.values(), strict=True))

    def __iter__(self) -> Iterator[Any]:
        return map(self._copy, self._collection)

    def __len__(self) -> int:
        return len(self._collection)

    def __eq__(self, other: object) -> bool:
        raise Untraceable("it compares a dict or a set")

    __hash__ = None  # type: ignore[assignment]
