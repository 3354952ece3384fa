import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from causal_rl.envs import DrawnAction
from causal_rl.errors import ModelError


class Static(gymnasium.Env):
    def __init__(self, space=None, actions=None):
        self.observation_space = space or Box(0, 255, (14, 6, 3), np.uint8)
        self.action_space = actions or Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        space = self.observation_space
        return self.np_random.integers(2, size=space.shape).astype(space.dtype), 0.0, False, False, {}


def frames(env, actions, seed=0):
    return np.array([env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)])


def shown(seen):
    return seen[:, -1, :, 0].argmax(axis=1) // 2 + 1


def expert(frame):
    return 1 + frame.sum() % 3


@pytest.mark.parametrize(
    "space", [Box(0, 255, (14, 6, 3), np.uint8), Box(0, 255, (14, 6), np.uint8), Box(0, 1, (14, 6, 4), bool)]
)
def test_the_previous_action_is_drawn_below_an_unchanged_frame(space):
    env = DrawnAction(Static(space))
    seen, plain = frames(env, [3, 1, 2]), frames(Static(space), [3, 1, 2])
    assert all(frame in env.observation_space for frame in seen) and seen.dtype == space.dtype
    assert np.array_equal(env.restore(seen), plain) and np.array_equal(env.restore(seen[0]), plain[0])
    assert np.array_equal(env.restore(np.atleast_3d(seen[0])), np.atleast_3d(plain[0]))
    assert env.drawn.tolist() == [[False] * 6] * 14 + [[True] * 6] * 2
    lit = (seen[1:, 14:] == space.high.max()).reshape(3, 2, 6, -1).all(axis=(1, 3))
    assert lit.tolist() == [[0, 0, 0, 0, 1, 1], [1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0]]


def test_the_first_action_is_random_and_follows_the_seed():
    env = DrawnAction(Static(), height=1)
    first, second = ([shown(frames(env, [2], seed))[0] for seed in range(20)] for _ in range(2))
    assert first == second and set(first) == {1, 2, 3}


@pytest.mark.parametrize(("flip", "share"), [(0, 1), (0.5, 2 / 3)])
def test_a_leak_is_random_once_the_expert_has_gone(flip, share):
    env = DrawnAction(Static(), expert, flip)

    def agreement():
        seen = frames(env, [1] * 400)
        assert np.mean(shown(seen) == 1) < 0.5
        return np.mean(shown(seen) == list(map(expert, env.restore(seen))))

    assert agreement() == pytest.approx(share, abs=0.08 * (flip > 0))
    env.expert = None
    assert agreement() == pytest.approx(1 / 3, abs=0.08)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Static(Box(0, 1, (4,))), {}, "PreviousActions"),
        (Static(Box(0, np.inf, (4, 4))), {}, "bounded"),
        (Static(actions=Box(0, 1)), {}, "Discrete"),
        (Static(actions=Discrete(7)), {}, "no room for 7"),
        (Static(), {"flip": 2}, "probability"),
        (Static(), {"height": 0}, "height"),
        (Static(), {"expert": lambda frame: 0}, "outside"),
    ],
)
def test_what_cannot_be_drawn_is_refused(env, options, message):
    with pytest.raises(ModelError, match=message):
        DrawnAction(env, **options).reset()
