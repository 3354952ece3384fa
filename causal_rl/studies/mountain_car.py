"""Causal confusion in MountainCar, and its cure (Lyle et al., section 6.1 and Figure 3)."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, cast

import gymnasium
import pandas as pd

from causal_rl.imitation.actors import Actor
from causal_rl.imitation.cloning import clone, plain_clone
from causal_rl.imitation.discovery import discover_mask
from causal_rl.imitation.results import MaskDiscovery, Method
from causal_rl.plots import Figure
from causal_rl.studies import charts
from causal_rl.studies.intervals import over_seeds
from causal_rl.studies.scores import discovery_curve, is_right, mean_return
from causal_rl.studies.study import Config, Row, Study
from causal_rl.studies.tasks import Task, car_from, make_task

FEATURES, TIGHT = 3, 0.8


@dataclass(frozen=True, kw_only=True)
class CarConfig(Config):
    """A regime is a task, a number of transitions and whether to standardise. ``evaluations`` episodes score a policy.

    The method ``cloning`` shows the confusion. The others discover a mask, from the usual start or over each of the
    ``maps``, which are a task and a time limit. Only the baseline on the first map, which is Figure 3, takes all of
    the ``seeds``.
    """

    methods: tuple[str, ...] = (
        "cloning",
        "de_haan",
        "de_haan_standardised",
        "posterior",
        "de_haan_map",
        "posterior_map",
    )
    seeds: int = 100
    regimes: tuple[tuple[str, int, bool], ...] = (
        ("mountain-car", 300, False),
        ("mountain-car", 300, True),
        ("mountain-car", 5000, True),
        ("mountain-car-swing", 300, False),
        ("mountain-car-swing", 5000, True),
    )
    episodes: int = 10
    evaluations: int = 20
    maps: tuple[tuple[str, int], ...] = (("mountain-car", 200), ("mountain-car-leak", 100))
    positions: tuple[float, ...] = (-1.1, -0.8, -0.5, -0.2, 0.1, 0.4)
    velocities: tuple[float, ...] = (-0.05, 0.0, 0.05)
    starts: tuple[Literal["direct", "targeted", "demonstrated"], ...] = ("direct", "targeted", "demonstrated")
    usual_seeds: int = 10
    baseline_map_seeds: int = 10
    our_map_seeds: int = 3

    def runs(self) -> list[tuple[str, int]]:
        most = {"de_haan_map": self.seeds, "posterior_map": self.our_map_seeds}
        return [
            (name, seed) for name, seed in super().runs() if seed - self.first_seed < most.get(name, self.usual_seeds)
        ]


def run(config: CarConfig, method: str, seed: int) -> list[Row]:
    if method == "cloning":
        return [row for regime in config.regimes for row in _confusion(config, *regime, seed)]
    if method.endswith("_map"):
        return _maps(config, cast(Method, method.removesuffix("_map")), seed)
    return discovery_curve(make_task("mountain-car", FEATURES, seed), method, config.episodes, config.evaluations, seed)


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


def _maps(config: CarConfig, method: Method, seed: int) -> list[Row]:
    """One network serves every start of a task. Each state has a seed of its own, which the ways of starting share."""
    rows, states = [], list(itertools.product(config.positions, config.velocities))
    few = seed - config.first_seed < config.baseline_map_seeds
    for name, maps in itertools.groupby(config.maps if few else config.maps[:1], key=lambda pair: pair[0]):
        task = make_task(name, FEATURES, seed)
        network = clone(task.demonstrations, task.env.action_space, seed=seed, method=method)
        discover = partial(discover_mask, task.demonstrations, episodes=config.episodes, method=method, network=network)
        for (_, limit), (draw, (position, velocity)) in itertools.product(maps, enumerate(states, seed * len(states))):
            state = {"position": position, "velocity": velocity}
            env = car_from(name, state, FEATURES, seed, limit)
            place = {"map": f"{name}, {limit} steps"} | state | {"states": _kind(env, task, limit)}
            rows += [
                place | {"start": start} | _verdict(task, discover(env, seed=draw, start=start))
                for start in config.starts
            ]
    return rows


def _verdict(task: Task, found: MaskDiscovery) -> Row:
    unsure = set(found.undetermined) & {*task.needed, *task.confounders}
    right = is_right(task, found.inclusion)
    return {"right": int(right), "undetermined": int(bool(unsure)), "steps": found.trials["steps"].sum()}


def _kind(env: gymnasium.Env, task: Task, limit: int) -> str:
    """Returns say nothing where the expert has little time to spare, or hardly beats a car that only pushes away."""
    expert = mean_return(env, task.expert, 1, 0)
    if expert <= -TIGHT * limit:
        return "too far"
    return "informative" if expert > mean_return(env, lambda _: 0, 1, 0) + 1 else "too near"


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    confusion, curve, starts = _parts(results)
    found = {}
    if len(confusion):
        found["confusion"] = over_seeds(confusion, ["regime", "policy"], ["return"])
    if len(curve):
        last = curve[curve["episodes"] == curve["episodes"].max()]
        found["discovery"] = over_seeds(last, ["method"], ["right", "position_kept", "return", "seconds"])
    if len(starts):
        measures = ["right", "points_over_direct", "undetermined", "steps"]
        found["starts"] = over_seeds(_paired(starts), ["method", "map", "states", "start"], measures)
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
    for method, part in starts.groupby("method"):
        named = part.assign(panel=part["map"].str.replace("mountain-", "") + ", " + part["start"])
        shares = over_seeds(named, ["panel", "position", "velocity"], ["right"])
        found[str(method)] = charts.maps(
            shares, "position", "velocity", "panel", "share right", part["start"].nunique()
        )
    return found


def _paired(starts: pd.DataFrame) -> pd.DataFrame:
    """Adds each verdict's gain, in percentage points, on the direct one that shares its network and its state."""
    direct = starts["start"] == "direct"
    shared = [starts[name] for name in ("method", "map", "seed", "position", "velocity")]
    gain = starts["right"] - starts["right"].where(direct).groupby(shared).transform("first")
    return starts.assign(points_over_direct=100 * gain.mask(direct))


def _parts(results: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    cloning, mapped = results["method"] == "cloning", results["method"].str.endswith("_map")
    return results[cloning], results[~cloning & ~mapped], results[mapped]


QUICK = CarConfig(
    seeds=1,
    regimes=(("mountain-car", 300, False),),
    evaluations=5,
    maps=(("mountain-car", 200),),
    positions=(-0.5, 0.4),
    velocities=(0.0, 0.06),
)
STUDY = Study("mountain-car", CarConfig(), QUICK, run, tables, figures)
