"""A digest of a study's code, so that runs from before an edit are not mixed with those after it."""

import hashlib
import inspect
from collections.abc import Iterator, Mapping
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

CONSTANTS = (Number, str, bytes, tuple, np.ndarray)


def digest(*code: Any) -> str:
    """Of functions and classes, what is bound to them, and the constants and own functions that they name.

    Lists, dicts and other objects that they name are left out, since a cache or a counter changes as they run.
    """
    return hashlib.sha256("\n".join(_parts(code, set())).encode()).hexdigest()[:12]


def _parts(item: Any, seen: set[int]) -> Iterator[str]:
    if isinstance(item, np.ndarray):
        yield hashlib.sha256(item.tobytes()).hexdigest() if item.dtype != object else "objects"
    elif item is None or isinstance(item, Number | str | bytes):
        yield repr(item)
    elif id(item) not in seen:
        seen.add(id(item))
        if inspect.isclass(item) or inspect.isfunction(item):
            yield _source(item)
        for part in _holds(item):
            yield from _parts(part, seen)


def _holds(item: Any) -> list[Any]:
    if isinstance(item, tuple | list):
        return list(item)
    if isinstance(item, Mapping):
        return [*item, *item.values()]
    if isinstance(item, partial):
        return [item.func, *item.args, *item.keywords, *item.keywords.values()]
    if inspect.ismethod(item):
        return [item.__func__, *_settings(item.__self__)]
    if hasattr(item, "__wrapped__"):
        return [item.__wrapped__]
    if inspect.isclass(item):
        return _settings(item)
    if not inspect.isfunction(item):
        return [type(item).__call__, *_settings(item)] if callable(item) else []
    named = [item.__globals__.get(name) for name in _names(item.__code__)]
    named += inspect.getclosurevars(item).nonlocals.values()
    own = [part for part in named if callable(part) and getattr(part, "__module__", None) == item.__module__]
    return [*(item.__defaults__ or ()), *own, *(part for part in named if isinstance(part, CONSTANTS))]


def _settings(owner: Any) -> list[Any]:
    fields = getattr(owner, "__dict__", {})
    return [part for name, part in fields.items() if name[0] != "_" and isinstance(part, CONSTANTS)]


def _names(code: Any) -> list[str]:
    return [*code.co_names, *(name for inner in filter(inspect.iscode, code.co_consts) for name in _names(inner))]


def _source(item: Any) -> str:
    """What was typed at a prompt has no source, and its bytecode stands in."""
    try:
        return inspect.getsource(item)
    except (OSError, TypeError):
        code = getattr(item, "__code__", None)
        literals = code and [part for part in code.co_consts if isinstance(part, Number | str)]
        return f"{item.__qualname__} {code and code.co_code!r} {literals}"
