"""What would have happened in one logged episode: Pearl's abduction, action and prediction."""

import copy
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.engine.exact.evaluation import filtered
from causal_rl.engine.exact.transitions import MOST_CASES, Budget
from causal_rl.engine.noise import as_seed
from causal_rl.engine.simulation.estimates import Unmet
from causal_rl.engine.simulation.recording import record_episodes
from causal_rl.engine.threads import thread_count
from causal_rl.engine.twins import OVER, Span, Twin, factual
from causal_rl.errors import ImpossibleEvidence, QueryError, Unsolvable, require_choice, suggestion
from causal_rl.interventions.episodes import plotted, unused
from causal_rl.interventions.logs import Log
from causal_rl.interventions.questions import EPISODES, Method, Question
from causal_rl.interventions.values import Value, combined, difference
from causal_rl.scm.couplings import Noise
from causal_rl.scm.domains import as_count, as_number
from causal_rl.scm.dynamics import is_internal
from causal_rl.scm.evidence import FAR_TAIL
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.pickling import HoldsFunctions
from causal_rl.scm.timed import DoLike
from causal_rl.scm.timeline import timeline
from causal_rl.scm.world import World

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

DRAWS = 200
CHECK = "Check that value, and that `policy` produced the log. If the log's reals were rounded, give a `tolerance`."


@dataclass(frozen=True, eq=False)
class Counterfactual(HoldsFunctions):
    """``value`` is the return that the episode would have had, in expectation over what the log leaves unknown."""

    value: Value
    _factual: Callable[[], Value] = field(repr=False)
    _question: Callable[[], Question] = field(repr=False)
    _seed: int = field(repr=False)
    _listable: bool = field(repr=False)

    @cached_property
    def factual_value(self) -> Value:
        """The return of the logged steps. It is an expectation if the log does not fix their rewards."""
        return self._factual()

    @cached_property
    def trajectories(self) -> "pd.DataFrame":
        """`to_frame` with its default number of draws."""
        return self.to_frame()

    def to_frame(self, episodes: int = DRAWS) -> "pd.DataFrame":
        """Draws of both worlds given the log, with every variable filled in. A pair has the same ``episode``."""
        import pandas as pd

        question = self._question()
        twin = question.world
        assert isinstance(twin, Twin)
        span, plan = twin.span, replace(question.plan("auto"), listable=self._listable)
        ends = [twin.model.time_limit, None if question.discount == 1 else plan.length]
        if question.horizon is None and any(ends):
            plan = replace(plan, horizon=max(span.steps, min(filter(None, ends))))
        names = [
            name for name in [*twin.dynamics.state, *twin.model.action, *twin.dynamics.step] if not is_internal(name)
        ]
        halves = {
            "factual": {name: factual(name) for name in names if name in twin.logged},
            "counterfactual": {name: twin.other(name) for name in names},
        }
        held = tuple(dict.fromkeys([OVER, *(item for half in halves.values() for item in half.values())]))
        recording = record_episodes(plan, as_count(episodes, "episodes", 1), self._seed, thread_count(None), held)
        draws, steps = recording.index
        running = (recording.steps[OVER] == 0) & (steps < (span.scored or np.inf))
        frames = []
        for (world, half), rows in zip(halves.items(), (steps < span.steps, running), strict=True):
            index = {
                unused("world", names): world,
                unused("episode", names): draws[rows],
                unused("step", names): steps[rows],
            }
            frames.append(pd.DataFrame(index | {name: recording.steps[item][rows] for name, item in half.items()}))
        return pd.concat(frames, ignore_index=True).astype({"terminated": bool})

    def plot(self, variables: Collection[str] | None = None) -> "Figure":
        """Both worlds over time, as means with 5% to 95% bands, and the share of each that is still running.

        A draw that has ended keeps its final state and earns 0. Other variables are over the draws still running, for
        as long as 20 are. By default it shows the state, what is observed, the actions and the reward.
        """
        from causal_rl.plots import plot_worlds

        model, frame = self._question().world.model, self.trajectories
        names, (world, episode, step) = plotted(model, variables), frame.columns[:3]
        for name in set(names) - set(frame.columns[3:]):
            raise QueryError(f"`{name}` is not a variable of a step. {suggestion(name, frame.columns[3:])}")
        worlds, lengths = {}, []
        for label, rows in frame.groupby(world, sort=False):
            draws = rows.set_index([episode, step])
            worlds[str(label)] = {name: _by_draw_and_step(draws, name, name in model.state) for name in names}
            lengths.append(np.bincount(rows[episode]))
        return plot_worlds(worlds, lengths)

    def __float__(self) -> float:
        return self.value.mean

    def __repr__(self) -> str:
        return f"Counterfactual({self.value!r}, against {self.factual_value.mean:.8g} in the log)"


