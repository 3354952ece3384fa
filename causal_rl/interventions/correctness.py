"""How far a Q-function is from Q* under interventions on the start (Lyle et al., Definition 4 and Equation 2).

The error under an intervention is an average of the errors at single states, and setting every state variable picks
out any one of them. So the worst intervention is found at the worst state, with no search over subsets.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.engine.functions import evaluate
from causal_rl.engine.steering.courses import Course
from causal_rl.errors import ModelError, QueryError, listing
from causal_rl.interventions.episodes import unused
from causal_rl.interventions.solutions import Over, Solution, only_reachable, solve
from causal_rl.interventions.steering import course_and_start, start_under, steering_question
from causal_rl.scm.distributions import Categorical
from causal_rl.scm.mechanisms import Mechanism, is_torch_module
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.pickling import HoldsFunctions
from causal_rl.scm.policies import TablePolicy
from causal_rl.scm.timed import Do, DoLike
from causal_rl.scm.variables import Variable, declare

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class _Errors:
    """One model's max_a |Q − Q*| as ``[step, state]``: NaN where it is terminal, or was left out as unreachable.

    ``covered`` marks the states that were not left out at step 0.
    """

    model: CausalMDP
    course: Course
    by_step: np.ndarray
    covered: np.ndarray

    @property
    def by_state(self) -> np.ndarray:
        return np.fmax.reduce(self.by_step)

    def under(self, do: DoLike) -> float:
        codes, mass = start_under(self.model, do, "under")
        if len(outside := codes[~self.covered[codes]]):
            when = " at step 0" if self.model.horizon else ""
            raise QueryError(
                f'{self.course.states.describe(outside[0])} is not reachable{when}. Use over="domain" to cover it.'
            )
        return float(mass @ np.nan_to_num(self.by_step[0, codes]))


@dataclass(frozen=True, eq=False)
class CausalError(HoldsFunctions):
    """``epsilon`` is the largest expected max_a |Q − Q*| under any intervention on the start, and ``worst`` attains it.

    Over a family of models it is the largest in any, that of ``worst_model``, an index. It is within ``error_bound``.
    """

    epsilon: float
    worst: Do
    worst_model: int
    error_bound: float
    _members: list[_Errors] = field(repr=False)

    @cached_property
    def start_error(self) -> float:
        """Equation 2: the expected error from a model's own start, in the model of the family where that is largest."""
        return self.under(None)

    def under(self, do: DoLike) -> float:
        """The expected error under one intervention on the start, in the model where that is largest."""
        return max(member.under(do) for member in self._members)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each non-terminal state, with its error, worst first. A family also has a ``model`` column."""
        import pandas as pd

        frames = []
        for index, member in enumerate(self._members):
            codes = np.flatnonzero(~np.isnan(member.by_state))
            states = member.course.states.decode(codes)
            which = {unused("model", states): index} if len(self._members) > 1 else {}
            frames.append(pd.DataFrame(which | states | {unused("error", states): member.by_state[codes]}))
        frame = pd.concat(frames)
        return frame.sort_values(frames[0].columns[-1], ascending=False, kind="stable", ignore_index=True)

    def plot(self, *variables: str) -> "Figure":
        """The error in the worst model over one or two ``variables``, with the others at their worst."""
        from causal_rl.plots import plot_tables

        member = self._members[self.worst_model]
        levels = {name: member.course.levels[name] for name in member.model.state}
        return plot_tables({"max |Q − Q*|": member.by_state.reshape(member.course.states.shape)}, levels, variables)

    def __float__(self) -> float:
        return self.epsilon

    def __repr__(self) -> str:
        family = f" in model {self.worst_model}" if len(self._members) > 1 else ""
        usual = f"{self.start_error:.6g} from the start"
        return f"CausalError(epsilon {self.epsilon:.6g} under {self.worst!r}{family}; {usual})"


def causal_error(
    model: CausalMDP | Sequence[CausalMDP],
    q: Any,
    *,
    over: Over = "domain",
    full_state: bool = False,
    threads: int | None = None,
) -> CausalError:
    """The least ε for which ``q`` is causally correct, in one model or in each of a family.

    ``q`` is a table shaped as `Solution.q` or as ``[state, action]``, a result that has a ``q``, a function of named
    variables and the actions, a function of the variables alone that returns a value for each action, or a torch module
    that does. With a horizon, ``over="reachable"`` judges a state at the steps when it can occur. A ``q`` with no step
    axis is that of step 0. A learner's ``q`` reads only what is observed, and is the same whatever is hidden.
    """
    models = list(model) if isinstance(model, Sequence) else [model]
    if not models:
        raise QueryError("The family of models is empty. Pass at least one.")
    members, bound = [], 0.0
    for member in models:
        question = steering_question(member, None, None, full_state, "causal_error")
        course, start = course_and_start(question, only_reachable(over), threads)
        best = solve(member, over=over, full_state=full_state, threads=threads)
        members.append(_errors(member, course, start, best, q, only_reachable(over)))
        bound = max(bound, best.error_bound)
    filled = [np.nan_to_num(member.by_step, nan=-1.0) for member in members]
    which = int(np.argmax([errors.max() for errors in filled]))
    if (epsilon := float(filled[which].max())) < 0:
        raise QueryError("Every state is terminal, so there is no error to measure.")
    step, code = divmod(filled[which].argmax(), filled[which].shape[1])
    worst = {name: column.item() for name, column in members[which].course.states.decode(np.array([code])).items()}
    return CausalError(epsilon, Do(worst, int(step)), which, bound, members)


def _errors(model: CausalMDP, course: Course, start: np.ndarray, best: Solution, q: Any, reachable: bool) -> _Errors:
    live, by_step, covered = ~course.terrain.terminal(start), [], []
    stages = _occurring(course, start) if reachable and model.horizon else [np.ones(len(live), bool)]
    optima = best.q.reshape(len(best.q) if best.policy.timed else 1, -1, course.actions.size)
    for occurs, estimate, optimum in zip(stages, _estimates(model, course, q), optima, strict=False):
        gaps = course.averaged(partial(_gaps, estimate, optimum), live & occurs)
        if not (finite := np.isfinite(gaps)).all():
            state = course.states.describe(course.terrain.codes[finite.argmin()])
            raise ModelError(
                f"`q` is {'NaN' if np.isnan(gaps[finite.argmin()]) else 'infinite'} at {state}. Give it a value there."
            )
        by_state, absent = np.full(course.states.size, np.nan), course.terrain.codes[~occurs]
        by_state[course.entering] = gaps if course.entry is None else course.entry @ gaps
        by_state[absent] = np.nan
        covered.append(~np.isnan(by_state))
        by_state[course.terrain.codes[~live]] = np.nan
        by_step.append(by_state)
    return _Errors(model, course, np.array(by_step), covered[0])


def _gaps(estimate: Callable[[np.ndarray], np.ndarray], optimum: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.abs(estimate(places) - optimum[places]).max(axis=1)


def _occurring(course: Course, start: np.ndarray) -> Iterator[np.ndarray]:
    """Which decisions some policy can come to at step 0, at step 1, and so on."""
    occurs, tables = start > 0, course.terrain.tables
    while True:
        yield occurs
        occurs = tables.transitions.T @ occurs.repeat(tables.actions).astype(float) > 0


def _estimates(model: CausalMDP, course: Course, q: Any) -> list[Callable[[np.ndarray], np.ndarray]]:
    """For each step that ``q`` has, a function from places of the table to a row of values for each."""
    if isinstance(q, Solution):
        q = q.q[0] if q.policy.timed and len(q.q) != model.horizon else q.q
    elif not callable(q) and hasattr(q, "q"):
        policy, q = getattr(q, "policy", None), q.q
        if isinstance(policy, TablePolicy) and set(policy.levels) == set(model.observe) <= set(course.levels):
            if list(policy.levels.items()) != list(course.levels.items()):
                return _by_observation(model, course, np.asarray(q), policy)
    if isinstance(q, Mechanism) or (callable(q) and not hasattr(q, "__array__")):
        return [partial(_called, model, course, q)]
    try:
        table = np.asarray(q.detach().cpu() if hasattr(q, "detach") else q, dtype=float)
    except (TypeError, ValueError):
        raise ModelError(
            f"`q` must be a table, a function, a torch module or a result with a `q`, not {type(q).__name__}."
        ) from None
    full, flat = course.shape + course.actions.shape, (math.prod(course.shape), course.actions.size)
    if model.horizon and table.shape == (model.horizon, *full):
        return [rows.reshape(flat).__getitem__ for rows in table]
    if table.shape not in (full, flat, ()):
        axes = listing([*course.levels, *model.action])
        raise ModelError(
            f"`q` has shape {table.shape}. With an axis for each of {axes}, it must be {full}, or else {flat}."
        )
    return [np.broadcast_to(table, flat if table.shape != full else full).reshape(flat).__getitem__]


def _by_observation(
    model: CausalMDP, course: Course, q: np.ndarray, policy: TablePolicy
) -> list[Callable[[np.ndarray], np.ndarray]]:
    """For a learner's ``q``, which has the axes of its ``policy``, and so none for what is hidden."""
    if q.shape[policy.timed + len(policy.levels) :] != course.actions.shape:
        raise ModelError(
            f"`q` has shape {q.shape}, which does not end in this model's actions, {course.actions.shape}."
        )

    def estimate(table: np.ndarray, places: np.ndarray) -> np.ndarray:
        columns = _decoded(course, places)
        for name, levels in policy.levels.items():
            if len(missing := columns[name][~np.isin(columns[name], levels)]):
                raise ModelError(f"`q` has no values for `{name}` = {missing[0]}. Pass a function that covers it.")
        index = tuple(np.searchsorted(levels, columns[name]) for name, levels in policy.levels.items())
        return table[index].reshape(-1, course.actions.size)

    return [
        partial(estimate, table) for table in (q[: len(q) if len(q) == model.horizon else 1] if policy.timed else [q])
    ]


