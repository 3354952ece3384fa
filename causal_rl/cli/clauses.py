"""Reads the command line's short forms for values, interventions and evidence, such as ``order=5@3``."""

import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

import causal_rl as crl
from causal_rl.errors import ModelError
from causal_rl.scm.timed import Always

_CLAUSE = re.compile(
    r"\s*(?P<name>[^=<>@]+?)\s*(?P<relation><=|>=|==?|<|>)\s*(?P<value>[^@]+?)\s*(@\s*(?P<at>.*?))?\s*"
)
_RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def interventions(texts: Iterable[str]) -> list[crl.Do]:
    return [crl.Do({name: value}, at) for name, value, at in read_clauses(texts, "--do")]


def evidence(texts: Iterable[str]) -> list[crl.Given]:
    return [crl.Given({name: value}, at) for name, value, at in read_clauses(texts, "--given")]


def read_clauses(
    texts: Iterable[str], option: str, timed: bool = True
) -> Iterable[tuple[str, Any, int | range | Always]]:
    """``name=value`` or ``name=value@when``, with commas between several. Evidence may compare instead."""
    for clause in (part for text in texts for part in text.split(",")):
        match = _CLAUSE.fullmatch(clause)
        compares = match and match["relation"] in _RELATIONS
        value: Any = read_number(match["value"]) if match else None
        if (
            not match
            or value is None
            or (compares and option not in ("--given", "--to"))
            or (match["at"] is not None and not timed)
        ):
            later = ", or name=number@step for a later step" if timed else ""
            raise ModelError(f"{option} cannot read `{clause}`. Write name=number{later}.")
        if compares:
            value = _comparison(match["name"], _RELATIONS[match["relation"]], value)
        yield match["name"], value, _timing("0" if match["at"] is None else match["at"], option)


def _comparison(name: str, relation: Callable[[Any, Any], bool], bound: float) -> crl.Mechanism:
    return crl.Mechanism(lambda value: relation(value, bound), [name])


def _timing(text: str, option: str) -> int | range | Always:
    if text.lower() == "always":
        return crl.ALWAYS
    if not (match := re.fullmatch(r"(\d+)(?::(\d+))?", text)):
        raise ModelError(f"{option} cannot read the step `@{text}`. Write @3, @3:6 for steps 3 to 5, or @always.")
    return range(int(match[1]), int(match[2])) if match[2] else int(match[1])


def read_number(text: str) -> float | None:
    text = {"true": "1", "false": "0"}.get(text.lower(), text)
    try:
        return int(text) if re.fullmatch(r"[+-]?\d+", text) else float(text)
    except ValueError:
        return None
