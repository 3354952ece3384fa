"""Targeting options: an agent cannot set a variable, so it steers there (Lyle et al., Definition 5)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.engine.columns import Columns, take
from causal_rl.engine.noise import as_seed
from causal_rl.engine.simulation.recording import Recording, record_episodes
from causal_rl.engine.steering.courses import Course
from causal_rl.engine.steering.grids import Grid
from causal_rl.engine.steering.routes import Route
from causal_rl.errors import QueryError, Unreachable, suggestion
from causal_rl.interventions.episodes import unused
from causal_rl.interventions.goals import Goal, GoalLike
from causal_rl.interventions.questions import Question
from causal_rl.interventions.solutions import Over, only_reachable
from causal_rl.interventions.steering import course_and_start, moves_continuously, steering_question
from causal_rl.scm.capture import freeze
from causal_rl.scm.domains import FLAG, Domain, as_count, as_number
from causal_rl.scm.dynamics import Dynamics
from causal_rl.scm.handovers import Handover
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.overrides import natural
from causal_rl.scm.pickling import HoldsFunctions
from causal_rl.scm.policies import GridPolicy, TablePolicy
from causal_rl.scm.timed import DoLike, GivenLike
from causal_rl.scm.variables import Variable, declare
from causal_rl.scm.world import World

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

TRIALS = 1000


@dataclass(frozen=True, eq=False)
class TargetingOption(HoldsFunctions):
    """A policy that steers to a set of states, and stops there.

    ``success_probability`` is from the model's start, and ``expected_steps`` and `termination` are over the episodes
    that arrive. ``steps`` holds the expected steps from everywhere, with the axes of ``policy``. In a continuous
    model the option is not ``exact``: its figures come from rollouts, and ``stderr`` is that of ``expected_steps``.
    """

    policy: TablePolicy
    expected_steps: float
    success_probability: float
    steps: np.ndarray
    exact: bool
    stderr: float
    _goal: Goal = field(repr=False)
    _question: Question = field(repr=False)
    _arrivals: Callable[[], tuple[Columns, np.ndarray]] = field(repr=False)

    @cached_property
    def termination(self) -> "pd.Series":
        """The law of the state in which the option stops, indexed by the state variables."""
        return state_series(*self._arrivals())

    def then(self, policy: Any) -> Handover:
        """Steer until the first arrival, and follow ``policy`` from that step on."""
        return Handover(self.policy, self._goal.mechanism, policy, self.expected_steps)

    def route(self, seed: int | None = 0) -> "pd.DataFrame":
        """The states of one simulated attempt, a row for each step, from the start to where it stops."""
        import pandas as pd

        columns = _attempts(self._question, self._goal, self.policy, self.steps, 1, seed)[0].steps
        path = {name: np.append(columns[name], columns[f"next_{name}"][-1]) for name in self._goal.model.state}
        there = np.append(self._goal(path)[:-1], True)
        return pd.DataFrame(path).iloc[: there.argmax() + 1].rename_axis(unused("step", path))

    def to_frame(self) -> "pd.DataFrame":
        """A row for each state from which the target can be reached, with the action and the expected steps."""
        import pandas as pd

        levels = self.policy.levels
        grids = np.meshgrid(*map(np.asarray, levels.values()), indexing="ij", copy=False)
        columns = dict(zip(levels, grids, strict=True)) | self.policy.tables
        columns[unused("steps", columns)] = self.steps
        return pd.DataFrame({name: column[~np.isnan(self.steps)] for name, column in columns.items()})

    def plot(self, *variables: str, seed: int | None = 0) -> "Figure":
        """The expected steps and the actions over one or two ``variables``, with one `route` drawn on."""
        from causal_rl.plots import plot_tables

        route = {name: column.to_numpy() for name, column in self.route(seed).items()}
        tables = {"expected steps": self.steps} | self.policy.tables
        drawn = set(variables or list(self.policy.levels)[:2]) <= set(route)
        return plot_tables(tables, self.policy.levels, variables, route if drawn else None, lowest=True)

    def __repr__(self) -> str:
        steps = f"{self.expected_steps:.8g}" if self.exact else f"{self.expected_steps:.4g} ± {self.stderr:.2g}"
        arriving = f"arriving with probability {self.success_probability:.6g}"
        return f"TargetingOption(to {self._goal.label}: {steps} steps, {arriving})"


def target(
    model: CausalMDP,
    goal: GoalLike,
    *,
    do: DoLike = None,
    given: GivenLike = None,
    over: Over = "domain",
    full_state: bool = False,
    resolution: int | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    seed: int | None = 0,
    threads: int | None = None,
) -> TargetingOption:
    """The policy that is likeliest to reach ``goal`` and, among those, takes the fewest expected steps.

    ``goal`` maps some state variables to values, ranges (low, high) or predicates, or is one predicate on the state.
    ``do`` and ``given`` change the start. The model's horizon and time limit play no part.

    A continuous model is solved on a grid with ``resolution`` nodes along each real variable, within ``bounds`` where
    a domain has none. The policy is then tried on the true model, from ``seed``.
    """
    question = steering_question(model, do, given, full_state, "target")
    wanted, reachable = Goal.of(model, goal), only_reachable(over)
    if moves_continuously(question.world.step(0)):
        return _on_grid(question, wanted, resolution, bounds or {}, seed)
    course, start = course_and_start(question, reachable, threads)
    marked = wanted(course.states.decode(np.arange(course.states.size)))
    if not marked.any():
        raise Unreachable(f"No declared state meets the target ({wanted.label}). Loosen it.")
    route = course.terrain.route(marked)
    if not start @ route.chances > 0:
        raise Unreachable(
            f"No policy reaches {wanted.label} from the start. Pick another target or start, or use `do` to set it.",
            as_states(course.states.decode(np.flatnonzero(marked)[:1000])),
        )
    return exact_option(question, wanted, course, start, route, lambda: marked)


def exact_option(
    question: Question, goal: Goal, course: Course, start: np.ndarray, route: Route, marked: Callable[[], np.ndarray]
) -> TargetingOption:
    def arrivals() -> tuple[Columns, np.ndarray]:
        codes, mass = course.terrain.arrivals(route, marked(), start)
        return course.states.decode(codes), mass

    tables = {name: freeze(table) for name, table in course.actions.decode(course.table(route.actions, 0)).items()}
    policy = TablePolicy(course.levels, tables, False, course.table(np.ones(len(start), bool), False), course.cut)
    chance, steps = route.from_start(start)
    return TargetingOption(
        policy, steps, chance, course.table(route.steps, np.nan), True, 0.0, goal, question, arrivals
    )


def as_states(columns: Columns) -> list[dict[str, Any]]:
    return [
        dict(zip(columns, row, strict=True))
        for row in zip(*(column.tolist() for column in columns.values()), strict=True)
    ]


def state_series(states: Columns, probabilities: np.ndarray) -> "pd.Series":
    import pandas as pd

    return pd.DataFrame(states).set_index(list(states)).assign(probability=probabilities)["probability"]


def _on_grid(
    question: Question, goal: Goal, resolution: int | None, bounds: Mapping[str, tuple[float, float]], seed: int | None
) -> TargetingOption:
    """By default, an option that often fails in the true model gets one more try on a finer grid."""
    program = question.world.step(0)
    domains = dict(program.domains)
    for name, pair in bounds.items():
        if name not in domains:
            raise QueryError(f"`bounds` names `{name}`, which is no state or action. {suggestion(name, domains)}")
        low, high = map(as_number, pair) if np.shape(pair) == (2,) else (None, None)
        if low is None or high is None:
            raise QueryError(f"The bounds of `{name}` must be a pair (low, high), not {pair!r}.")
        if domains[name].integer:
            low, high = math.ceil(max(low, domains[name].low)), math.floor(min(high, domains[name].high))
        domains[name] = Domain(domains[name].integer, max(low, domains[name].low), min(high, domains[name].high))
        if not domains[name].low < domains[name].high:
            raise QueryError(
                f"The bounds {pair} leave nothing of `{name}`'s range {program.domains[name]}. Widen them."
            )
    grid = Grid(program, domains, None if resolution is None else as_count(resolution, "resolution", 2))
    option = _tried(question, goal, grid, seed)
    if resolution is None and option.success_probability < 0.98 and grid.can_be_finer:
        finer = _tried(question, goal, Grid(program, domains, 2 * grid.resolution - 1), seed)
        option = max(option, finer, key=lambda item: item.success_probability)
    if not option.success_probability:
        raise grid.failure or Unreachable(
            f"No policy was found that reaches {goal.label}: none of {TRIALS:,} attempts arrived. "
            "Widen the target, or raise `resolution` if it is small."
        )
    return option


def _tried(question: Question, goal: Goal, grid: Grid, seed: int | None) -> TargetingOption:
    tables, foreseen = grid.steer(goal)
    policy = GridPolicy({name: axis.tolist() for name, axis in grid.axes.items()}, tables, False)
    recording, firsts, lasts = _attempts(question, goal, policy, foreseen, TRIALS, seed)
    at_once = goal(firsts)
    arrived = at_once | goal(lasts)
    steps = np.where(at_once, 0, recording.lengths)[arrived]
    ends = take({name: np.where(at_once, firsts[name], lasts[name]) for name in firsts}, arrived)
    mean = float(steps.mean()) if len(steps) else math.nan
    stderr = float(steps.std(ddof=1)) / math.sqrt(len(steps)) if len(steps) > 1 else math.inf
    weights = np.ones(len(steps)) / max(len(steps), 1)
    return TargetingOption(
        policy, mean, float(arrived.mean()), foreseen, False, stderr, goal, question, lambda: (ends, weights)
    )


def _attempts(
    question: Question, goal: Goal, policy: TablePolicy, steps: np.ndarray, count: int, seed: int | None
) -> tuple[Recording, Columns, Columns]:
    """Episodes that end on arrival, or long after it was due, with the first and the last state of each."""
    model, test = goal.model, goal.mechanism

    def stop() -> tuple[tuple[Variable, ...], Dynamics]:
        there = declare("(there)", test, FLAG, test.reads)
        ahead = declare(
            "(there next)",
            test.renamed({name: f"next_{name}" for name in model.state}),
            FLAG,
            [*model.variables, *model.params],
        )
        ends = Mechanism(lambda *reasons: max(reasons), [natural("terminated"), there.name, ahead.name])
        return (declare("terminated", ends, FLAG, ends.reads),), Dynamics(step={there.name: there, ahead.name: ahead})

    world = World(model, policy, question.world.do).forcing(goal, stop)
    patience = min(200 + 5 * int(np.nan_to_num(steps).max()), 4_000_000 // count)
    plan = replace(question, world=world, horizon=patience).plan("numpy" if count == 1 else "auto")
    recording = record_episodes(plan, count, as_seed(seed), 1)
    ends = np.cumsum(recording.lengths)
    firsts = {name: recording.steps[name][ends - recording.lengths] for name in model.state}
    return recording, firsts, {name: recording.steps[f"next_{name}"][ends - 1] for name in model.state}
