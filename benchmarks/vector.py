"""Stepping many copies of an environment from Python: `to_vector_env` against envpool, on one thread each."""

import warnings

import envpool
import numpy as np

import causal_rl as crl
from benchmarks.timing import best_of, report, require_agreement

COPIES, STEPS = 1024, 400
RANDOM = np.random.default_rng(0).integers(3, size=(STEPS, COPIES), dtype=np.int32)
POLICIES = {
    "random actions, so all reset together": lambda observations, step: RANDOM[step],
    "swinging, so some reset in most steps": lambda observations, step: np.int32(2) * (observations[:, 1] >= 0),
}


def driving(env, policy):
    """Each call drives on from where the last one stopped, and returns how many episodes ended for each copy."""
    observations = env.reset()[0]

    def drive():
        nonlocal observations
        endings = 0
        for step in range(STEPS):
            observations, _, terminated, truncated, _ = env.step(policy(observations, step))
            endings += np.count_nonzero(terminated | truncated)
        return endings / COPIES

    return drive


def against_envpool(label, policy):
    ours = driving(crl.to_vector_env(crl.envs.mountain_car(), COPIES, engine="compiled"), policy)
    pool = driving(envpool.make_gymnasium("MountainCar-v0", num_envs=COPIES, num_threads=1), policy)
    # envpool spends a step on each reset, so it may be one episode behind.
    require_agreement(sum(ours() for _ in range(5)), sum(pool() for _ in range(5)), 1, "envpool")
    mine, theirs = best_of(ours, pool)
    note = f"{COPIES * STEPS / mine / 1e6:.1f}M steps/s; {label}"
    report(f"Step {COPIES:,} copies of MountainCar", "envpool", mine / STEPS, theirs / STEPS, 5, note)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*precision lowered")
    for label, policy in POLICIES.items():
        against_envpool(label, policy)
