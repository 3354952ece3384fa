"""Random `CausalMDP`s, each with an expert whose causes are known.

The variables ``state_i`` follow a sparse, nonlinear autoregression that the action pushes. The expert is a small tanh
network on a few of them. ``effect_i`` follow the last actions, ``proxy_i`` are noisy readings of a cause, and
``drift_i`` wander on their own. The reward is minus the regret against the network's best action, so that no policy
does better than the deterministic expert.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from gymnasium.spaces import Box, Discrete

from causal_rl.bridges.environment import to_gymnasium
from causal_rl.envs.confounders import LeakedAction, NoiseFeatures
from causal_rl.errors import QueryError, suggestion
from causal_rl.scm.distributions import Normal
from causal_rl.scm.domains import as_count
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.model import CausalMDP
from causal_rl.studies.families.assembly import STEPS, assemble, expert_generator
from causal_rl.studies.tasks import Task

Variant = Literal["discrete", "continuous", "stochastic", "leak"]
VARIANTS: tuple[Variant, ...] = get_args(Variant)
LEAST_FEATURES, MOST_MODELLED = 8, 30
ACTIONS, HIDDEN_UNITS = 3, 6
TEMPERATURE = 0.3
LEAK_FLIP = 0.05
TIME_LIMIT = 50


@dataclass(frozen=True)
class TanhNetwork:
    """One hidden layer. The last column of each matrix holds the biases."""

    hidden: np.ndarray
    output: np.ndarray

    def __call__(self, causes: np.ndarray) -> np.ndarray:
        units = np.tanh(causes @ self.hidden[:, :-1].T + self.hidden[:, -1])
        return units @ self.output[:, :-1].T + self.output[:, -1]


@dataclass(frozen=True)
class SoftmaxPolicy:
    """A policy that samples from the softmax of a network's scores, by the Gumbel-max trick."""

    network: TanhNetwork
    generator: np.random.Generator

    def __call__(self, causes: np.ndarray) -> int:
        return int(np.argmax(self.network(causes) / TEMPERATURE + self.generator.gumbel(size=ACTIONS)))


@dataclass(frozen=True)
class RandomModel:
    """A drawn model, and the expert's network on its ``causes``. Nothing else depends on the variables in ``noise``."""

    model: CausalMDP
    network: TanhNetwork
    causes: tuple[str, ...]
    noise: tuple[str, ...]


def random_task(variant: Variant, seed: int, *, features: int = 12, steps: int = STEPS) -> Task:
    """An imitation task on a model that is drawn from ``seed``.

    Parameters
    ----------
    variant
        ``"discrete"`` has three actions and a greedy expert, and ``"continuous"`` has one action in [−1, 1].
        ``"stochastic"`` has a softmax expert. ``"leak"`` adds the greedy expert's action as a feature, which is random
        once the expert has gone.
    seed
        Draws the graph, the mechanisms, the expert, the order of the features and the demonstrations.
    features
        How many there are, at least 8. Up to 30 are variables of the model, and the rest are white noise.
    steps
        How many are demonstrated.

    Returns
    -------
    Task
        It has 3 or 4 causes, or up to 6 where there are more features.

    Raises
    ------
    QueryError
        If there is no such variant.

    Examples
    --------
    >>> len(random_task("discrete", 0, features=40, steps=100).features)
    40
    """
    if variant not in VARIANTS:
        raise QueryError(f"There is no variant `{variant}`. {suggestion(variant, VARIANTS)}")
    unleaked = as_count(features, "features", LEAST_FEATURES) - (variant == "leak")
    modelled = min(unleaked, MOST_MODELLED)
    drawn = random_model(seed, modelled, continuous=variant == "continuous")
    policy = _policy(variant, drawn.network, seed)
    env = NoiseFeatures(to_gymnasium(drawn.model), unleaked - modelled)
    noise = drawn.noise + env.feature_names[modelled:]
    if variant != "leak":
        return assemble(env, policy, drawn.causes, seed, steps=steps, noise=noise)
    places = [env.feature_names.index(cause) for cause in drawn.causes]
    leaking = LeakedAction(env, lambda observation: policy(observation[places]), LEAK_FLIP)
    return assemble(LeakedAction(env), policy, drawn.causes, seed, steps=steps, demonstrated_in=leaking, noise=noise)


