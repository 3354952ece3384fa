"""An intervention on the start, carried out by steering: draw a state from its law, and go there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Discrete

from causal_rl.engine.columns import Columns
from causal_rl.engine.exact.codes import Codes
from causal_rl.engine.steering.courses import Course
from causal_rl.errors import NotEnumerable, Unreachable
from causal_rl.interventions.goals import Goal
from causal_rl.interventions.options import TargetingOption, as_states, exact_option, state_series
from causal_rl.interventions.solutions import Over, only_reachable
from causal_rl.interventions.steering import course_and_start, start_under, steering_question
from causal_rl.progress import progress
from causal_rl.scm.capture import freeze
from causal_rl.scm.distributions import Listed
from causal_rl.scm.handovers import Handover
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.outcomes import Outcomes
from causal_rl.scm.pickling import HoldsFunctions
from causal_rl.scm.policies import Policy, TablePolicy, extended
from causal_rl.scm.timed import DoLike

if TYPE_CHECKING:
    import pandas as pd

MOST_ENTRIES = 2**27


@dataclass(frozen=True, eq=False)
class Realization(HoldsFunctions):
    """A mixture of options, one for each state that the intervention can give. ``realization[i]`` is one of them.

    Option i is chosen with ``weights[i]``. One that may fail is chosen more often, so that among the episodes that
    arrive, `termination` is exactly the interventional law. ``expected_steps`` is over those episodes too.
    """

    policy: Policy
    weights: np.ndarray
    expected_steps: float
    success_probability: float
    _states: Columns = field(repr=False)
    _figures: dict[str, np.ndarray] = field(repr=False)
    _arrived: Mechanism = field(repr=False)
    _option: Callable[[dict[str, Any]], TargetingOption] = field(repr=False)

    @property
    def termination(self) -> "pd.Series":
        """The law of the state in which the mixture stops, indexed by the state variables."""
        arriving = self.weights * self._figures["success_probability"]
        return state_series(self._states, arriving / arriving.sum())

    @property
    def options(self) -> Sequence[TargetingOption]:
        return list(self)

    def then(self, policy: Any) -> Handover:
        """Pick an option, steer until it arrives, and follow ``policy`` from that step on."""
        return Handover(self.policy, self._arrived, policy, float(self._figures["expected_steps"].max()))

    def to_frame(self) -> "pd.DataFrame":
        """A row for each option: its target, the probability of ending there, its weight, and its own figures."""
        return self.termination.to_frame().assign(weight=self.weights, **self._figures).reset_index()

    def __getitem__(self, index: int) -> TargetingOption:
        return self._option({name: column[index].item() for name, column in self._states.items()})

    def __iter__(self) -> Iterator[TargetingOption]:
        return (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        return len(self.weights)

    def __repr__(self) -> str:
        arriving = f"arriving with probability {self.success_probability:.6g}"
        return f"Realization({len(self):,} options: {self.expected_steps:.8g} steps, {arriving})"


def realize(
    model: CausalMDP, do: DoLike, *, over: Over = "domain", full_state: bool = False, threads: int | None = None
) -> Realization:
    """The mixture of options that, from the model's own start, ends in the start law that ``do`` would give.

    If no policy reaches some state of that law, it raises `Unreachable`, which lists them all.
    """
    question = steering_question(model, None, None, full_state, "realize")
    course, start = course_and_start(question, only_reachable(over), threads)
    targets, law = start_under(model, do, "realize")
    if (entries := len(targets) * int(np.prod(course.shape))) > MOST_ENTRIES:
        raise NotEnumerable(
            f"Options to {len(targets):,} states take {entries:,} entries, and the limit is {MOST_ENTRIES:,}. "
            "Set more of the start's variables, so that fewer states remain."
        )
    largest = course.actions.size + max(abs(domain.low) for domain in course.actions.domains.values())
    actions = np.zeros((len(targets), *course.shape), np.min_scalar_type(-1 - largest))
    chances, steps = np.zeros(len(targets)), np.zeros(len(targets))
    with progress("Steering", len(targets)) as advance:
        for index, route in course.terrain.routes(targets):
            actions[index], (chances[index], steps[index]) = course.table(route.actions, 0), route.from_start(start)
            advance(1)
    if not chances.all():
        raise _unreachable(course.states, targets[chances == 0], float(law[chances == 0].sum()))

    def option(state: dict[str, Any]) -> TargetingOption:
        marked = np.arange(course.states.size) == course.states.encode(state)
        return exact_option(
            question, Goal.of(model, state), course, start, course.terrain.route(marked), lambda: marked
        )

    weights, states = law / chances / (law / chances).sum(), course.states.decode(targets)
    policy, arrived = _mixture(course, actions, weights, states)
    figures = {"expected_steps": steps, "success_probability": chances}
    return Realization(policy, weights, float(law @ steps), float(weights @ chances), states, figures, arrived, option)


def _mixture(course: Course, actions: np.ndarray, weights: np.ndarray, states: Columns) -> tuple[Policy, Mechanism]:
    """A policy that remembers which option it drew, and the test of having reached that option's target."""
    drawn, count = "(option)", len(weights)
    tables = {name: freeze(table) for name, table in course.actions.decode(actions).items()}
    solved = course.table(np.ones(len(course.terrain.codes), bool), False)[None]
    filled, _ = extended(tables, solved, [1 + list(course.levels).index(name) for name in course.cut])
    steering = TablePolicy({drawn: range(count), **course.levels}, filled, False, cut=course.cut)
    pick, keep = Listed(Outcomes.dense(np.arange(count), weights[None])), Mechanism(lambda index: index, [drawn])
    columns = list(states.values())

    def arrived(index: int, *values: int) -> bool:
        return min(column[index] == value for column, value in zip(columns, values, strict=True))

    return Policy(steering, {drawn: Discrete(count)}, {drawn: pick}, {f"next_{drawn}": keep}), Mechanism(
        arrived, [drawn, *states]
    )


def _unreachable(states: Codes, codes: np.ndarray, share: float) -> Unreachable:
    named = "; ".join(map(states.describe, codes[:5])) + (f"; and {len(codes) - 5:,} more" if len(codes) > 5 else "")
    return Unreachable(
        f"No policy reaches {share:.0%} of what this intervention gives: {named}. Only `do` can put an episode there.",
        as_states(states.decode(codes)),
    )
