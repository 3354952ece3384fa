"""What tabular exploration learned, and its stored form."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.errors import QueryError
from causal_rl.exploration.observations import Layout
from causal_rl.exploration.posterior import QPosterior
from causal_rl.exploration.tabular.beliefs import posterior_from
from causal_rl.exploration.tabular.references import Reference
from causal_rl.exploration.tabular.runs import Run
from causal_rl.interventions.episodes import unused
from causal_rl.scm.policies import TablePolicy
from causal_rl.storage import Format

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FORMAT = Format("exploration", 1)
HISTORY = ("steps", "episodes", "states", "tried", "untried", "error")
AXES = ("levels", "actions")
ARRAYS = ("keys", "live", "q", "visits", "best", "history", "errors")


class GymnasiumPolicy(TablePolicy):
    """A table that reads an observation, and gives an action, in the forms of a Gymnasium environment's spaces."""

    def __init__(self, layout: Layout, tables: dict[str, np.ndarray]) -> None:
        super().__init__(layout.observed, tables, layout.timed)
        self._layout = layout

    def __call__(self, *values: Any, step: int | None = None, **named: Any) -> Any:
        if len(values) == 1 and not named:
            values = self._layout.read(values[0], step, len(self._layout.levels))[self.timed :]
        chosen = super().__call__(*values, step=step, **named)
        return self._layout.action(np.array(list(chosen.values()) if isinstance(chosen, dict) else chosen))


