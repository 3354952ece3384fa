"""gymnax's MountainCar. It pins its own Gymnasium, so this runs in an environment of its own."""

import json
import sys

import gymnax
import jax
import jax.numpy as jnp

from benchmarks.timing import best_of

EPISODES, HORIZON = map(int, sys.argv[1:])
env, params = gymnax.make("MountainCar-v0")


def episode(key):
    def step(carry, inputs):
        observation, state, running, total = carry
        # step_env skips the automatic reset, which costs most of the time of step and is not needed here.
        observation, state, reward, done, *_ = env.step_env(inputs[0], state, 2 * (observation[1] >= 0), params)
        return (observation, state, running & ~done, total + inputs[1] * reward * running), None

    start = *env.reset(key, params), True, 0.0
    return jax.lax.scan(step, start, (jax.random.split(key, HORIZON), 0.99 ** jnp.arange(HORIZON)))[0][-1]


def version(batch):
    run = jax.jit(lambda key: jax.lax.map(episode, jax.random.split(key, EPISODES), batch_size=batch).mean())
    return lambda: float(run(jax.random.key(0)))


versions = {batch: version(batch) for batch in (512, 4096, 32768)}
least, batch = min(zip(best_of(*versions.values(), repeats=3), versions, strict=True))
print(json.dumps([versions[batch](), least, batch]))
