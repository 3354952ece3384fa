"""Causal confusion in MountainCar, and its cure (Lyle et al., section 6.1 and Figure 3)."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, cast

import gymnasium
import pandas as pd

from causal_rl.imitation.actors import Actor
from causal_rl.imitation.cloning import Method, clone, plain_clone
from causal_rl.imitation.discovery import discover_mask
from causal_rl.plots import Figure
from causal_rl.studies import charts
from causal_rl.studies.intervals import over_seeds
from causal_rl.studies.runner import Config, Row, Study
from causal_rl.studies.scores import discovery_curve, is_right, mean_return
from causal_rl.studies.tasks import Task, car_from, make_task

FEATURES = 3


@dataclass(frozen=True, kw_only=True)
class CarConfig(Config):
    """A regime is a task, a number of transitions and whether to standardise. ``evaluations`` episodes score a policy.

    The method ``cloning`` shows the confusion. The others discover a mask, from the usual start or over the map.
    """

    methods: tuple[str, ...] = ("cloning", "de_haan", "posterior", "de_haan_map", "posterior_map")
    regimes: tuple[tuple[str, int, bool], ...] = (
        ("mountain-car", 300, False),
        ("mountain-car", 5000, True),
        ("mountain-car-swing", 300, False),
        ("mountain-car-swing", 5000, True),
    )
    episodes: int = 10
    evaluations: int = 20
    positions: tuple[float, ...] = (-1.1, -0.8, -0.5, -0.2, 0.1, 0.4)
    velocities: tuple[float, ...] = (-0.06, -0.03, 0.0, 0.03, 0.06)
    starts: tuple[Literal["direct", "targeted", "demonstrated"], ...] = ("direct", "targeted", "demonstrated")


def run(config: CarConfig, method: str, seed: int) -> list[Row]:
    if method == "cloning":
        return [row for regime in config.regimes for row in _confusion(config, *regime, seed)]
    task, search = make_task("mountain-car", FEATURES, seed), cast(Method, method.removesuffix("_map"))
    if method.endswith("_map"):
        return _map(config, task, search, seed)
    return discovery_curve(task, search, config.episodes, config.evaluations, seed)


def _confusion(config: CarConfig, name: str, transitions: int, standardise: bool, seed: int) -> list[Row]:
    task = make_task(name, FEATURES, seed, transitions=transitions)

    def cloned(features: list[str]) -> Actor:
        return plain_clone(task.demonstrations, task.env.action_space, features, seed=seed, standardise=standardise)

    policies: dict[str, Callable] = {
        "expert": task.expert,
        "state alone": cloned([feature for feature in task.features if feature not in task.confounders]),
        "with previous action": cloned(list(task.features)),
    }
    regime = f"{name}, {transitions} {'standardised' if standardise else 'raw'}"
    return [
        {"regime": regime, "policy": label, "return": mean_return(task.env, policy, config.evaluations, seed)}
        for label, policy in policies.items()
    ]


def _map(config: CarConfig, task: Task, method: Method, seed: int) -> list[Row]:
    """One network serves every start. Each state has a seed of its own, which the ways of starting share."""
    network = clone(task.demonstrations, task.env.action_space, seed=seed, method=method)
    states = list(itertools.product(config.positions, config.velocities))
    rows = []
    for draw, (position, velocity) in enumerate(states, seed * len(states)):
        state = {"position": position, "velocity": velocity}
        env = car_from(state, FEATURES, seed)
        place = state | {"informative": int(_informative(env, task))}
        for start in config.starts:
            found = discover_mask(
                task.demonstrations,
                env,
                episodes=config.episodes,
                seed=draw,
                start=start,
                method=method,
                network=network,
            )
            unsure = set(found.undetermined) & {*task.needed, *task.confounders}
            verdict = {"right": int(is_right(task, found.inclusion)), "undetermined": int(bool(unsure))}
            rows.append(place | {"start": start} | verdict | {"steps": found.trials["steps"].sum()})
    return rows


def _informative(env: gymnasium.Env, task: Task) -> bool:
    """Whether the expert gains more than one step on a car that only ever pushes away from the goal."""
    return mean_return(env, task.expert, 1, 0) > mean_return(env, lambda _: 0, 1, 0) + 1


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    confusion, curve, starts = _parts(results)
    found = {}
    if len(confusion):
        found["confusion"] = over_seeds(confusion, ["regime", "policy"], ["return"])
    if len(curve):
        last = curve[curve["episodes"] == curve["episodes"].max()]
        found["discovery"] = over_seeds(last, ["method"], ["right", "position_kept", "return", "seconds"])
    if len(starts):
        kinds = starts.assign(states=starts["informative"].map({1: "informative", 0: "uninformative"}))
        measures = ["right", "points_over_direct", "undetermined", "steps"]
        found["starts"] = over_seeds(_paired(kinds), ["method", "states", "start"], measures)
    return found


def figures(results: pd.DataFrame) -> dict[str, Figure]:
    confusion, curve, starts = _parts(results)
    found = {}
    if len(confusion):
        returns = over_seeds(confusion, ["regime", "policy"], ["return"])
        found["confusion"] = charts.dots(returns, "regime", {"return": "mean return"}, colour="policy")
    if len(curve):
        shares = over_seeds(curve, ["method", "episodes"], ["right", "position_kept"])
        found["discovery"] = charts.curves(shares, "episodes", "measure", "share of runs")
    if len(starts):
        named = starts.assign(panel=starts["method"].str.removesuffix("_map") + ", " + starts["start"])
        shares = over_seeds(named, ["panel", "position", "velocity"], ["right"])
        found["starts"] = charts.maps(shares, "position", "velocity", "panel", "share right", starts["start"].nunique())
    return found


def _paired(starts: pd.DataFrame) -> pd.DataFrame:
    """Adds each verdict's gain, in percentage points, on the direct one that shares its network and its state."""
    direct = starts["start"] == "direct"
    shared = [starts[name] for name in ("method", "seed", "position", "velocity")]
    gain = starts["right"] - starts["right"].where(direct).groupby(shared).transform("first")
    return starts.assign(points_over_direct=100 * gain.mask(direct))


def _parts(results: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    cloning, mapped = results["method"] == "cloning", results["method"].str.endswith("_map")
    return results[cloning], results[~cloning & ~mapped], results[mapped]


QUICK = CarConfig(
    seeds=1, regimes=(("mountain-car", 300, False),), evaluations=5, positions=(-0.5, 0.4), velocities=(0.0, 0.06)
)
STUDY = Study("mountain-car", CarConfig(), QUICK, run, tables, figures)
