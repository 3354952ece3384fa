"""Changes a study's config from text, as ``--set name=value`` does."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from causal_rl.errors import QueryError, suggestion

Config = TypeVar("Config")
TRUTHS = {"true": True, "false": False}
KINDS = {bool: "true or false", NoneType: "none", int: "a whole number", float: "a number", str: "text"}


def with_settings(config: Config, settings: Iterable[str]) -> Config:
    """Each setting is ``name=value``, read by the field's type. A dot leads into a nested config.

    A tuple is written with commas, or as JSON. All take effect together, so their order does not matter.
    """
    texts = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise QueryError(f"A setting is written name=value, and `{setting}` has no `=`.")
        texts[name.strip().replace("-", "_")] = text.strip()
    known = list(_names(config))
    for name in texts:
        if name not in known:
            raise QueryError(f"The study has no setting `{name}`. {suggestion(name, known)}")
    return _changed(config, texts, "")


def _names(config: Any) -> Iterable[str]:
    for field in fields(config):
        value = getattr(config, field.name)
        yield from (f"{field.name}.{name}" for name in _names(value)) if is_dataclass(value) else [field.name]


def _changed(config: Any, texts: Mapping[str, str], prefix: str) -> Any:
    changes, kinds = {}, get_type_hints(type(config))
    for field in fields(config):
        name, value, kind = prefix + field.name, getattr(config, field.name), kinds[field.name]
        if is_dataclass(value):
            changes[field.name] = _changed(value, texts, f"{name}.")
        elif name in texts:
            try:
                changes[field.name] = _read(texts[name], kind)
            except (ValueError, KeyError, ArithmeticError):
                raise QueryError(f"`{name}` takes {_wording(kind)}, not `{texts[name]}`.") from None
    return replace(config, **changes)


def _read(text: str, kind: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is tuple:
        items = json.loads(text) if text.startswith("[") else list(filter(None, map(str.strip, text.split(","))))
        texts = [item if isinstance(item, str) else json.dumps(item) for item in items]
        kinds = parts[:1] * len(texts) if parts[-1] is Ellipsis else parts
        return tuple(_read(*pair) for pair in zip(texts, kinds, strict=True))
    if origin in (Union, UnionType):
        if NoneType in parts and text.lower() in ("none", "null"):
            return None
        return _read(text, float if float in parts else parts[0])
    if origin is Literal:
        return {str(choice): choice for choice in parts}[text]
    if kind is bool:
        return TRUTHS[text.lower()]
    if kind is int and Decimal(text) % 1 == 0:
        return int(Decimal(text))
    if kind is str or (kind is float and Decimal(text).is_finite()):
        return kind(text)
    raise ValueError(text)


def _wording(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is tuple:
        return f"a list ({', '.join('and so on' if part is Ellipsis else _wording(part) for part in parts)})"
    if origin is Literal:
        return f"one of {', '.join(map(str, parts))}"
    return " or ".join(map(_wording, parts)) if origin in (Union, UnionType) else KINDS.get(kind, "a value from Python")
