"""Each of the forms in which users have a policy, turned into a mechanism for each action variable."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from causal_rl.errors import ModelError, listing, suggestion
from causal_rl.scm.distributions import SUM_TOLERANCE, Categorical, Distribution
from causal_rl.scm.domains import Domain
from causal_rl.scm.mechanisms import Mechanism, is_torch_module
from causal_rl.scm.policies import Composite, Known, Policy, TablePolicy, table_reader, unwrap
from causal_rl.scm.scipy_laws import is_scipy_law
from causal_rl.scm.variables import as_batch


def as_policy(
    policy: Any, actions: Mapping[str, Domain], observed: Mapping[str, Domain | None], known: Known
) -> Policy:
    """Any kind of policy as a `Policy` whose ``action`` holds a declaration for each action variable."""
    policy = unwrap(policy)
    if isinstance(policy, Composite):
        return policy.composed(lambda part: as_policy(part, actions, observed, known), known)
    if isinstance(policy, TablePolicy):
        policy = policy.declared()
    if isinstance(policy, Policy):
        own = policy
        inner = as_policy(own.action, actions, observed, {**known, **dict.fromkeys([*own.memory, *own.step])})
        parts = ({**getattr(own, part), **getattr(inner, part)} for part in ("memory", "initial", "step"))
        return Policy(inner.action, *parts)
    if isinstance(policy, Mapping) and policy and all(isinstance(key, str) for key in policy):
        return _action_by_action(policy, actions, observed, known)
    if isinstance(policy, Mapping):
        policy = Mechanism(_dictionary_reader(dict(policy)), list(observed))
    elif is_torch_module(policy):
        policy = Mechanism(policy, list(observed))
    elif isinstance(policy, list | tuple) or (hasattr(policy, "shape") and policy.shape):
        return _from_array(policy, actions, observed)
    elif isinstance(policy, Distribution) or is_scipy_law(policy) or not callable(policy):
        if not isinstance(policy, Mechanism):
            if len(actions) > 1:
                raise ModelError(
                    f"The actions are {listing(actions)}. Give the policy as a dict, with an entry for each."
                )
            return Policy(dict.fromkeys(actions, policy))
    return Policy(_from_function(policy, actions, known))


def _dictionary_reader(table: dict[Any, Any]) -> Callable[..., Any]:
    tuples = isinstance(next(iter(table), None), tuple)
    return lambda *values: table[values if tuples else values[0]]


def _action_by_action(
    policy: Mapping[str, Any], actions: Mapping[str, Domain], observed: Mapping[str, Any], known: Known
) -> Policy:
    for name in policy.keys() - actions.keys():
        raise ModelError(f"The policy sets `{name}`, which is not an action. {suggestion(name, actions)}")
    if missing := [name for name in actions if name not in policy]:
        raise ModelError(f"The policy does not set {listing(missing)}. Give it an entry for each action.")
    parts = [as_policy(policy[name], {name: domain}, observed, known) for name, domain in actions.items()]
    fields = ("action", "memory", "initial", "step")
    return Policy(*({key: item for part in parts for key, item in getattr(part, name).items()} for name in fields))


def _from_array(policy: Any, actions: Mapping[str, Domain], observed: Mapping[str, Domain | None]) -> Policy:
    """Actions with an axis for each observed variable, or probabilities with a further axis for the action."""
    try:
        table = np.asarray(policy.detach().cpu() if hasattr(policy, "detach") else policy)
    except ValueError:
        raise ModelError("The rows of the policy's table differ in length. Make it rectangular.") from None
    if table.dtype.kind not in "biuf":
        raise ModelError(f"A policy table holds numbers, not {table.dtype}.")
    if continuous := [name for name, domain in observed.items() if domain and not domain.integer]:
        raise ModelError(f"A table cannot be the policy, because {listing(continuous)} is continuous. Use a function.")
    sizes = [*table.shape, *[0] * len(observed)]
    levels: list[Sequence[Any]] = [
        range(int(domain.low), int(domain.high) + 1) if domain else range(size)
        for domain, size in zip(observed.values(), sizes, strict=False)
    ]
    shape, (name, domain) = tuple(map(len, levels)), next(iter(actions.items()))
    read = Mechanism(table_reader(table, levels), list(observed)) if table.shape[: len(shape)] == shape else None
    if read and len(actions) == 1 and table.shape == shape:
        return Policy({name: read})
    if read and len(actions) == 1 and domain.integer and table.shape == (*shape, domain.size):
        # A row of zeros is the custom for a terminal state. It is an error only if an episode has to act there.
        if not table.any() or not _are_probabilities(table[table.any(axis=-1)]):
            raise ModelError(
                f"The policy's table has a column for each value of `{name}`, so its rows must be probabilities that "
                "sum to 1. If it holds Q-values, pass table.argmax(-1)."
            )
        return Policy({name: Categorical(read, int(domain.low))})
    if read and len(actions) > 1 and table.shape == (*shape, len(actions)):
        columns = zip(actions, np.moveaxis(table, -1, 0), strict=True)
        return Policy({name: Mechanism(table_reader(column, levels), list(observed)) for name, column in columns})
    wider = f"{(*shape, len(actions))}" if len(actions) > 1 else f"{shape}"
    mixed = f", or {(*shape, domain.size)} for probabilities" if len(actions) == 1 and domain.integer else ""
    raise ModelError(
        f"The policy's table has shape {table.shape}. With an axis for each of {listing(observed)}, "
        f"it must be {wider}{mixed}."
    )


def _are_probabilities(rows: np.ndarray) -> bool:
    return bool(rows.min() >= 0 and np.abs(rows.sum(axis=-1, dtype=float) - 1).max() <= SUM_TOLERANCE)


def _from_function(policy: Any, actions: Mapping[str, Domain], known: Known) -> dict[str, Any]:
    mechanism = policy if isinstance(policy, Mechanism) else Mechanism(policy)
    name, domain = next(iter(actions.items()))
    if len(actions) == 1 and not (mechanism.batched and domain.integer):
        return {name: mechanism}
    try:
        mechanism = mechanism.captured(known)
    except ModelError as error:
        raise ModelError(f"The policy {error}") from None
    if len(actions) > 1:
        return _split(mechanism, actions)
    scores = _probe(mechanism, known)
    if scores is None or scores.ndim < 2 or scores.shape[1] == 1:
        return {name: mechanism}
    if scores.shape[1:] != (domain.size,):
        raise ModelError(f"The policy gives {scores.shape[1]} scores, but `{name}` has {domain.size} values.")
    if _are_probabilities(scores):
        return {name: Categorical(mechanism, int(domain.low))}
    score, low = mechanism.fn, domain.low
    return {name: Mechanism(lambda *columns: low + _best(np.asarray(score(*columns))), mechanism.reads, True)}


def _best(scores: np.ndarray) -> np.ndarray:
    unusable = np.isnan(scores).any(axis=1)
    return np.where(unusable, math.nan, scores.argmax(axis=1)) if unusable.any() else scores.argmax(axis=1)


def _probe(mechanism: Mechanism, known: Known) -> np.ndarray | None:
    """A batched policy's output on a few inputs, to see what form it has. If it fails, running it will say why."""

    def column(source: Any) -> Any:
        if source is not None and not isinstance(source, Domain):
            return as_batch(source, 7)
        domain = source or Domain(True, 0, 1)
        middle = min(max(0, domain.low), domain.high)
        return np.linspace(max(domain.low, middle - 9), min(domain.high, middle + 9), 7).astype(domain.dtype)

    try:
        return np.asarray(mechanism.fn(*(column(known.get(parent)) for parent in mechanism.reads)))
    except Exception:
        return None


def _split(mechanism: Mechanism, actions: Collection[str]) -> dict[str, Any]:
    """One mechanism for each action, from a function that returns them all: in order, or as a dict."""
    fn, batched, count = mechanism.fn, mechanism.batched, len(actions)

    def part(index: int, name: str) -> Callable[..., Any]:
        def action(*values: Any) -> Any:
            chosen = fn(*values)
            if type(chosen) is dict:
                return chosen[name]
            if batched and not isinstance(chosen, list | tuple):
                chosen = np.asarray(chosen).T
            if len(chosen) != count:
                raise ValueError(f"the policy must return {count} actions")
            return chosen[index]

        return action

    return {name: Mechanism(part(index, name), mechanism.reads, batched) for index, name in enumerate(actions)}
