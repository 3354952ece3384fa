"""Section 6.2 and Figure 5: an ensemble that has only ever driven behind other cars is put at the front."""

import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import gymnasium
import numpy as np
import pandas as pd

from causal_rl.envs.crossing import LINE, WAIT, is_encounter
from causal_rl.envs.traffic import TrafficEnv
from causal_rl.exploration.deep import DeepExploration, explore_deep, record_transitions
from causal_rl.interventions.correctness import causal_error
from causal_rl.interventions.solutions import solve
from causal_rl.interventions.values import value
from causal_rl.plots import Figure
from causal_rl.scm.timed import ALWAYS, Do
from causal_rl.studies import traffic_figures
from causal_rl.studies.intervals import over_seeds
from causal_rl.studies.study import Config, Row, Study

EXPERT_EPSILON = 0.2
LATE_EVERY = 50
"""After the first mark, the steps between two scores."""
STRATEGIES: dict[str, dict[str, Any]] = {
    "targeting": {"strategy": "targeting", "horizon": 1},
    "posterior_sampling": {"strategy": "posterior_sampling"},
    "epsilon_0.01": {"strategy": "epsilon_greedy", "epsilon": 0.01},
    "epsilon_0.2": {"strategy": "epsilon_greedy", "epsilon": 0.2},
}
"""The line is one step from the start, so a longer horizon would drive past it before targeting had its turn."""
OFFLINE = {"offline": {}, "offline_every_episode": {"every_episode": True}, "offline_with_post": {"post": True}}
"""These only pretrain. The strategies all start from the first, and the others run on the long seeds."""
INTERVENTIONS: dict[str, dict[str, int]] = {
    "neither": {},
    "red_light": {"red": 1},
    "braking_car": {"leading": 0, "braking": 1},
}
"""Each is at the line, where otherwise the light is green and the road is clear."""


@dataclass(frozen=True, kw_only=True)
class TrafficConfig(Config):
    """The greedy policy is scored after ``every`` steps, and everything else at the ``marks``.

    The time to a cure is short and varies widely, so it gets many seeds. Only ``long_seeds`` go past the first mark.
    """

    methods: tuple[str, ...] = (*OFFLINE, *STRATEGIES)
    seeds: int = 40
    long_seeds: int = 10
    transitions: int = 4000
    pretrain: int = 1000
    marks: tuple[int, ...] = (500, 1500, 5000)
    every: int = 5
    train_every: int = 2

    def is_long(self, seed: int) -> bool:
        return seed < self.first_seed + self.long_seeds

    def runs(self) -> list[tuple[str, int]]:
        return [(method, seed) for method, seed in super().runs() if self.is_long(seed) or not OFFLINE.get(method)]


class Encounters(gymnasium.Wrapper):
    """Lists, for each episode, whether the agent had to act at the line, on red, with no car ahead."""

    def __init__(self, road: TrafficEnv) -> None:
        super().__init__(road)
        self.road, self.lights_run = road, 0
        self.met: list[bool] = []

    def reset(self, **settings: Any) -> tuple[Any, dict[str, Any]]:
        self.met.append(False)
        return super().reset(**settings)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self.met[-1] |= is_encounter(**self.road.state)
        outcome = super().step(action)
        self.lights_run += outcome[-1]["ran_light"]
        return outcome


def run(config: TrafficConfig, method: str, seed: int) -> list[Row]:
    variant = OFFLINE.get(method, {})
    learned = copy.deepcopy(pretrained(config.transitions, config.pretrain, seed, **variant))
    env, judge = Encounters(TrafficEnv("validation")), _judge(variant.get("post", False))
    rows = [{"steps": 0} | judge.score(learned) | judge.examine(learned)]

    def watch(result: DeepExploration) -> None:
        if (steps := result.steps) in config.marks:
            counts = {"encounters": sum(env.met), "episodes": len(env.met), "lights_run": env.lights_run}
            rows.append({"steps": steps} | judge.score(result) | judge.examine(result) | counts)
        elif steps % (config.every if steps < min(config.marks) else LATE_EVERY) == 0:
            if (score := judge.score(result))["policy"] != rows[-1]["policy"]:
                rows.append({"steps": steps} | score)

    if method in STRATEGIES:
        steps = max(config.marks) if config.is_long(seed) else min(config.marks)
        learned.resume(env, steps=steps, callback=watch, train_every=config.train_every, **STRATEGIES[method])
    return rows


