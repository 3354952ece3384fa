"""The hashed noise is uniform, independent along each of its four coordinates, and the same in every engine."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from scipy import stats

import causal_rl as crl
from causal_rl.engine import noise

SIZE, LEVEL = 2**16, 1e-5
COUNT = np.arange(SIZE, dtype=np.uint64)


def across_episodes(seed=0, name="x", step=0):
    return noise.draw(noise.episode_keys(seed, COUNT), name, step)


SEQUENCES = {
    "episodes": across_episodes,
    "steps": lambda: np.array([noise.draw(noise.episode_keys(0, 0), "x", step) for step in range(SIZE)]),
    "variables": lambda: np.array([noise.draw(noise.episode_keys(0, 0), f"x{k}", 0) for k in range(SIZE)]),
    "seeds": lambda: np.array([noise.draw(noise.episode_keys(seed, 0), "x", 0) for seed in range(SIZE)]),
}


def assert_independent(first, second):
    """The pairs fill a grid evenly, in their leading bits and in their last ones."""
    for scale in (2**4, 2**52):
        cells = (first * scale).astype(np.int64) % 16 * 16 + (second * scale).astype(np.int64) % 16
        assert LEVEL < stats.chisquare(np.bincount(cells, minlength=256)).pvalue < 1 - LEVEL


@pytest.mark.parametrize("along", SEQUENCES)
def test_draws_are_uniform_and_independent_of_their_neighbours(along):
    draws = SEQUENCES[along]()
    assert 0 < draws.min() < draws.max() < 1
    assert stats.kstest(draws, "uniform").pvalue > LEVEL
    for lag in (1, 2, 16, 512):
        assert_independent(*draws.reshape(-1, 2, lag).transpose(1, 0, 2).reshape(2, -1))


@pytest.mark.parametrize("change", [{"seed": 1}, {"seed": -1}, {"seed": 2**64}, {"name": "y"}, {"step": 1}], ids=str)
def test_another_seed_variable_or_step_shares_nothing(change):
    first, second = across_episodes(), across_episodes(**change)
    assert_independent(first, second)
    assert_independent(first[1:], second[:-1])
    assert not np.intersect1d(first, second).size


@pytest.mark.parametrize("engine", ["python", "numpy", "compiled"])
def test_every_engine_draws_what_python_integers_do(engine):
    model = crl.CausalMDP(
        state={"x": Discrete(1)},
        action={"action": Discrete(1)},
        initial={"x": 0},
        step={"next_x": 0, "reward": crl.Uniform(0, 1)},
    )
    drawn = crl.rollout(model, 0, episodes=700, horizon=3, seed=5, engine=engine)["reward"]
    keys = [noise.episode_keys(5, episode) for episode in range(700)]
    assert list(drawn) == [noise.draw(key, "reward", step) for key in keys for step in range(3)]
