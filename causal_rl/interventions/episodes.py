"""Whole episodes, with every variable kept."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.engine.noise import as_seed
from causal_rl.engine.simulation.recording import Recording, record_episodes
from causal_rl.engine.simulation.runner import Engine
from causal_rl.engine.threads import thread_count
from causal_rl.errors import QueryError, suggestion
from causal_rl.interventions.questions import Question
from causal_rl.scm.domains import as_count
from causal_rl.scm.model import CausalMDP, require_model
from causal_rl.scm.timed import DoLike, GivenLike
from causal_rl.scm.world import World

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Episodes:
    """Simulated episodes. ``episodes["x"]`` is a variable at every step of each, end to end."""

    model: CausalMDP = field(repr=False)
    _recording: Recording
    _reads: tuple[str, ...] | None = None

    @property
    def returns(self) -> np.ndarray:
        """Each episode's discounted return."""
        return self._recording.returns

    @property
    def lengths(self) -> np.ndarray:
        return self._recording.lengths

    def to_frame(self, hidden: bool = True) -> "pd.DataFrame":
        """A row for each step. Without ``hidden``, only what an agent could have logged."""
        import pandas as pd

        model, columns = self.model, self._recording.steps
        columns = columns | {name: np.repeat(column, self.lengths) for name, column in self._recording.start.items()}
        if not hidden:
            following = [f"next_{name}" for name in model.observe if name in model.state]
            columns = {
                name: columns[name] for name in [*model.observe, *model.action, "reward", *following, "terminated"]
            }
        index = dict(zip((unused("episode", columns), unused("step", columns)), self._recording.index, strict=True))
        frame = pd.DataFrame(index | columns | {"terminated": columns["terminated"].astype(bool)})
        if self._reads is not None:
            frame.attrs["policy_reads"] = list(self._reads)
        return frame

    def plot(self, variables: Collection[str] | None = None, episodes: int = 20) -> "Figure":
        """The first few episodes over time: by default their state, what is observed, the actions and the reward.

        A state variable goes on to its final value. If lengths differ, a last panel has the share of all still running.
        """
        from causal_rl.plots import plot_series

        ends = np.cumsum(self.lengths[: as_count(episodes, "episodes", 1)])
        series = {name: np.split(self[name], ends)[:-1] for name in plotted(self.model, variables)}
        for name in series.keys() & self.model.state.keys():
            series[name] = list(map(np.append, series[name], self[f"next_{name}"][ends - 1]))
        return plot_series(series, self.lengths)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._recording.steps:
            raise QueryError(f"`{name}` is not a variable of a step. {suggestion(name, self._recording.steps)}")
        return self._recording.steps[name]

    __iter__ = None

    def __len__(self) -> int:
        return len(self.returns)

    def __repr__(self) -> str:
        return f"Episodes({len(self):,} episodes, {self.lengths.sum():,} steps, mean return {self.returns.mean():.6g})"


def rollout(
    model: CausalMDP,
    policy: Any,
    *,
    episodes: int = 1,
    do: DoLike = None,
    given: GivenLike = None,
    horizon: int | None = None,
    discount: float | None = None,
    seed: int | None = 0,
    threads: int | None = None,
    engine: Engine = "auto",
) -> Episodes:
    """Simulate ``episodes``, each until it terminates or meets the horizon or the model's time limit.

    With none of those, an episode lasts until the discount has made its rewards negligible. The same seed gives the
    same noise under any ``do``. Under ``given``, episodes of a continuous model may share a beginning.
    """
    limits = [require_model(model).horizon if horizon is None else as_count(horizon, "horizon", 1), model.time_limit]
    horizon = min((limit for limit in limits if limit), default=None)
    question = Question.of(model, policy, do, given, horizon, discount)
    plan = question.plan(engine)
    if horizon is None and question.discount < 1:
        plan = replace(plan, horizon=max(plan.length, plan.last[0] + 1))
    recording = record_episodes(plan, as_count(episodes, "episodes", 1), as_seed(seed), thread_count(threads))
    return Episodes(model, recording, _policy_reads(plan.world))


def _policy_reads(world: World) -> tuple[str, ...] | None:
    """The variables that the actions read. With a memory, one step does not tell."""
    model, agent = world.model, world.agent
    if agent is None or world.dynamics.state.keys() != model.state.keys():
        return None
    forced = [item.variable for item in world.overrides if item.name in model.action]
    read = {parent for variable in (*agent.actions.values(), *forced) for parent in variable.parents}
    return tuple(name for name in model.variables if name in read)


def plotted(model: CausalMDP, variables: Collection[str] | None) -> list[str]:
    """The variables that get a panel over time."""
    if isinstance(variables, str):
        return [variables]
    return list(dict.fromkeys(variables or [*model.state, *model.observe, *model.action, "reward"]))


def unused(name: str, taken: Collection[str]) -> str:
    """A bookkeeping column's name, which gives way to a variable's."""
    return unused(f"{name}_", taken) if name in taken else name
