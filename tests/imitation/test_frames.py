"""Mask discovery on images: a dot to point at, above a strip that gives the expert's action away."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import causal_rl as crl
from causal_rl.imitation.recording import record
from causal_rl.studies.scores import mean_return


class Dot(gymnasium.Env):
    action_space, observation_space = spaces.Discrete(3), spaces.Box(0, 255, (2, 3, 3), np.uint8)

    def look(self):
        frame, self.column = np.zeros((2, 3, 3), np.uint8), self.np_random.integers(3)
        frame[0, self.column], frame[1] = (255, 40, 40), self.np_random.integers(100, size=(3, 3))
        return frame

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.look(), {}

    def step(self, action):
        reward, self.steps = float(action == self.column), self.steps + 1
        return self.look(), reward, False, self.steps == 30, {}


def expert(frame):
    return int(frame[0, :, 0].argmax())


@pytest.fixture(scope="module")
def shown(short_training):
    return record(crl.envs.DrawnAction(Dot(), expert, height=1), expert, transitions=600)


@pytest.mark.parametrize("asked", [None, expert])
def test_a_drawn_leak_is_dropped_and_the_result_is_stored_with_its_picture(shown, asked, tmp_path):
    env = crl.envs.DrawnAction(Dot(), height=1)
    found = crl.discover_mask(shown, env, episodes=18, expert=asked)
    assert found.inclusion.filter(like="r2").max() < 0.5 < found.inclusion.filter(like="r0").max()
    assert mean_return(env, found.policy, 3, 0) == 30
    assert found.returns.loc["plain clone", "return"] < 27
    found.save(tmp_path)
    twin = crl.MaskDiscovery.load(tmp_path)
    assert mean_return(env, twin.policy, 3, 0) == 30
    laid_over = twin.plot(env.reset(seed=0)[0]).axes[1].images[1].get_array()
    assert laid_over.ravel().tolist() == found.inclusion.tolist()
    with pytest.raises(crl.CausalRLError, match="shape"):
        found.policy(np.zeros((4, 4, 3), np.uint8))


def test_the_baseline_refuses_frames(shown):
    with pytest.raises(crl.QueryError, match="vectors only"):
        crl.discover_mask(shown, crl.envs.DrawnAction(Dot(), height=1), method="de_haan")
