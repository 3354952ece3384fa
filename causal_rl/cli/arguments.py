"""Finds the models, environments, policies and goals that the command line names."""

import difflib
import functools
import inspect
import math
import re
import runpy
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import gymnasium

import causal_rl as crl
from causal_rl import envs
from causal_rl.cli.clauses import read_clauses, read_number
from causal_rl.errors import CausalRLError, ModelError, listing, suggestion


def load_model(source: str, params: Iterable[str] = ()) -> crl.CausalMDP:
    """A ready model's name, or ``file.py:name``. The name may be left out of a file that has one model.

    ``params`` set the arguments of a function in a file, and the params of the model.
    """
    values = {name: value for name, value, _ in read_clauses(params, "--param", timed=False)}
    found = _named(source)
    arguments = inspect.signature(found).parameters if inspect.isfunction(found) and file_and_name(source) else ()
    taken = {name: value for name, value in values.items() if name in arguments}
    if not isinstance(found := _made(found, taken), crl.CausalMDP):
        raise ModelError(f"`{source}` is not a CausalMDP, or a function that makes one with no more than --param.")
    return found.with_params({name: value for name, value in values.items() if name not in taken})


def load_environment(source: str) -> crl.CausalMDP | gymnasium.Env | str:
    """What `load_model` takes, an environment as ``file.py:name``, or a Gymnasium id, which is left as it is."""
    if not file_and_name(source) and not _means_ready_model(source):
        return source
    if not isinstance(found := _made(_named(source), {}), crl.CausalMDP | gymnasium.Env):
        raise ModelError(f"`{source}` is not an environment or a CausalMDP, and does not make one without arguments.")
    return found


def load_expert(source: str) -> Callable[[Any], Any]:
    """A function from an observation to an action, as ``file.py:name``."""
    if not (split := file_and_name(source)) or not split[1] or not callable(found := named_in_file(*split)):
        raise ModelError(f"`{source}` is not an expert. Give file.py:name, for a function of one observation.")
    return found


def _means_ready_model(source: str) -> bool:
    """Whether it is a ready model's name, or else is close to one and has none of the marks of a Gymnasium id."""
    if (name := source.replace("-", "_")) in envs.MODELS:
        return True
    if re.search(r"[:/]|-v\d+$", source) or any(spec.name == source for spec in gymnasium.registry.values()):
        return False
    return bool(difflib.get_close_matches(name.lower(), envs.MODELS))


def _named(source: str) -> Any:
    if split := file_and_name(source):
        return named_in_file(*split)
    if (name := source.replace("-", "_")) in envs.MODELS:
        return envs.MODELS[name]
    raise ModelError(f"`{source}` is neither a ready model nor file.py:name. {suggestion(name, envs.MODELS)}")


def _made(found: Any, arguments: dict[str, Any]) -> Any:
    """What a function or an environment's class makes, if it needs no more than these arguments."""
    maker = inspect.isfunction(found) or (inspect.isclass(found) and issubclass(found, gymnasium.Env))
    if not maker:
        return found
    try:
        inspect.signature(found).bind(**arguments)
    except TypeError:
        return found
    return found(**arguments)


def load_policy(text: str, source: str, model: crl.CausalMDP, optimal: Callable[[], Any]) -> Any:
    if split := file_and_name(text):
        return named_in_file(*split)
    if "=" in text:
        return {name: value for name, value, _ in read_clauses([text], "--policy", timed=False)}
    if (constant := read_number(text)) is not None:
        return constant
    beside = (
        {name: item for name, item in _run(split[0]).items() if name[0] != "_"}
        if (split := file_and_name(source))
        else {}
    )
    known = envs.POLICIES | beside
    if text in known:
        return known[text]
    if text not in ("optimal", "random"):
        functions = [name for name, item in known.items() if inspect.isfunction(item)]
        raise ModelError(f"There is no policy `{text}`. {suggestion(text, ['optimal', 'random', *functions])}")
    return optimal() if text == "optimal" else _uniformly_random(model)


def goal(texts: Iterable[str], source: str) -> Any:
    """Values and comparisons, all of which must hold, or the name of a predicate."""
    texts = list(texts)
    if len(texts) == 1 and (split := file_and_name(texts[0])):
        return named_in_file(*split)
    if len(texts) == 1 and texts[0].isidentifier() and (split := file_and_name(source)):
        return named_in_file(split[0], texts[0])
    wanted: dict[str, Any] = {}
    for name, value, _ in read_clauses(texts, "--to", timed=False):
        if name in wanted and not all(isinstance(item, crl.Mechanism) for item in (value, wanted[name])):
            raise ModelError(f"--to gives `{name}` a value and something more. Keep the value, or compare twice.")
        wanted[name] = _both(wanted[name], value) if name in wanted else value
    return wanted


def _both(first: crl.Mechanism, second: crl.Mechanism) -> crl.Mechanism:
    one, other = first.fn, second.fn
    return crl.Mechanism(lambda value: one(value) & other(value), first.parents)


def _uniformly_random(model: crl.CausalMDP) -> dict[str, Any]:
    policy: dict[str, Any] = {}
    for name, domain in model.action_domains.items():
        if not domain.high - domain.low < (2**20 if domain.integer else math.inf):
            raise ModelError(f"`{name}` has too wide a range to draw from evenly. Name a policy with --policy.")
        policy[name] = (
            crl.Categorical([1 / domain.size] * domain.size, int(domain.low))
            if domain.integer
            else crl.Uniform(domain.low, domain.high)
        )
    return policy


def file_and_name(text: str) -> tuple[str, str] | None:
    match = re.fullmatch(r"(.*\.py)(?::(.*))?", text)
    return match and (match[1], match[2] or "")


@functools.cache
def _run(file: str) -> dict[str, Any]:
    if not Path(file).is_file():
        raise ModelError(f"There is no file {file}.")
    sys.path.insert(0, str(Path(file).resolve().parent))
    try:
        return runpy.run_path(file, run_name="__model__")
    except CausalRLError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        raise ModelError(
            f"{file} failed{f' at line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"
        ) from error


def named_in_file(file: str, name: str) -> Any:
    scope = _run(file)
    models = [key for key, item in scope.items() if isinstance(item, crl.CausalMDP)]
    if not name and len(models) != 1:
        raise ModelError(f"{file} defines {listing(models) or 'no model'}. Say which you mean, as in {file}:name.")
    if name and name not in scope:
        raise ModelError(
            f"{file} does not define `{name}`. {suggestion(name, [key for key in scope if key[0] != '_'])}"
        )
    return scope[name or models[0]]
