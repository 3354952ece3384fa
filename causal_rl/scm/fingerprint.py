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
    modules_imported,
    names_read,
    package_of,
)

_digests: dict[int, Hashable] = {}


class Fingerprint:
    """All that a value's behaviour depends on, hashed once. ``live`` says whether a captured value can still change."""

    __slots__ = ("_attributes", "_hash", "_modules", "_parts", "_seen", "live", "nbytes")

    def __init__(self, value: Any) -> None:
        self.live, self.nbytes = False, 0
        self._seen: dict[int, tuple[int, Any]] = {}
        self._modules: dict[types.ModuleType, None] = {}
        self._attributes: set[str] = set()
        try:
            self._parts: Hashable = self._walk(value), *self._module_attributes()
        except Exception:  # It cannot be looked into, so it equals nothing else and is never found in a cache.
            self._parts, self.live = object(), True
        self._hash = hash(self._parts)
        self._seen, self._modules, self._attributes = {}, {}, set()

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fingerprint) and self._hash == other._hash and self._parts == other._parts

    def _walk(self, value: Any) -> Hashable:
        kind = type(value)
        if kind in (int, str, bytes, range, type(None), Fingerprint):
            return value
        if kind in (float, bool, complex) or isinstance(value, np.generic | np.dtype):
            return kind.__name__, repr(value)
        if isinstance(value, types.ModuleType):
            if not is_library(value):
                self.live, self._modules[value] = True, None
            return value
        if id(value) in self._seen:
            return "again", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if kind in (tuple, list, set, frozenset):
            return kind, *map(self._walk, value)
        if kind in (dict, types.MappingProxyType):
            return kind, *((self._walk(key), self._walk(item)) for key, item in value.items())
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
        code = function.__code__
        self._attributes.update(names_read(code)[1], (text for text in code.co_consts if isinstance(text, str)))
        defaults = [function.__defaults__, function.__kwdefaults__]
        return code, self._walk([globals_read(function), cells, defaults, vars(function), modules_imported(function)])

    def _module_attributes(self) -> Iterator[Hashable]:
        """Those of the user's modules that any function met so far names, since a module can be passed around."""
        done: set[tuple[types.ModuleType, str]] = set()
        while pending := [
            (module, name)
            for module in self._modules
            for name in sorted(self._attributes & vars(module).keys())
            if (module, name) not in done
        ]:
            done.update(pending)
            yield from ((name, self._walk(vars(module)[name])) for module, name in pending)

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
