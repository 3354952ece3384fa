"""Scaffolding for the held-out imitation tasks: a simulator with named features, its expert, and the task of both."""

import inspect
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit

from causal_rl.envs.confounders import Shuffled
from causal_rl.imitation.recording import record
from causal_rl.studies.tasks import Task

Rng = np.random.Generator
State = SimpleNamespace


class Simulator(gymnasium.Env):
    """An environment whose features are named attributes of its state. The other attributes are hidden.

    ``policy`` is the expert. Its parameters name the causes, except ``rng``, which receives the expert's generator.
    ``deployed`` is false while the demonstrations are recorded.
    """

    policy: ClassVar[Callable[..., Any]]
    horizon: ClassVar[int] = 100
    transitions: ClassVar[int] = 3000
    confounders: ClassVar[tuple[str, ...]] = ()
    unread: ClassVar[tuple[str, ...]] = ()
    """Parts of the state that are observed, are not read by the expert, and are not built to mislead."""
    background: ClassVar[Mapping[str, tuple[int, float]]] = {}
    """The size and the autocorrelation of each standard normal feature that is independent of the task."""

    def __init__(self, deployed: bool = True) -> None:
        self.deployed = deployed
        self.causes = tuple(name for name in inspect.signature(self.policy).parameters if name != "rng")
        self.groups = (*self.causes, *self.confounders, *self.unread, *self.background)
        size = len(self.reset(seed=0)[0])
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float64)
        self.columns = {name: _columns(name, np.size(getattr(self.state, name))) for name in self.groups}
        self.feature_names = tuple(column for columns in self.columns.values() for column in columns)

    def begin(self, rng: Rng) -> State:
        """Draw the first state."""
        raise NotImplementedError

    def advance(self, s: State, action: Any, rng: Rng) -> float:
        """Change the state in place and return the reward. Setting ``s.done`` ends the episode."""
        raise NotImplementedError

    def sense(self, s: State, rng: Rng) -> None:
        """Set the features that are drawn afresh or derived before each decision."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.state = self.begin(self.np_random)
        self.state.time, self.state.done = 0, False
        for name, (size, _) in self.background.items():
            setattr(self.state, name, self.np_random.standard_normal(size))
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        space, s, rng = self.action_space, self.state, self.np_random
        action = np.reshape(action, space.shape or ())
        if isinstance(space, Box):
            action = np.clip(action.astype(np.float64), space.low, space.high)
        s.time += 1
        reward = self.advance(s, int(action) if isinstance(space, Discrete) else action.copy(), rng)
        for name, (_, correlation) in self.background.items():
            setattr(s, name, drift(getattr(s, name), correlation, rng))
        return self._observe(), float(reward), bool(s.done), False, {}

    def _observe(self) -> np.ndarray:
        self.sense(self.state, self.np_random)
        return np.concatenate([getattr(self.state, name) for name in self.groups], axis=None, dtype=np.float64)


class SimulatorExpert:
    """A simulator's policy as a function of an observation with the given ``features``. It sees only the causes."""

    def __init__(self, simulator: Simulator, features: tuple[str, ...], seed: int) -> None:
        self.policy, self.space = simulator.policy, simulator.action_space
        self.places = {name: [features.index(own) for own in simulator.columns[name]] for name in simulator.causes}
        stochastic = "rng" in inspect.signature(self.policy).parameters
        self.generator = {"rng": np.random.default_rng([seed, 1])} if stochastic else {}

    def __call__(self, observation: np.ndarray) -> Any:
        causes = {name: observation[places if len(places) > 1 else places[0]] for name, places in self.places.items()}
        action = self.policy(**causes, **self.generator)
        if isinstance(self.space, Box):
            return np.clip(action, self.space.low, self.space.high)
        return int(action) if isinstance(self.space, Discrete) else np.asarray(action, np.int64)


def simulated_task(family: type[Simulator], seed: int) -> Task:
    """Record the expert of ``family``, with the features in an order drawn from ``seed``."""
    simulator = family()
    env, recorded = (Shuffled(TimeLimit(own, family.horizon), seed) for own in (simulator, family(deployed=False)))
    expert = SimulatorExpert(simulator, tuple(env.feature_names), seed)
    demonstrations = record(recorded, expert, transitions=family.transitions, seed=seed)
    return Task(
        env,
        demonstrations,
        expert,
        features=tuple(demonstrations.groups),
        causes=simulator.causes,
        needed=simulator.causes,
        confounders=family.confounders,
        noise=(*family.unread, *family.background),
    )


def box(low: float, high: float, size: int = 1) -> Box:
    """A float64 action space with the same bounds on every entry."""
    return Box(low, high, (size,), np.float64)


def drift(value: Any, correlation: float, rng: Rng, scale: float = 1.0) -> Any:
    """One step of a zero-mean AR(1) process whose stationary standard deviation is ``scale``."""
    return correlation * value + scale * (1 - correlation**2) ** 0.5 * rng.standard_normal(np.shape(value))


def softmax_choice(logits: Any, rng: Rng) -> int:
    """Draw an index with probability proportional to ``exp(logits)``."""
    return int(np.argmax(logits + rng.gumbel(size=len(logits))))


def _columns(name: str, size: int) -> list[str]:
    return [name] if size == 1 else [f"{name}[{place}]" for place in range(size)]
