"""Copies of users' functions that no later assignment can change.

A copy has its own globals, closure and defaults, and so do the user's helper functions that it calls. Classes and
modules cannot be copied: their attributes stay live, and `fingerprint` notices when they change.
"""

import copy
import dis
import functools
import inspect
import itertools
import random
import sys
import sysconfig
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from causal_rl.errors import ModelError

_REMEDY = (
    "Declare the draw as a variable, such as crl.Normal(0, 1) or crl.Categorical(probs), and read it as an argument."
)
OWN_NOISE = f"draws random numbers of its own. {_REMEDY}"

CAPTURED = "__captured__"
ATOMS = (int, float, complex, str, bytes, range, type(None), np.generic, np.dtype, types.EllipsisType)
MEMOISED = type(functools.cache(len))

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_DRAWS = {
    "numpy": {"random"},
    "os": {"urandom"},
    "torch": {"rand", "randn", "randint", "randperm", "rand_like", "randn_like", "bernoulli", "multinomial", "normal"},
}
_NAME_READS = ("LOAD_GLOBAL", "LOAD_DEREF")
_ATTRIBUTE_READS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_frozen: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


def capture(value: Any) -> Any:
    if _draws_noise(value):
        raise ModelError(OWN_NOISE)
    if isinstance(value, _GENERATORS):
        raise ModelError(f"A random {type(value).__name__} cannot be part of a model. {_REMEDY}")
    return Copier(value).copy(value)


def freeze(array: np.ndarray) -> np.ndarray:
    """Take over an array that nobody else holds, so that it is never copied or hashed again."""
    array.flags.writeable = False
    _frozen[id(array)] = array
    return array


def is_frozen(array: np.ndarray) -> bool:
    return _frozen.get(id(array)) is array


def package_of(value: Any) -> str:
    name = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
    return str(name).partition(".")[0]


def is_library(value: types.FunctionType | types.ModuleType | type) -> bool:
    """Whether ``value`` is installed code, which is taken never to change."""
    if isinstance(value, types.FunctionType):
        file = value.__globals__.get("__file__")
        return CAPTURED not in value.__globals__ and package_of(value) != "__main__" and _is_installed(file)
    if package_of(value) == "__main__":
        return False
    module = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
    file = getattr(module, "__file__", None)
    return _is_installed(file) if file else package_of(value) in sys.stdlib_module_names | {"numpy", "torch"}


def _is_installed(file: str | None) -> bool:
    return file is not None and (file.startswith(_INSTALLED) or "site-packages" in file)


