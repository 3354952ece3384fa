"""LunarLander with a ninth feature that gives the pilot's action away. Run this file to record `lander.csv`."""

import gymnasium
from gymnasium.envs.box2d.lunar_lander import heuristic

import causal_rl as crl
from causal_rl.imitation.recording import record

lander = gymnasium.make("LunarLander-v3")
lander.feature_names = ("x", "y", "velocity_x", "velocity_y", "angle", "spin", "left_leg", "right_leg")


def pilot(observation):
    return heuristic(lander, observation[:8])


def env():
    """Once the pilot has gone, the leak is random."""
    return crl.envs.LeakedAction(lander)


if __name__ == "__main__":
    recorded = gymnasium.wrappers.TimeLimit(crl.envs.LeakedAction(lander, pilot), 400)
    record(recorded, pilot, transitions=4000).to_frame().to_csv("lander.csv", index=False)
