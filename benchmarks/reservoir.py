"""A model, and files logged from it, that nothing in the library was tuned to."""

from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete

import causal_rl as crl

WEATHER = np.array([[0.7, 0.2, 0.1], [0.3, 0.4, 0.3], [0.1, 0.3, 0.6]])
GRAPH = "level, weather -> release; level, weather, release -> reward, next_level; weather -> next_weather"
TABLE_GRAPH = "level, weather -> release, reward; release -> reward"


def reservoir(levels=300, time_limit=50):
    return crl.CausalMDP(
        state={"level": Discrete(levels), "weather": Discrete(3)},
        action={"release": Discrete(4)},
        initial={"level": crl.Binomial(8, 0.5), "weather": crl.Categorical([0.5, 0.3, 0.2])},
        step={
            "rain": crl.Binomial(4, lambda weather: 0.1 + 0.3 * weather),
            "flow": lambda level, release: min(level, release),
            "next_level": lambda level, flow, rain: min(level - flow + rain, levels - 1),
            "next_weather": crl.Categorical(lambda weather: WEATHER[weather]),
            "reward": lambda flow, weather, level: flow * (3 - weather) - 0.5 * flow**2 - 0.01 * level,
        },
        discount=0.95,
        time_limit=time_limit,
    )


def lake():
    """The same with real numbers, so that answers are simulated."""
    return crl.CausalMDP(
        state={"level": Box(0, 100, (), np.float64)},
        action={"release": Discrete(4)},
        initial={"level": crl.Uniform(0, 10)},
        step={
            "rain": crl.Normal(1.5, 1),
            "next_level": lambda level, release, rain: min(max(level - release + rain, 0.0), 100.0),
            "reward": lambda level, release: min(level, release) - 0.01 * level,
        },
        discount=0.95,
        time_limit=50,
    )


def keeper(level, weather):
    return min(level // 2, 3 - weather)


def large():
    return reservoir(3000)


def write_files(folder, scale):
    """Logs of 20,000 steps, one episode of 20, and 2,000 demonstrated steps, each times ``scale``."""
    folder = Path(folder)
    careless = crl.Binomial(3, lambda level, weather: 0.3 + 0.15 * weather + 0.02 * level)
    columns = ["episode", "step", "level", "weather", "release", "reward"]
    logs = crl.rollout(reservoir(12), careless, episodes=1000 * scale, horizon=20).to_frame()
    logs[columns].to_csv(folder / f"logs-{scale}.csv", index=False)
    episode = crl.rollout(reservoir(time_limit=None), keeper, episodes=1, horizon=20 * scale).to_frame()
    episode[columns[1:5]].to_csv(folder / f"episode-{scale}.csv", index=False)
    shown = crl.rollout(reservoir(), keeper, episodes=40 * scale).to_frame()
    shown[["episode", "level", "weather", "release"]].to_csv(folder / f"shown-{scale}.csv", index=False)