def random_model(seed: int, features: int, *, continuous: bool = False) -> RandomModel:
    """Half of the ``features`` are state, a sixth are effects of the action, a sixth proxies, and the rest drift."""
    rng = np.random.default_rng([as_count(seed, "seed", 0), 2])
    states, effects = _names("state", (features + 1) // 2), _names("effect", features // 6)
    proxies = _names("proxy", features // 6)
    drifts = _names("drift", features - len(states + effects + proxies))
    count = rng.integers(3, min(len(states), 4 + features // 15) + 1)
    causes = tuple(sorted(rng.choice(states, count, replace=False).tolist()))
    network = _draw_network(rng, len(causes), continuous)

    step: dict[str, Any] = {"push": (lambda action: 2 * action) if continuous else (lambda action: action - 1)}
    for name in states:
        parents = rng.choice([other for other in states if other != name], rng.integers(1, 3), replace=False).tolist()
        if rng.random() < 0.5:
            parents.append("push")
        step[f"next_{name}"] = _autoregression(name, rng.uniform(0.6, 0.9), parents, 0.2 * _weights(rng, len(parents)))
    for name in effects:
        mean = _additive(name, rng.uniform(0, 0.6), ["push"], _weights(rng, 1))
        step[f"next_{name}"] = Normal(mean, rng.uniform(0.05, 0.2))
    for name in drifts:
        step[f"next_{name}"] = _autoregression(name, rng.uniform(0, 0.95), [], np.zeros(0))
    for name in proxies:
        cause = str(rng.choice(causes))
        step[name] = Normal(_additive(cause, 0.3, [cause], np.abs(_weights(rng, 1))), rng.uniform(0.1, 0.4))
    step |= _reward(network, causes, continuous)

    carried = states + effects + drifts
    model = CausalMDP(
        state={name: Box(-np.inf, np.inf, ()) for name in carried},
        action={"action": Box(-1, 1, ()) if continuous else Discrete(ACTIONS)},
        initial={name: Normal(0, 1) for name in carried},
        step=step,
        observe=carried + proxies,
        discount=0.95,
        time_limit=TIME_LIMIT,
    )
    return RandomModel(model, network, causes, drifts)


def _policy(variant: Variant, network: TanhNetwork, seed: int) -> Callable[[np.ndarray], Any]:
    if variant == "stochastic":
        return SoftmaxPolicy(network, expert_generator(seed))
    if variant == "continuous":
        return lambda causes: np.tanh(network(causes)).astype(np.float32)
    return lambda causes: int(np.argmax(network(causes)))


def _names(kind: str, count: int) -> tuple[str, ...]:
    return tuple(f"{kind}_{place}" for place in range(count))


def _weights(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Of either sign and never near zero, so that every edge matters."""
    return rng.choice([-1, 1], shape) * rng.uniform(0.5, 1.5, shape)


def _draw_network(rng: np.random.Generator, inputs: int, continuous: bool) -> TanhNetwork:
    """On standard normal inputs its outputs are centred and uncorrelated, so that every action is taken."""
    hidden = _weights(rng, HIDDEN_UNITS, inputs + 1) * 1.5 / math.sqrt(inputs + 1)
    output = _weights(rng, 1 if continuous else ACTIONS, HIDDEN_UNITS + 1)
    scores = TanhNetwork(hidden, output)(rng.standard_normal((1000, inputs)))
    output[:, -1] -= scores.mean(axis=0)
    whitened = np.linalg.solve(np.linalg.cholesky(np.atleast_2d(np.cov(scores.T))), output)
    return TanhNetwork(hidden, whitened * (0.6 if continuous else 1))


def _additive(own: str, slope: float, parents: Sequence[str], weights: np.ndarray) -> Mechanism:
    """slope · own + Σ weight · tanh(parent). ``own`` may be among the parents."""
    names = list(dict.fromkeys([own, *parents]))
    terms = tuple(zip(map(names.index, parents), weights.tolist(), strict=True))
    return Mechanism(lambda *values: slope * values[0] + sum(w * math.tanh(values[i]) for i, w in terms), names)


def _autoregression(own: str, persistence: float, parents: Sequence[str], weights: np.ndarray) -> Normal:
    """Without parents, its stationary variance is 1."""
    return Normal(_additive(own, persistence, parents, weights), math.sqrt(1 - persistence**2))


def _neuron(parents: Sequence[str], row: np.ndarray, activation: Callable[[float], float]) -> Mechanism:
    *weights, bias = row.tolist()
    return Mechanism(lambda *values: activation(bias + sum(w * values[i] for i, w in enumerate(weights))), parents)


def _reward(network: TanhNetwork, causes: Sequence[str], continuous: bool) -> dict[str, Any]:
    """The network as hidden variables of the model, and minus the action's regret against its outputs."""
    units, scores = _names("unit", HIDDEN_UNITS), _names("score", len(network.output))
    step = {name: _neuron(causes, row, math.tanh) for name, row in zip(units, network.hidden, strict=True)}
    step |= {name: _neuron(units, row, float) for name, row in zip(scores, network.output, strict=True)}
    if continuous:
        return step | {"reward": lambda action, score_0: -((action - math.tanh(score_0)) ** 2)}
    return step | {"reward": Mechanism(lambda action, *values: values[action] - max(values), ["action", *scores])}
