"""Plays one episode of a family's task, for the tests of the families."""

import numpy as np


def played(env, policy, seed, *, most_steps):
    observations, total, done = [env.reset(seed=seed)[0]], 0.0, False
    while not done:
        observation, reward, terminated, truncated, _ = env.step(policy(observations[-1]))
        observations.append(observation)
        total, done = total + reward, terminated or truncated
        assert len(observations) <= most_steps + 1
    return np.array(observations), total