@dataclass(frozen=True, eq=False)
class Exploration:
    """An estimate of Q*, how much experience stands behind each value, and a greedy ``policy``.

    ``q`` and ``visits`` are shaped as `Solution.q`, and are 0 in a state that was never seen. Where the observations
    are too many to list, they are ``[state, action]`` instead, with a row for each of ``observations``.
    """

    strategy: str
    discount: float
    interrupted: bool
    _layout: Layout = field(repr=False)
    _seen: dict[str, np.ndarray] = field(repr=False)
    _evidence: dict[str, np.ndarray] = field(repr=False)

    @classmethod
    def of(
        cls, run: Run, strategy: str, history: list[list[float]], truth: Reference | None, interrupted: bool = False
    ) -> "Exploration":
        (q, best, evidence), keys = run.estimate(), run.keys()
        if not (interrupted or q.any()):
            warnings.warn(
                f"Q is 0 everywhere, after {run.steps:,} steps. If this task pays anything, the way to it was not "
                "found. Explore for more steps, or with a longer time limit.",
                stacklevel=3,
            )
        errors = truth.errors(run, q) if truth else np.zeros(0)
        arrays = keys, run.live().copy(), q, run.visits().copy(), best, np.array(history, float), errors
        return cls(
            strategy, run.task.discount, interrupted, run.layout, dict(zip(ARRAYS, arrays, strict=True)), evidence
        )

    @property
    def steps(self) -> int:
        return int(self._seen["history"][-1, 0])

    @cached_property
    def q(self) -> np.ndarray:
        """A pair that was never tried holds its starting value, which for the planning strategies is 0."""
        return self._table(self._seen["q"])

    @cached_property
    def visits(self) -> np.ndarray:
        return self._table(self._seen["visits"])

    @property
    def observations(self) -> np.ndarray:
        """Each state that was seen, as a row of whole numbers, in the order of first sight."""
        return self._seen["keys"]

    def values(self, observation: Any, step: int | None = None) -> np.ndarray:
        """The value of each action on an observation that was seen. Where `q` has a step axis, ``step`` is required."""
        if (row := self._row(observation, step)) is None:
            raise QueryError("This observation never came up, so it has no values. Explore for more steps.")
        return self._seen["q"][row].reshape(self._layout.action_shape)

    @cached_property
    def policy(self) -> Any:
        """Call it as you would `values`. It takes the first action in a state that was never seen."""
        layout = self._layout
        if not layout.listed:
            return self._act
        choices = layout.choices[layout.spread(self.observations, self._seen["best"])]
        tables = {name: column.reshape(layout.shape) for name, column in zip(layout.actions, choices.T, strict=True)}
        return TablePolicy(layout.observed, tables, layout.timed) if layout.named else GymnasiumPolicy(layout, tables)

    @cached_property
    def posterior(self) -> QPosterior | None:
        """``[state, action]``, with the states in the order of ``q``. The model-free strategies have none."""
        if not self._evidence:
            return None
        return posterior_from(self._evidence, self._seen["q"].shape, self.discount, self._rows)

    @property
    def history(self) -> "pd.DataFrame":
        """The run so far, at steps about a tenth apart. With a reference, ``error`` is the largest |Q − Q*|."""
        import pandas as pd

        frame = pd.DataFrame(self._seen["history"], columns=list(HISTORY)).astype(dict.fromkeys(HISTORY[:-1], int))
        return frame if len(self._seen["errors"]) else frame.drop(columns="error")

    @property
    def untried(self) -> "pd.DataFrame":
        """A row for each action that was never tried, in a non-terminal state that was seen."""
        frame = self.to_frame()
        return frame[frame.iloc[:, -1] == 0].iloc[:, :-2].reset_index(drop=True)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each action of each non-terminal state that was seen, with its ``q`` and ``visits``."""
        import pandas as pd

        layout, rows = self._layout, np.flatnonzero(self._seen["live"])
        states = dict(zip(layout.levels, self.observations[rows].T, strict=False)) or {"state": rows}
        columns = {name: column.repeat(len(layout.choices)) for name, column in states.items()}
        for name, column in zip(layout.actions, layout.choices.T, strict=True):
            columns[unused(name, columns)] = np.tile(column, len(rows))
        order = list(columns)
        for name in ("q", "visits"):
            columns[unused(name, columns)] = self._seen[name][rows].ravel()
        return pd.DataFrame(columns).sort_values(order, ignore_index=True)

    def plot(self, *variables: str) -> "Figure":
        """Values, visits and any errors over one or two ``variables``, with the others where the first is highest."""
        from causal_rl.plots import plot_tables

        layout, seen = self._layout, self._seen
        live = layout.spread(self.observations, seen["live"]) if layout.listed else seen["live"]
        tables = {"value": seen["q"][np.arange(len(seen["q"])), seen["best"]], "visits": seen["visits"].sum(axis=1)}
        tables = {name: np.where(live, self._rows(column), np.nan) for name, column in tables.items()}
        if len(seen["errors"]):
            tables = {"max |Q − Q*|": seen["errors"]} | tables
        levels = layout.levels if layout.listed else {"state": range(len(live))}
        shape = tuple(map(len, levels.values()))
        return plot_tables({name: table.reshape(shape) for name, table in tables.items()}, levels, variables)

    def plot_history(self) -> "Figure":
        """The pairs tried and untried, and any error, against steps."""
        from causal_rl.plots import plot_progress

        return plot_progress(self.history)

    def save(self, folder: str | Path) -> None:
        """Write ``exploration.json`` and the safetensors file that it names."""
        layout = self._layout
        about = {"strategy": self.strategy, "discount": self.discount, "interrupted": self.interrupted}
        about |= {"timed": layout.timed, "named": layout.named, "action_form": list(layout.action_form)}
        for part in AXES:
            about[part] = {name: [values.start, values.stop] for name, values in getattr(layout, part).items()}
        FORMAT.save(folder, about, self._seen | {f"evidence.{name}": array for name, array in self._evidence.items()})

    @classmethod
    def load(cls, folder: str | Path) -> "Exploration":
        with FORMAT.reading(folder) as (about, arrays):
            levels, actions = ({name: range(*ends) for name, ends in about[part].items()} for part in AXES)
            form = about.get("action_form", [len(actions)] if len(actions) > 1 else [])
            layout = Layout(levels, actions, about["timed"], about["named"], tuple(form))
            seen = {name: arrays.pop(name) for name in ARRAYS}
            evidence = {name.removeprefix("evidence."): array for name, array in arrays.items()}
            return cls(about["strategy"], about["discount"], about["interrupted"], layout, seen, evidence)

    def _rows(self, seen: np.ndarray) -> np.ndarray:
        return self._layout.spread(self.observations, seen) if self._layout.listed else seen

    def _table(self, seen: np.ndarray) -> np.ndarray:
        layout = self._layout
        return self._rows(seen).reshape(layout.shape + layout.action_shape) if layout.listed else seen

    @cached_property
    def _row_of(self) -> dict[tuple[int, ...], int]:
        return {tuple(key): row for row, key in enumerate(self.observations.tolist())}

    def _row(self, observation: Any, step: int | None) -> int | None:
        return self._row_of.get(self._layout.read(observation, step, self.observations.shape[1]))

    def _act(self, observation: Any, step: int | None = None) -> Any:
        row = self._row(observation, step)
        return self._layout.action(self._layout.choices[0 if row is None else self._seen["best"][row]])

    def __repr__(self) -> str:
        steps, episodes, states, tried, untried, error = self._seen["history"][-1]
        parts = [self.strategy, f"{steps:,.0f} steps in {episodes:,.0f} episodes", f"{states:,.0f} states"]
        fewest = self._seen["visits"][self._seen["visits"] > 0].min(initial=int(steps))
        parts += [f"{tried:,.0f} pairs tried {fewest:,.0f} or more times and {untried:,.0f} untried"]
        parts += [f"error {error:.2g}"] * (not np.isnan(error)) + ["interrupted"] * self.interrupted
        return f"Exploration({', '.join(parts)})"
