"""The stacked ensemble against Stable-Baselines3's DQN. Our time is divided among the ten members.

It includes what DQN does not have: the priors, the bootstrap weights and the targeting head.
"""

from functools import partial

import gymnasium
import stable_baselines3 as sb3
from stable_baselines3.common.logger import Logger
from torch import nn

from benchmarks.timing import best_of, report
from causal_rl.exploration.deep import explore_deep, record_transitions

MEMBERS, TRANSITIONS, STEPS = 10, 1000, 1000
PEER = "Stable-Baselines3's DQN"


def cartpole():
    return gymnasium.make("CartPole-v1")


def dqn(width, batch, normalised=True, **settings):
    def activation():
        return nn.Sequential(nn.LayerNorm(width, elementwise_affine=False), nn.ReLU()) if normalised else nn.ReLU()

    network = {"net_arch": [width, width], "activation_fn": activation}
    peer = sb3.DQN("MlpPolicy", cartpole(), batch_size=batch, policy_kwargs=network, device="cpu", seed=0, **settings)
    peer.set_logger(Logger(None, []))
    return peer


def updates(width, batch, count, target, normalised=True):
    """Our side also builds and calibrates its networks each time."""
    offline = record_transitions(cartpole(), lambda _: 0, steps=TRANSITIONS, epsilon=1)
    peer = dqn(width, batch, normalised, learning_starts=TRANSITIONS).learn(TRANSITIONS)
    settings = {"members": MEMBERS, "widths": (width, width), "batch": batch, "pretrain": count}
    ours, theirs = best_of(
        partial(explore_deep, cartpole(), steps=0, offline=offline, **settings), partial(peer.train, count, batch)
    )
    note = "" if normalised else "DQN without our layer normalisation"
    work = f"One member's update, {width} × {width}, batch {batch}"
    report(work, PEER, ours / count / MEMBERS, theirs / count, target, note)


def whole_steps():
    ours, theirs = best_of(
        lambda: explore_deep(cartpole(), steps=STEPS, members=MEMBERS, warm_up=100),
        lambda: dqn(64, 32, learning_starts=100, train_freq=1).learn(STEPS),
        repeats=3,
    )
    report("A step of CartPole with an update, per member", PEER, ours / STEPS / MEMBERS, theirs / STEPS, None)


if __name__ == "__main__":
    updates(64, 32, 1000, target=8)
    updates(64, 32, 1000, target=None, normalised=False)
    updates(256, 256, 50, target=None)
    whole_steps()