def _decoded(course: Course, places: np.ndarray) -> dict[str, np.ndarray]:
    indices = np.unravel_index(places, course.shape)
    return {
        name: np.asarray(levels)[index] for (name, levels), index in zip(course.levels.items(), indices, strict=True)
    }


class _Scores(Categorical):
    """A row of numbers that need not be probabilities."""

    form = "a value for each action, or else take the action as an argument"

    def valid(self, probs: Any) -> Any:
        return True


def _called(model: CausalMDP, course: Course, q: Any, places: np.ndarray) -> np.ndarray:
    columns, count = _decoded(course, places), course.actions.size
    domains: dict[str, Any] = {**dict.fromkeys(columns), **model.dynamics.state, **model.action_domains}
    variable = declare("q", Mechanism(q, model.observe) if is_torch_module(q) else q, None, [*domains, *model.params])
    if set(variable.parents).intersection(model.action):
        choices = course.actions.decode(np.tile(np.arange(count), len(places)))
        pairs = {name: column.repeat(count) for name, column in columns.items()} | choices
        return evaluate(variable, pairs, domains, model.params).reshape(-1, count)
    scores = evaluate(Variable("q", _Scores(variable.law.parameters[0]), None, "q"), columns, domains, model.params)
    if scores.shape[1] != count:
        raise ModelError(f"`q` gives {scores.shape[1]} values, but there are {count} actions. Give one for each.")
    return scores