def counterfactual(
    model: CausalMDP,
    policy: Any,
    episode: Any,
    *,
    do: DoLike = None,
    discount: float | None = None,
    horizon: int | None = None,
    noise: Noise = "inverse_cdf",
    tolerance: float = 0.0,
    method: Method = "auto",
    episodes: int = EPISODES,
    seed: int | None = 0,
    threads: int | None = None,
) -> Counterfactual:
    """The logged ``episode`` as it would have gone under ``do``, with the same noise.

    ``policy`` produced the log, and decides every action that ``do`` does not force. ``episode`` is a DataFrame with
    a row for each step and any subset of the variables; a last row with only state is evidence, and not a step. The
    return covers the logged steps, or ``horizon`` of them. A world that outlives a terminated log has fresh noise.
    Logged reals match to float32's precision, or to within ``tolerance`` if they were rounded further.

    ``noise`` says how a `Categorical` turns its noise into a value. Both choices give the same laws under any
    intervention, so no data can tell them apart, but their counterfactuals differ.
    """
    require_choice(noise, "noise", Noise)
    if (slack := as_number(tolerance)) is None or not 0 <= slack < np.inf:
        raise QueryError(f"tolerance must be a number, and not negative, not {tolerance!r}.")
    changed, number = Question.of(model, policy, do, None, horizon, discount), as_seed(seed)
    real = World(model, policy)
    log = Log.of(episode, real, changed.horizon)
    evidence, rewarded = log.evidence(real, slack), log.steps_with("reward")
    may_end = real.step(log.steps - 1).can_end and log.columns.get("terminated", [1] * log.steps)[log.steps - 1] != 0
    scored = changed.horizon if horizon is not None or may_end else log.steps
    span = Span(log.steps, scored, rewarded, horizon is None and may_end)

    def question(other: World, span: Span, averaged: bool) -> Question:
        twin = Twin(real, other, span, noise, averaged)
        return Question(twin, evidence, span.scored and max(span.scored, span.steps), changed.discount)

    def value(other: World, span: Span) -> Value:
        try:
            return combined(
                lambda exact: [question(other, span, exact)], difference, method, episodes, number, threads, "auto"
            )
        except Unmet as error:
            raise ImpossibleEvidence(
                f"The model cannot have produced this episode, as far as {episodes:,} particles show: {error.label} "
                f"does not follow from what came before it. {CHECK} If it is only rare, raise `episodes`. "
                "If an earlier continuous draw fixes it, log that draw too."
            ) from None
        except Unsolvable as error:
            raise QueryError(
                f"{error.label} does not pin down its noise, since it does not rise or fall steadily with "
                "one draw. Log the values that it is computed from, such as the next state, or leave it empty."
            ) from None
        except ImpossibleEvidence as error:
            raise (_blame(question(other, span, True), error) if error.moment else error) from None

    logged = replace(span, scored=log.steps, outlives_only=False)
    found = value(changed.world, span)
    listable = found.exact or method == "simulate"
    return Counterfactual(
        found, lambda: value(real, logged), lambda: question(changed.world, span, False), number, listable
    )


def _by_draw_and_step(draws: "pd.DataFrame", name: str, is_state: bool) -> np.ndarray:
    """After a draw's end, a state holds its final value, the reward is 0, and anything else is NaN."""
    table = draws[name].astype(float).unstack().to_numpy()
    if is_state:
        final = draws[f"next_{name}"].groupby(level=0).last().to_numpy()[:, None]
        return np.hstack([np.where(np.isnan(table), final, table), final])
    return np.nan_to_num(table) if name == "reward" else table


def _blame(question: Question, error: ImpossibleEvidence) -> ImpossibleEvidence:
    """Name the first logged value, in causal order, that cannot follow from the others."""
    assert error.moment
    world, moment, partial = question.world, error.moment, copy.copy(question.evidence)
    program = world.step(moment[0]) if moment[1] else world.arrival(moment[0])
    conditions = sorted(partial.at(moment), key=lambda condition: list(program.by_name).index(condition.name))
    for count, condition in enumerate(conditions, 1):
        partial.conditions = question.evidence.conditions | {moment: tuple(conditions[:count])}
        try:
            list(filtered(timeline(world, partial, question.horizon), partial, moment, 1.0, Budget(MOST_CASES)))
        except ImpossibleEvidence:
            return ImpossibleEvidence(
                f"The model cannot have produced this episode: {condition.label} does not follow from what came "
                f"before it. {CHECK}" + FAR_TAIL * (FAR_TAIL in str(error))
            )
    return error
