"""A copy of a function in which every library and table that it reads is a stand-in."""

import builtins
import dataclasses
import enum
import functools
import itertools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from causal_rl.engine.tracing.expressions import Untraceable
from causal_rl.engine.tracing.library import call_library, symbolic
from causal_rl.engine.tracing.lookups import ArrayTable, Keyed, sequence_table
from causal_rl.scm.capture import MEMOISED, Copier, instructions, is_library, package_of

# What a function could do to see that a symbol is no number, or to carry a value from one call to the next.
_REFUSED = {
    "PUSH_EXC_INFO": "it has a try or with block",
    "MATCH_CLASS": "it matches on a type",
    "STORE_GLOBAL": "it assigns to a global",
    "STORE_ATTR": "it assigns to an attribute",
}


class Rebinder(Copier):
    def builtins(self) -> dict[str, Any]:
        return _BUILTINS | {"__import__": lambda *arguments: self.copy(builtins.__import__(*arguments))}

    def inspect(self, function: types.FunctionType) -> None:
        code = function.__code__
        for before, step in itertools.pairwise(instructions(code)):
            if step.opname in _REFUSED:
                raise Untraceable(_REFUSED[step.opname])
            if step.opname == "IS_OP" and not (before.opname == "LOAD_CONST" and before.argval is None):
                if before.opname == "LOAD_CONST" or package_of(function) != "causal_rl":
                    raise Untraceable("it compares with `is`")
            if step.opname == "STORE_DEREF" and step.argval in code.co_freevars:
                raise Untraceable("it assigns to a nonlocal")

    def data(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray and value.dtype.kind in "biuf" and value.size:
            return ArrayTable.of(value, value.dtype.type) if value.ndim else value[()]
        if kind in (list, tuple):
            return sequence_table(value) or (_FixedList if kind is list else tuple)(map(self.copy, value))
        if kind in (dict, set, frozenset):
            return Keyed(value, self.copy)
        if (
            isinstance(value, enum.Enum)
            or kind is object
            or (isinstance(value, type) and issubclass(value, BaseException))
        ):
            return value
        if isinstance(value, MEMOISED):  # A symbol must never reach the cache.
            return lambda *arguments: (self.copy(value.__wrapped__) if symbolic(arguments) else value)(*arguments)
        if isinstance(value, types.BuiltinMethodType) and type(value.__self__) is dict:
            return getattr(self.copy(value.__self__), value.__name__)
        if isinstance(value, types.ModuleType | type | types.SimpleNamespace) or _is_own_object(value):
            return View(value, self)
        if callable(value):
            return _guarded(value)
        raise Untraceable(f"it reads a {kind.__name__}")


def _is_own_object(value: Any) -> bool:
    """Whether this is a plain record of the user's, and not a container with behaviour of its own."""
    bases = [base for base in type(value).__mro__ if base not in (object, tuple)]
    return all(package_of(base) in ("causal_rl", "abc", "typing") or not is_library(base) for base in bases)


class _FixedList(list):
    """Every way through the function must start from the same list."""

    def _refuse(self, *arguments: Any) -> Any:
        raise Untraceable("it changes a list that outlives the call")

    append = extend = insert = pop = remove = clear = sort = reverse = _refuse  # type: ignore[assignment]
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse


class View:
    """A module, a class or an object, whose attributes become stand-ins as they are read."""

    def __init__(self, target: Any, rebinder: Rebinder) -> None:
        self.__wrapped__, self.__rebinder__ = target, rebinder

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array"):
            raise AttributeError(name)
        return self.__rebinder__.copy(getattr(self.__wrapped__, name))

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        target = self.__wrapped__
        if not isinstance(target, type):
            return self.__rebinder__.copy(target.__call__)(*arguments, **options)
        if hasattr(target, "_fields") or (dataclasses.is_dataclass(target) and not hasattr(target, "__post_init__")):
            return target(*arguments, **options)
        return call_library(target, *arguments, **options)

    def __getitem__(self, key: Any) -> Any:
        target = self.__wrapped__
        if isinstance(target, tuple):
            return self.__rebinder__.copy(target[key])
        return self.__rebinder__.copy(target.__getitem__)(key)

    def __iter__(self) -> Any:
        return map(self.__rebinder__.copy, self.__wrapped__)

    def __bool__(self) -> bool:
        return bool(self.__wrapped__)

    def __eq__(self, other: object) -> bool:
        raise Untraceable(f"it compares a {type(self.__wrapped__).__name__}")

    __hash__ = None  # type: ignore[assignment]


def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    stand_in = functools.partial(call_library, function)
    stand_in.__wrapped__ = function  # type: ignore[attr-defined]
    return stand_in


_PLAIN = {"dict", "list", "tuple"}
_BUILTINS = {
    name: _guarded(value)
    if callable(value) and name not in _PLAIN and not (isinstance(value, type) and issubclass(value, BaseException))
    else value
    for name, value in vars(builtins).items()
}