@functools.lru_cache(maxsize=4096)
def instructions(code: types.CodeType) -> tuple[dis.Instruction, ...]:
    """The instructions of ``code``, and of the lambdas and comprehensions inside it."""
    nested = [instructions(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return sum(nested, tuple(dis.get_instructions(code)))


@functools.lru_cache(maxsize=4096)
def names_read(code: types.CodeType) -> tuple[tuple[str, ...], frozenset[str]]:
    """The globals that ``code`` reads, and the attributes."""
    steps = instructions(code)
    return (
        tuple(dict.fromkeys(step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))),
        frozenset(step.argval for step in steps if step.opname in _ATTRIBUTE_READS),
    )


def globals_read(function: types.FunctionType) -> dict[str, Any]:
    scope = function.__globals__
    return {name: scope[name] for name in names_read(function.__code__)[0] if name in scope}


def modules_imported(function: types.FunctionType) -> list[types.ModuleType]:
    """The modules, already loaded, that ``function`` imports in its body."""
    names = [step.argval for step in instructions(function.__code__) if step.opname == "IMPORT_NAME"]
    return [sys.modules[name] for name in names if name in sys.modules]


def cell_contents(cell: types.CellType) -> list[Any]:
    """What a closure's cell holds, as a list of one item or of none."""
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


class Copier:
    """Copies a function and all that it reads. A subclass puts other things in place of the data and the libraries."""

    def __init__(self, root: Any) -> None:
        self.home = package_of(root) if isinstance(root, types.FunctionType) else None
        self.copies: dict[int, tuple[Any, Any]] = {}  # Holding each original keeps its id from being reused.
        self.memo: dict[int, Any] = {}  # Shared by the deep copies, so that one object has one twin.

    def copy(self, value: Any) -> Any:
        if isinstance(value, ATOMS):
            return value
        if id(value) not in self.copies:
            self.copies[id(value)] = value, self._copy(value)
        return self.copies[id(value)][1]

    def _copy(self, value: Any) -> Any:
        if self.is_own(value):
            return self.function(value)
        if isinstance(value, functools.partial):
            keywords = {name: self.copy(item) for name, item in value.keywords.items()}
            return functools.partial(self.copy(value.func), *map(self.copy, value.args), **keywords)
        if isinstance(value, types.MethodType) and self.is_own(value.__func__):
            return types.MethodType(self.copy(value.__func__), self.copy(value.__self__))
        return self.data(value)

    def is_own(self, value: Any) -> bool:
        """Whether this is the user's function: a model that ships in a package owns that package's helpers."""
        if not isinstance(value, types.FunctionType):
            return False
        return package_of(value) in (self.home, "causal_rl") or not is_library(value)

    def function(self, function: types.FunctionType) -> types.FunctionType:
        scope = {"__builtins__": self.builtins(), "__name__": function.__module__, CAPTURED: True}
        scope["__package__"] = function.__globals__.get("__package__")
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        twin = types.FunctionType(function.__code__, scope, function.__name__, None, cells)
        self.copies[id(function)] = function, twin  # A recursive function finds its twin here.
        self.inspect(function)
        scope.update({name: self.copy(value) for name, value in globals_read(function).items()})
        for name, cell, original in zip(function.__code__.co_freevars, cells, function.__closure__ or (), strict=True):
            for value in cell_contents(original):
                cell.cell_contents = value if name == "__class__" else self.copy(value)
        twin.__defaults__ = tuple(map(self.copy, function.__defaults__ or ())) or None
        twin.__kwdefaults__ = {name: self.copy(value) for name, value in (function.__kwdefaults__ or {}).items()}
        vars(twin).update({name: self.copy(value) for name, value in vars(function).items()})
        return twin

    def builtins(self) -> dict[str, Any]:
        return vars(sys.modules["builtins"])

    def inspect(self, function: types.FunctionType) -> None:
        """A subclass may refuse a function here."""

    def data(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype != object:
            return value if is_frozen(value) else freeze(value.copy())
        if type(value) in (tuple, set, frozenset):
            return type(value)(map(self.copy, value))
        if type(value) in (list, dict):
            twin = type(value)()
            self.copies[id(value)] = value, twin
            if isinstance(twin, list):
                twin.extend(map(self.copy, value))
            else:
                twin.update({self.copy(key): self.copy(item) for key, item in value.items()})
            return twin
        if isinstance(value, MEMOISED) and self.is_own(value.__wrapped__):
            return functools.cache(self.copy(value.__wrapped__))
        if isinstance(value, types.ModuleType) or type(value) is object:
            return value
        if isinstance(value, types.BuiltinMethodType) and type(value.__self__) in (dict, list, np.ndarray):
            return getattr(self.copy(value.__self__), value.__name__)
        try:
            return copy.deepcopy(value, self.memo)
        except (TypeError, RuntimeError):  # It holds a lock, a file or the like, and so stays live.
            self.memo.pop(id(value), None)
            return value


def _draws_noise(root: Any) -> bool:
    """Whether calling ``root`` can reach a generator, which no exact answer and no shared noise could account for."""
    if not callable(root):
        return False
    is_own, pending = Copier(root).is_own, [root, _call_method(root)]
    found = {id(value): value for value in pending}
    attributes: set[str] = set()
    while pending:
        value = pending.pop()
        if is_own(value) and not attributes >= (read := names_read(value.__code__)[1]):
            attributes |= read
            pending.extend(found.values())  # More of what was found already is now within reach.
        parts = list(_reads(value)) if is_own(value) else _parts(value, attributes)
        if _is_source_of_noise(value, attributes) or (is_own(value) and _calls_library_noise(value, parts)):
            return True
        for part in parts:
            if not isinstance(part, ATOMS) and id(part) not in found:
                found[id(part)] = part
                pending.append(part)
    return False


def _is_source_of_noise(value: Any, attributes: set[str]) -> bool:
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        return value.__name__ == "rvs" or _is_source_of_noise(value.__self__, {value.__name__})
    if isinstance(value, types.ModuleType):
        return value.__name__ in ("random", "numpy.random", "secrets")
    return isinstance(value, _GENERATORS) or (isinstance(value, Space) and "sample" in attributes)


def _calls_library_noise(function: types.FunctionType, read: list[Any]) -> bool:
    draws = [_DRAWS.get(item.__name__, ()) for item in read if isinstance(item, types.ModuleType)]
    return not names_read(function.__code__)[1].isdisjoint({"rvs"}.union(*draws))


def _reads(function: types.FunctionType) -> Iterator[Any]:
    """What a function refers to. An object whose name is always followed by a dot is never called itself."""
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    named = globals_read(function) | {name: value for name, cell in cells for value in cell_contents(cell)}
    pairs = itertools.pairwise(instructions(code))
    bare = {step.argval for step, after in pairs if step.opname in _NAME_READS and after.opname not in _ATTRIBUTE_READS}
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    yield from (*named.values(), *defaults, *modules_imported(function))
    yield from map(_call_method, [*(named[name] for name in bare & named.keys()), *defaults])


def _parts(value: Any, attributes: set[str]) -> list[Any]:
    """What code that reads only these ``attributes`` can get from ``value``, which is no function of the user's."""
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        parts = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, staticmethod | classmethod | MEMOISED | property):
        parts = [value.fget if isinstance(value, property) else value.__wrapped__]
    elif isinstance(value, list | tuple | dict):
        parts = [item for item in (value.values() if isinstance(value, dict) else value) if not isinstance(item, ATOMS)]
    else:
        owner = value if isinstance(value, types.ModuleType | type) else type(value)
        own = owner is types.SimpleNamespace or not is_library(owner)
        names = attributes if own else attributes & {"action_space", "np_random"}
        parts = [inspect.getattr_static(value, name, None) for name in names]
    return [*parts, *map(_call_method, parts)]


def _call_method(value: Any) -> Any:
    return type(value).__call__ if callable(value) and not is_library(type(value)) else None
