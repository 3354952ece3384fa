"""Steer to a state, carry out an intervention from inside, and measure a Q-function's causal error."""

import numpy as np

import causal_rl as crl

room = crl.envs.two_goals()
best = crl.solve(room)

option = crl.target(room, {"row": 12, "col": 2})
print(option)
print("The best return from there:", crl.value(room, option.then(best), from_switch=True))

anywhere_in_row = {"row": 10, "col": crl.Categorical([1 / 15] * 15)}
print(crl.realize(room, anywhere_in_row))

# A Q-function that knows only the nearer goal is nearly right at the start, and wrong across the room.
one_goal = crl.solve(crl.envs.gridworld(15, goals=[(0, 13)]))
print(crl.causal_error(room, np.asarray(one_goal.q)))
