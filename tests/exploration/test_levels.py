import json
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from scipy import stats

from causal_rl.errors import CausalRLError, ModelError, QueryError
from causal_rl.exploration.levels import LevelReplay, LevelSampler

STRATEGIES = ["uniform", "plr", "target_then_execute", "plr_epsilon"]


def with_state(sampler, **changes):
    sampler.load_state_dict(sampler.state_dict() | changes)
    return sampler


def test_the_mixture_of_ranks_and_staleness():
    sampler = LevelSampler([7, 8, 9], "plr", temperature=0.1, staleness=0.1)
    with_state(sampler, scores=[0.9, 0.5, 0.1], drawn_at=[4, 3, 1])
    assert sampler.probabilities() == pytest.approx([0.8991, 0.0259, 0.0750], abs=5e-5)


@pytest.mark.parametrize(("strategy", "explored"), [("target_then_execute", [2, 3, 6]), ("plr_epsilon", [11 / 3] * 3)])
def test_a_share_of_draws_explores(strategy, explored):
    sampler = LevelSampler(range(3), strategy, temperature=1, staleness=0.5, exploration=0.2)
    with_state(sampler, scores=[3, 2, 1], disagreements=[1, 2, 3], drawn_at=[4, 3, 1])
    replayed = 0.5 * np.array([6, 3, 2]) / 11 + 0.5 * np.array([0, 1, 3]) / 4
    assert sampler.probabilities() == pytest.approx(0.8 * replayed + 0.2 * np.array(explored) / 11)


def test_levels_that_tie_share_their_ranks():
    sampler = LevelSampler(range(3), "plr", temperature=1, staleness=0)
    with_state(sampler, scores=[5, 1, 5], drawn_at=[1, 2, 3])
    assert sampler.probabilities() == pytest.approx(np.array([4.5, 2, 4.5]) / 11)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_draws_follow_the_probabilities_as_scores_change(strategy):
    """Each draw is placed within the law that it should have come from. Those places must be uniform."""
    settings = {"uniform": {}, "plr": {"temperature": 0.5, "staleness": 0.4}}
    mixture = settings.get(strategy, {"temperature": 1, "staleness": 0.3, "exploration": 0.4})
    sampler, random, places = LevelSampler(range(30), strategy, seed=0, **mixture), np.random.default_rng(0), []
    for _ in range(1000):
        chances, level = sampler.probabilities(), sampler.sample()
        order = np.argsort(chances)
        places.append(chances[order].cumsum()[order == level][0] - chances[level] * random.random())
        if random.random() < 0.3:
            sampler.update(level, random.integers(12), random.random())
    assert stats.kstest(places, "uniform").pvalue > 0.001


@pytest.mark.parametrize("temperature", [0.001, 0.5])
def test_a_sampler_that_keeps_its_order_draws_as_one_that_sorts_afresh(temperature):
    kept, random = (
        LevelSampler(range(300), "plr", temperature=temperature, staleness=0, seed=0),
        np.random.default_rng(0),
    )
    for level in kept.sample_many(300):
        kept.update(level, random.integers(100))
    for _ in range(30):
        fresh = LevelSampler(range(300), "plr", temperature=temperature, staleness=0)
        fresh.load_state_dict(state := kept.state_dict())
        drawn = kept.sample_many(20)
        assert drawn == fresh.sample_many(20)
        assert temperature > 0.1 or {state["scores"][level] for level in drawn} == {max(state["scores"])}
        for level in drawn + random.integers(300, size=10).tolist():
            kept.update(level, random.integers(100))


@pytest.mark.parametrize("temperature", [0.2, 1, 1 + 1e-12, 3, 1e9])
@pytest.mark.parametrize("size", [2, 7])
def test_ranks_are_drawn_by_a_power_law(temperature, size):
    sampler = LevelSampler(range(size), "plr", temperature=temperature, staleness=0, seed=0)
    with_state(sampler, scores=list(range(0, -size, -1)), drawn_at=list(range(1, size + 1)))
    weights, counts = np.arange(1, size + 1) ** (-1 / temperature), np.bincount(sampler.sample_many(200_000))
    assert stats.chisquare(counts, weights / weights.sum() * counts.sum()).pvalue > 0.001