@lru_cache(maxsize=len(OFFLINE))
def pretrained(
    transitions: int, updates: int, seed: int, every_episode: bool = False, post: bool = False
) -> DeepExploration:
    """Unless ``every_episode``, the few with an encounter are left out, so that the data cannot settle the cause."""
    env = Encounters(TrafficEnv("training", post=post))
    expert = solve(env.road.model).policy
    data = record_transitions(
        env, lambda _: expert(**env.road.state), steps=transitions, epsilon=EXPERT_EPSILON, seed=seed
    )
    ended = data["terminated"] | data["truncated"]
    kept = every_episode | ~np.array(env.met)[ended.cumsum() - ended]
    offline = {name: column[kept] for name, column in data.items()}
    return explore_deep(env, steps=0, offline=offline, pretrain=updates, buffer=10_000, seed=seed)


class Judge:
    """Exact scores from the validation start. Cars behind are unseen, so a policy is a table of place and light."""

    def __init__(self, post: bool) -> None:
        self.road = road = TrafficEnv("validation", post=post)
        self.shape = tuple(domain.size for domain in road.model.dynamics.state.values())
        places = np.ndindex(self.shape[:2])
        states = [{"position": at, "red": red, "leading": 1, "gap": 0, "braking": 0} for at, red in places]
        self.views = np.array([road.observation_at(state)["image"] for state in states])
        self._scores: dict[str, Row] = {}

    def score(self, learned: DeepExploration) -> Row:
        actions = learned.policy(self.views)
        if (letters := "".join("wf"[action] for action in actions)) not in self._scores:
            model, policy = self.road.model, self._over_states(actions)
            counted = Do({"reward": lambda ran_light: ran_light}, at=ALWAYS)
            runs = value(model, policy, do=counted, discount=1, horizon=model.time_limit)
            self._scores[letters] = {"policy": letters, "runs_light": runs.mean, "return": value(model, policy).mean}
        return self._scores[letters]

    def examine(self, learned: DeepExploration) -> Row:
        """The causal error over the states that this start leads to, and whether each intervention stops the car."""
        error = causal_error(self.road.model, self._over_states(learned.q(self.views)), over="reachable")
        row = {"causal_error": error.epsilon}
        for name, do in INTERVENTIONS.items():
            seen = self.road.reset(seed=0, options={"do": {"position": LINE} | do})[0]
            row[f"stops_for_{name}"] = int(learned.policy(seen) == WAIT)
        return row

    def _over_states(self, by_view: np.ndarray) -> np.ndarray:
        rest = by_view.shape[1:]
        return np.broadcast_to(by_view.reshape(*self.shape[:2], 1, 1, 1, *rest), self.shape + rest)


_judge = lru_cache(Judge)


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    marked = results.dropna(subset="causal_error")
    online, offline = marked[marked["steps"] > 0], marked[marked["method"].isin(list(OFFLINE))]
    stops = [f"stops_for_{name}" for name in INTERVENTIONS]
    found = {"offline": over_seeds(offline, ["method"], [*stops, "runs_light", "return", "causal_error"])}
    if len(online):
        online = online.assign(per_episode=online["encounters"] / online["episodes"])
        found["encounters"] = over_seeds(online, ["steps", "method"], ["encounters", "per_episode", "lights_run"])
        found["online"] = over_seeds(online, ["steps", "method"], [*stops, "return", "causal_error"])
        found["cure"] = over_seeds(cures(results), ["method"], ["steps_to_cure", "cured"])
    return {name: table for name, table in found.items() if len(table)}


def cures(results: pd.DataFrame) -> pd.DataFrame:
    """The steps from which each run's policy never runs a light again. One that still does counts all its steps."""
    rows = []
    for (method, seed), part in results[results["method"].isin(list(STRATEGIES))].groupby(
        ["method", "seed"], sort=False
    ):
        until = part["steps"].shift(-1, fill_value=part["steps"].max())[part["runs_light"] > 0]
        cured = part["runs_light"].iloc[-1] == 0
        rows.append({"method": method, "seed": seed, "steps_to_cure": max(until, default=0), "cured": cured})
    return pd.DataFrame(rows)


def figures(results: pd.DataFrame) -> dict[str, Figure]:
    online = results[results["method"].isin(list(STRATEGIES))]
    if not len(online):
        return {}
    return {"traffic": traffic_figures.curves(online, cures(online)), "driving": traffic_figures.driving(online)}


QUICK = TrafficConfig(methods=("offline", *STRATEGIES), seeds=1, transitions=1000, pretrain=300, marks=(100, 300))
STUDY = Study("traffic", TrafficConfig(), QUICK, run, tables, figures)
