"""`explore`: the way in, for tables and for networks."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from causal_rl.bridges.environment import CausalEnv
from causal_rl.engine.noise import as_seed
from causal_rl.errors import NeverEnds, QueryError
from causal_rl.exploration.observations import as_environment, is_rich
from causal_rl.exploration.tabular.references import Reference
from causal_rl.exploration.tabular.results import Exploration
from causal_rl.exploration.tabular.runs import Run
from causal_rl.exploration.tabular.strategies import strategy_named
from causal_rl.progress import progress
from causal_rl.scm.domains import as_count, as_discount
from causal_rl.scm.model import CausalMDP

DISCOUNT = 0.99
KERNEL_FROM = 30_000
"""Fewer steps of a model than this take less time in Python than its kernel takes to compile."""

HISTORY_GROWTH, FIRST_ROW = 1.1, 100


def explore(
    env: CausalMDP | gymnasium.Env | str,
    *,
    steps: int = 100_000,
    discount: float | None = None,
    strategy: str = "targeting",
    seed: int | None = 0,
    time_limit: int | None = None,
    reference: Any = None,
    **settings: Any,
) -> Any:
    """Learn a Q* that is right in every reachable state, and not only on the best path, from ``steps`` steps alone.

    Discrete observations and MiniGrid's whole grid give an `Exploration`, and `Box` or image ones a `DeepExploration`.
    ``discount`` is by default a model's own, or else 0.99. ``time_limit`` cuts episodes, and values see past the cut.
    ``reference`` is the true Q*, or a model to solve for it. The history then has the error, and the learner is not
    told. ``settings`` are the strategy's. Ctrl-C returns what was learned so far.
    """
    limit = None if time_limit is None else as_count(time_limit, "time_limit", 1)
    env = as_environment(env, limit)
    if is_rich(env):
        if reference is not None:
            raise QueryError("`reference` is for tables. Measure a network with `causal_error(model, result.q)`.")
        from causal_rl.exploration.deep import explore_deep

        env = gymnasium.wrappers.TimeLimit(env, limit) if limit else env
        return explore_deep(env, steps=steps, discount=discount, strategy=strategy, seed=seed, **settings)  # type: ignore[arg-type]
    steps, discount, chosen = (
        as_count(steps, "steps", 1),
        discount_for(env, discount),
        strategy_named(strategy, **settings),
    )
    run = Run(env, chosen, discount, as_seed(seed), time_limit=limit, kernel=steps >= KERNEL_FROM)
    truth = None if reference is None else Reference.of(reference, run.layout, discount)
    rows: list[list[float]] = []
    try:
        with progress("Exploring", steps) as advance:
            for stop in _stops(steps):
                run.advance_to(stop, advance)
                rows.append(_row(run, truth))
    except KeyboardInterrupt:
        if not run.steps:
            raise
        warnings.warn(f"Interrupted after {run.steps:,} steps. The result holds what was learned.", stacklevel=2)
        return Exploration.of(run, strategy, [*rows, _row(run, truth)], truth, interrupted=True)
    except Exception as error:
        if run.steps:
            with contextlib.suppress(NeverEnds):
                error.partial = Exploration.of(run, strategy, [*rows, _row(run, truth)], truth, interrupted=True)  # type: ignore[attr-defined]
                error.add_note(f"Its `partial` holds what was learned in {run.steps:,} steps.")
        raise
    return Exploration.of(run, strategy, rows, truth)


def discount_for(env: gymnasium.Env, discount: float | None) -> float:
    if discount is not None:
        return as_discount(discount)
    return env.unwrapped.model.discount if isinstance(env.unwrapped, CausalEnv) else DISCOUNT


def _stops(steps: int) -> Iterator[int]:
    """The steps at which the history gets a row: each a tenth further than the last."""
    stop = 0
    while stop < steps:
        stop = min(max(math.ceil(stop * HISTORY_GROWTH), FIRST_ROW), steps)
        yield stop


def _row(run: Run, truth: Reference | None) -> list[float]:
    visits, live, error = run.visits(), run.live(), np.nan
    if truth:
        with contextlib.suppress(NeverEnds):  # A model that is half learned may have no values yet.
            error = np.nanmax(truth.errors(run, run.estimate().q))
    tried = int(np.count_nonzero(visits))
    return [run.steps, run.episodes, live.sum(), tried, live.sum() * visits.shape[1] - tried, error]