def test_draws_made_ahead_and_rollouts_merged_at_once_change_nothing():
    """The second sampler starts afresh from its state before every draw, so it keeps no order and no block."""
    kept, afresh = (LevelSampler(range(0, 120, 3), staleness=0.5, seed=0) for _ in range(2))
    random = np.random.default_rng(0)
    for _ in range(12):
        drawn = [level for count in random.integers(9, size=8) for level in kept.sample_many(count)]
        assert drawn == [with_state(afresh).sample() for _ in drawn]
        scores, disagreements = random.integers(9, size=(2, 1, len(drawn)))
        for sampler in (kept, afresh):
            sampler.update_rollout([drawn], scores, scores >= 0, disagreements)
    assert kept.state_dict() == afresh.state_dict()


def test_by_default_no_level_takes_over():
    for strategy in STRATEGIES:
        scores = list(range(200))
        sampler = with_state(LevelSampler(scores, strategy), scores=scores, disagreements=scores, drawn_at=[200] * 200)
        assert sampler.probabilities().max() < 0.02


def test_every_level_is_drawn_once_before_any_is_replayed():
    sampler, drawn = LevelSampler(range(100, 150), seed=0), []
    for _ in range(50):
        drawn.append(sampler.sample())
        sampler.update(drawn[-1], 1.0)
    assert drawn != sorted(drawn) == list(range(100, 150))


def test_one_level_is_enough():
    sampler = LevelSampler([4], staleness=1)
    assert [sampler.sample() for _ in range(3)] == [4] * 3 and sampler.probabilities() == pytest.approx([1])


@pytest.mark.parametrize("seed", range(5))
def test_rollouts_score_the_latest_whole_episode_however_they_are_cut(seed):
    random, names = np.random.default_rng(seed), [30, 10, 50, 20, 40, 70, 60]
    ended, advantages, disagreements = random.random((40, 3)) < 0.15, *random.normal(size=(2, 40, 3))
    levels, expected = np.zeros((40, 3), int), {}
    for copy in range(3):
        for episode in np.split(np.arange(40), np.flatnonzero(ended[:-1, copy]) + 1):
            levels[episode, copy] = level = random.choice(names)
            if ended[episode[-1], copy]:
                means = np.abs(advantages[episode, copy]).mean(), disagreements[episode, copy].mean()
                expected.setdefault(level, []).append(((episode[-1], -copy), means))
    sampler = LevelSampler(names)
    for steps in np.split(np.arange(40), [1, 9, 12, 30]):
        sampler.update_rollout(levels[steps], advantages[steps], ended[steps], disagreements[steps])
    state = sampler.state_dict()
    latest = [max(expected[name])[1] if name in expected else (0, 0) for name in names]
    np.testing.assert_allclose(np.transpose([state["scores"], state["disagreements"]]), latest)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("before", [5, 60])
def test_a_restored_sampler_goes_on_as_the_first_would(strategy, before):
    def play(sampler, count):
        for step in range(count):
            yield (level := sampler.sample())
            sampler.update_rollout([[level]], [[np.sin(step)]], [[step % 3 == 0]], [[np.cos(level) ** 2]])

    first, second = (LevelSampler(range(20), strategy, seed=seed) for seed in (1, 2))
    list(play(first, before))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert list(play(first, 200)) == list(play(second, 200))


