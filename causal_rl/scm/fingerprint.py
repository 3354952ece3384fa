"""Keys for caches: two values with the same fingerprint behave in the same way."""

import functools
import hashlib
import types
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from causal_rl.scm.capture import (
    CAPTURED,
    MEMOISED,
    cell_contents,
    globals_read,
    is_frozen,
    is_library,
    names_read,
    package_of,
)

_digests: dict[int, Hashable] = {}


class Fingerprint:
    """All that a value's behaviour depends on, hashed once. ``live`` says whether a captured value can still change."""

    __slots__ = ("_hash", "_parts", "_seen", "live", "nbytes")

    def __init__(self, value: Any) -> None:
        self.live, self.nbytes = False, 0
        self._seen: dict[int, tuple[int, Any]] = {}
        try:
            self._parts = self._walk(value)
        except Exception:  # It cannot be looked into, so it equals nothing else and is never found in a cache.
            self._parts, self.live = object(), True
        self._hash = hash(self._parts)
        self._seen = {}

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fingerprint) and self._hash == other._hash and self._parts == other._parts

    def _walk(self, value: Any, attributes: frozenset[str] = frozenset()) -> Hashable:
        kind = type(value)
        if kind in (int, str, bytes, range, type(None), Fingerprint):
            return value
        if kind in (float, bool, complex) or isinstance(value, np.generic | np.dtype):
            return kind.__name__, repr(value)
        if isinstance(value, types.ModuleType):
            return value.__name__ if is_library(value) else self._module(value, attributes)
        if id(value) in self._seen:
            return "again", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if kind in (tuple, list, set, frozenset):
            return kind, *(self._walk(item, attributes) for item in value)
        if kind is dict:
            return kind, *((self._walk(key), self._walk(item, attributes)) for key, item in value.items())
        if kind is np.ndarray and value.dtype != object:
            self.nbytes += value.nbytes
            return _digest(value)
        if kind is types.FunctionType:
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        return self._object(value)

    def _function(self, function: types.FunctionType) -> Hashable:
        if is_library(function) and not function.__closure__ and function.__name__ != "<lambda>":
            return function
        self.live |= CAPTURED not in function.__globals__
        cells = [cell_contents(cell) for cell in function.__closure__ or ()]
        read = [globals_read(function), cells, function.__defaults__, function.__kwdefaults__]
        return function.__code__, self._walk(read, names_read(function.__code__)[1])

    def _module(self, module: types.ModuleType, attributes: frozenset[str]) -> Hashable:
        self.live = True
        read = {name: vars(module)[name] for name in sorted(attributes) if name in vars(module)}
        return module.__name__, *((name, self._walk(item, attributes - {name})) for name, item in read.items())

    def _class(self, kind: type) -> Hashable:
        if package_of(kind) == "causal_rl" or is_library(kind):
            return kind
        self.live = True
        own = {
            name: item
            for name, item in vars(kind).items()
            if name != "_abc_impl" and (not name.startswith("__") or isinstance(item, types.FunctionType))
        }
        return kind, self._walk([kind.__bases__, own])

    def _object(self, value: Any) -> Hashable:
        if isinstance(value, property | functools.cached_property):
            return self._walk(value.fget if isinstance(value, property) else value.func)
        if isinstance(value, staticmethod | classmethod | MEMOISED):
            return self._walk(value.__wrapped__)
        if isinstance(value, types.MethodType):
            return self._walk([value.__func__, value.__self__])
        if package_of(type(value)) == "torch" and hasattr(value, "detach"):
            return self._walk(value.detach().cpu().numpy())
        if type(value) is object or type(value).__name__.endswith(("_descriptor", "_tuplegetter", "ufunc")):
            return value
        recipe = value.__reduce_ex__(4)  # What pickle would store is all the state that the object has.
        if isinstance(recipe, str):
            return value
        return self._walk([type(value), *(list(part) if isinstance(part, Iterator) else part for part in recipe[1:])])


def _digest(array: np.ndarray) -> Hashable:
    if id(array) in _digests:
        return _digests[id(array)]
    content = hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()
    digest = array.dtype.str, array.shape, content
    if is_frozen(array):
        _digests[id(array)] = digest
        weakref.finalize(array, _digests.pop, id(array))
    return digest
