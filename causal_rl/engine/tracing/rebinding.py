"""A copy of a function in which every library and table that it reads is a stand-in."""

import builtins
import dataclasses
import enum
import types
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from causal_rl.engine.tracing.arrays import Array, stand_in
from causal_rl.engine.tracing.expressions import Untraceable
from causal_rl.engine.tracing.library import call_library, symbolic
from causal_rl.engine.tracing.lookups import Keyed, Table, sequence_table
from causal_rl.engine.tracing.symbols import Symbol
from causal_rl.scm.capture import MEMOISED, Copier, instructions, is_library, package_of

# What a function could do to see that a symbol is no number, or to carry a value from one call to the next.
_REFUSED = {
    "PUSH_EXC_INFO": "it has a try or with block",
    "MATCH_CLASS": "it matches on a type",
    "MATCH_MAPPING": "it matches on a mapping",
    "STORE_GLOBAL": "it assigns to a global",
    "STORE_ATTR": "it assigns to an attribute",
}
# Calling these once, while tracing, is not the same as calling them at every step.
_IMPURE_PACKAGES = {
    "time",
    "datetime",
    "os",
    "posix",
    "nt",
    "sys",
    "logging",
    "warnings",
    "_warnings",
    "uuid",
    "random",
}
_IMPURE_BUILTINS = {"print", "input", "open", "id", "eval", "exec", "globals", "locals", "vars", "setattr", "super"}


class Rebinder(Copier):
    def builtins(self) -> dict[str, Any]:
        return _Builtins(self)

    def inspect(self, function: types.FunctionType) -> None:
        code = function.__code__
        steps = [step for step in instructions(code) if step.opname != "EXTENDED_ARG"]
        for place, step in enumerate(steps):
            if step.opname in _REFUSED:
                raise Untraceable(_REFUSED[step.opname])
            if step.opname == "IS_OP" and not _has_one_identity(function, *steps[place - 2 : place]):
                raise Untraceable("it compares with `is`")
            if step.opname == "STORE_DEREF" and step.argval in code.co_freevars:
                raise Untraceable("it assigns to a nonlocal")

    def data(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, Symbol | Array | Table | Keyed | View | _FixedList | enum.Enum) or kind is object:
            return value
        if isinstance(value, np.ndarray):
            return stand_in(value)
        if kind in (list, tuple):
            return sequence_table(value) or (_FixedList if kind is list else tuple)(map(self.copy, value))
        if kind in (dict, OrderedDict, types.MappingProxyType, set, frozenset):
            return Keyed(value, self.copy)
        if isinstance(value, tuple) and _is_record(kind):
            return tuple.__new__(kind, map(self.copy, value))
        if isinstance(value, tuple):
            return _TupleView(value, self)
        if isinstance(value, type) and (value in (dict, list, tuple) or issubclass(value, BaseException)):
            return value
        if isinstance(value, MEMOISED):  # A symbol must never reach the cache.
            return lambda *arguments: self.copy(
                (self.copy(value.__wrapped__) if symbolic(arguments) else value)(*arguments)
            )
        if isinstance(value, types.BuiltinMethodType) and type(value.__self__) in (dict, list, set, np.ndarray):
            return getattr(self.copy(value.__self__), value.__name__)
        if package_of(value) in _IMPURE_PACKAGES:
            raise Untraceable(f"it uses {package_of(value)}")
        if callable(value) or isinstance(value, types.ModuleType | types.SimpleNamespace | Space) or _is_own(kind):
            return View(value, self)
        raise Untraceable(f"it reads a {kind.__name__}")


def _has_one_identity(function: types.FunctionType, first: Any, last: Any) -> bool:
    """Whether the instructions before an ``is`` load something that has no stand-in: None, or an enum's member."""
    if last.opname == "LOAD_CONST":
        return last.argval is None
    owner = function.__globals__.get(first.argval) if first.opname == "LOAD_GLOBAL" else None
    return (last.opname == "LOAD_ATTR" and isinstance(owner, enum.EnumType)) or package_of(function) == "causal_rl"


def _is_own(kind: type) -> bool:
    """Whether this is a plain class of the user's, and not a container with behaviour of its own."""
    bases = [base for base in kind.__mro__ if base not in (object, tuple)]
    return all(package_of(base) in ("causal_rl", "abc", "typing") or not is_library(base) for base in bases)


def _is_record(kind: type) -> bool:
    """Whether this is a named tuple or a dataclass into which the user wrote no method, so that it may hold symbols."""
    methods = [
        item.__func__ if isinstance(item, staticmethod) else item.fget if isinstance(item, property) else item
        for base in kind.__mro__
        for item in vars(base).values()
    ]
    generated = (
        item.__code__.co_filename == "<string>" or _is_library_code(item)
        for item in methods
        if isinstance(item, types.FunctionType)
    )
    return (hasattr(kind, "_fields") or dataclasses.is_dataclass(kind)) and all(generated)


def _is_library_code(function: types.FunctionType) -> bool:
    return function.__globals__.get("__name__") in ("collections", "dataclasses", "reprlib")


class _Builtins(dict):
    """The builtins, each made a stand-in when it is first read."""

    def __init__(self, rebinder: Rebinder) -> None:
        super().__init__(__import__=lambda *arguments: rebinder.copy(builtins.__import__(*arguments)))
        self.rebinder = rebinder

    def __missing__(self, name: str) -> Any:
        if name in _IMPURE_BUILTINS:
            raise Untraceable(f"it calls {name}")
        return self.rebinder.copy(vars(builtins)[name])


class _FixedList(list):
    """Every way through the function must start from the same list."""

    def _refuse(self, *arguments: Any) -> Any:
        raise Untraceable("it changes a list that outlives the call")

    append = extend = insert = pop = remove = clear = sort = reverse = _refuse  # type: ignore[assignment]
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse


class View:
    """A module, a class, an object or a library function, whose attributes become stand-ins as they are read."""

    def __init__(self, target: Any, rebinder: Rebinder) -> None:
        self.__wrapped__, self.__rebinder__ = target, rebinder

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array"):
            raise AttributeError(name)
        return self.__rebinder__.copy(getattr(self.__wrapped__, name))

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        target = self.__wrapped__
        if target is getattr and isinstance(arguments[0], View):
            return getattr(*arguments)
        if isinstance(target, enum.EnumType) or (isinstance(target, type) and _is_record(target)):
            return target(*arguments, **options)
        if _is_own(type(target)):
            return self.__getattr__("__call__")(*arguments, **options)
        return call_library(target, *arguments, **options)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(self.__wrapped__, enum.EnumType):
            return self.__wrapped__[key]
        return self.__getattr__("__getitem__")(key)

    def __contains__(self, item: Any) -> bool:
        return self.__getattr__("__contains__")(item)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__rebinder__.copy, self.__wrapped__)

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __bool__(self) -> bool:
        return bool(self.__wrapped__)

    def __eq__(self, other: object) -> bool:
        if not isinstance(self.__wrapped__, type | types.BuiltinFunctionType | np.ufunc):
            raise Untraceable(f"it compares a {type(self.__wrapped__).__name__}")
        return self.__wrapped__ == (other.__wrapped__ if isinstance(other, View) else other)

    __hash__ = None  # type: ignore[assignment]


class _TupleView(View, Sequence):
    """A named tuple with methods."""

    def __getitem__(self, key: Any) -> Any:
        if type(self.__wrapped__).__getitem__ is not tuple.__getitem__:
            return super().__getitem__(key)
        return self.__rebinder__.copy(self.__wrapped__[key])