def test_a_state_of_the_first_version_loads():
    state = json.loads((Path(__file__).parents[1] / "fixtures" / "level-sampler-1.json").read_text())
    sampler = LevelSampler([7, 8, 9], temperature=1, staleness=0, exploration=0.5)
    sampler.load_state_dict(state)
    assert state["version"] == 1 and sampler.probabilities() == pytest.approx(np.array([4, 3, 4]) / 11)
    sampler.update_rollout([[8]], [[1.0]], [[True]])
    assert sampler.state_dict()["scores"] == [3, 4, 1]  # The state held a step of that episode, with advantage 7.


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: LevelSampler(range(200), held_out=range(100, 300)), "100 of the held-out levels, from 100 to 199"),
        (lambda: LevelSampler(200), r"such as range\(200\)"),
        (lambda: LevelSampler([]), "empty"),
        (lambda: LevelSampler([1, 2, 1]), "level 1 more than once"),
        (lambda: LevelSampler(["maze"]), "whole numbers"),
        (lambda: LevelSampler([-1]), "whole numbers"),
        (lambda: LevelSampler(range(10**12)), "the most is"),
        (lambda: LevelSampler([1], "random"), "strategy must be"),
        (lambda: LevelSampler([1], temperature=0), "temperature must be"),
        (lambda: LevelSampler([1], staleness=np.nan), "staleness must be"),
        (lambda: LevelSampler([1], "plr", exploration=0.1), "no use for `exploration`"),
        (lambda: LevelSampler([1]).update(2, 0.5), "Level 2 is not a training level"),
        (lambda: LevelSampler([1]).update(1, np.nan), "must be finite"),
        (lambda: LevelSampler([1]).update_rollout([[1]], [[np.inf]], [[True]]), "must be finite"),
        (lambda: LevelSampler([1]).update_rollout([[1]], [0.5], [[True]]), "shapes"),
        (lambda: LevelSampler([1, 2]).update_rollout([[1], [2]], [[0], [0]], [[0], [1]]), "within an episode"),
        (lambda: LevelSampler([1]).load_state_dict(LevelSampler([2]).state_dict()), "other `levels`"),
        (lambda: LevelSampler([1]).load_state_dict({}), "lacks `levels`"),
        (lambda: with_state(LevelSampler([1]), version=2), "Upgrade"),
        (lambda: with_state(LevelSampler([1]), first_pass=[5]), "damaged"),
        (lambda: with_state(LevelSampler([1]), scores=[1, 2]), "damaged"),
        (lambda: LevelSampler([1]).update_rollout([[2]], [[0]], [[True]]), "Level 2 is not a training level"),
        (lambda: LevelSampler([1]).update_rollout([["maze"]], [[0]], [[True]]), "whole numbers"),
        (lambda: LevelSampler([1]).sample_many(-1), "count must be"),
    ],
)
def test_bad_input_is_refused(act, message):
    with pytest.raises(CausalRLError, match=message):
        act()


class Echo(gymnasium.Env):
    """Shows its level and its step, and lasts as many steps as the level says."""

    observation_space = gymnasium.spaces.Dict(dict.fromkeys(["level", "step"], gymnasium.spaces.Discrete(10)))
    action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, obeys=True):
        self.obeys = obeys

    def reset(self, *, seed=None, options=None):
        self.now = {"level": seed if self.obeys else 1, "step": 0}
        return self.now, {"level_seed": self.now["level"], "step": 0}

    def step(self, action):
        self.now = self.now | {"step": self.now["step"] + 1}
        return self.now, 1.0, self.now["step"] == self.now["level"], False, {"step": self.now["step"]}


def vector(make, copies=3):
    return SyncVectorEnv([make] * copies, copy=False, autoreset_mode=AutoresetMode.DISABLED)


def test_the_wrapper_plays_the_samplers_levels_and_keeps_last_observations():
    envs = LevelReplay(vector(Echo), LevelSampler([2, 3, 7], "uniform", seed=0))
    observations, info = envs.reset()
    finished = set()
    for _ in range(30):
        playing = observations["level"].copy()
        observations, rewards, terminated, _, info = envs.step(np.zeros(3, int))
        assert (info["level"] == playing).all() and (observations["level"] == envs.levels).all()
        assert (info["step"] == observations["step"]).all() and rewards.all()
        for copy in np.flatnonzero(terminated):
            assert info["final_obs"][copy] == {"level": playing[copy], "step": playing[copy]}
            assert info["final_info"]["step"][copy] == playing[copy] and observations["step"][copy] == 0
            finished.add(playing[copy])
    assert finished == {2, 3, 7}


def test_autoreset_gives_no_false_transition():
    envs = LevelReplay(vector(partial(gymnasium.make, "CliffWalking-v1", max_episode_steps=2), 1), LevelSampler([0]))
    state, transitions = envs.reset()[0][0], set()
    for _ in range(6):
        (following,), _, _, (truncated,), info = envs.step(np.array([0]))
        transitions.add((state, info["final_obs"][0] if truncated else following))
        state = following
    assert transitions == {(36, 24), (24, 12)}


def test_an_environment_that_picks_its_own_levels_is_refused():
    with pytest.raises(ModelError, match="asked for level 7 and started 1"):
        LevelReplay(vector(partial(Echo, obeys=False)), LevelSampler([7])).reset()
    resetting = SyncVectorEnv([Echo])
    vector(Echo)  # This one's metadata must not be taken for the other's.
    with pytest.raises(QueryError, match='autoreset_mode="Disabled"'):
        LevelReplay(resetting, LevelSampler([7]))


@pytest.mark.parametrize("measures", [(None,), ("0.5",), (0.5, None), (np.ones(2),)])
def test_a_score_must_be_one_number(measures):
    with pytest.raises(QueryError, match="finite numbers"):
        LevelSampler(range(3)).update(1, *measures)
