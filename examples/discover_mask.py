"""Which features does an expert act on? Its own last action predicts it well, and five more are noise."""

import causal_rl as crl
from causal_rl.imitation.recording import record

car = crl.to_gymnasium(crl.envs.mountain_car())
env = crl.envs.NoiseFeatures(crl.envs.PreviousActions(car), 5)

# The expert reads only the velocity. For demonstrations in a file, use crl.read_demonstrations(path).
demonstrations = record(env, lambda observation: crl.envs.swing(observation[1]), transitions=1000)
print(demonstrations)

found = crl.discover_mask(demonstrations, env, episodes=10)
print("The probability that each feature is a cause:", found.inclusion.round(2).to_string(), sep="\n")
print("The mask keeps:", *found.mask)
