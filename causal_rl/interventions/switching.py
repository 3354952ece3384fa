"""The paper's score: the return from the moment that an option hands over, among the episodes in which it does.

It is a ratio of two undiscounted values. One is paid for each step after the switch, at its discount from there, and
the other is paid 1 for switching.
"""

import functools
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from causal_rl.engine.simulation.swarm import NEGLIGIBLE_WEIGHT
from causal_rl.errors import QueryError, Unreachable
from causal_rl.interventions.questions import Question
from causal_rl.scm.distributions import Bernoulli
from causal_rl.scm.dynamics import OUTCOMES, Dynamics, declare_dynamics
from causal_rl.scm.handovers import SWITCHED, Handover
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.overrides import natural
from causal_rl.scm.variables import Variable, declare

PATIENCE = 5000
"""A simulated episode never switches if it has not after this many steps, and 30 times the expected number."""


def scored_from_switch(question: Question, exact: bool) -> list[Question]:
    world, waits = question.world, 0.0
    if not isinstance(policy := world.policy, Handover):
        raise QueryError("from_switch=True needs a policy that switches, such as crl.target(model, goal).then(policy).")
    while isinstance(policy, Handover):
        waits, policy = waits + policy.expected_steps, policy.executor
    if (question.evidence.last or (0, False)) > (0, True):
        raise QueryError("With from_switch=True, evidence must be at step 0. Leave out the later evidence.")
    if any(override.name in OUTCOMES for override in world.overrides):
        raise QueryError("With from_switch=True, a `do` cannot set `reward` or `terminated`. Change the model instead.")
    patience = None if exact else PATIENCE + int(30 * waits)
    settings = [(question.discount, question.horizon, patience, True), (1.0, 1, patience, False)]
    worlds = [world.forcing(setting, functools.partial(_scoring, *setting)) for setting in settings]
    return [Question(item, question.evidence, None, 1.0) for item in worlds]


def per_switch(means: np.ndarray) -> tuple[float, np.ndarray]:
    total, chance = means
    if not chance > 0:
        raise Unreachable(
            "No episode switches: the option never arrives in this world, or the episode ends as it does. "
            "Target a state that is not terminal."
        )
    return float(total / chance), np.array([1 / chance, -total / chance**2])


def _scoring(
    discount: float, horizon: int | None, patience: int | None, earns: bool
) -> tuple[tuple[Variable, ...], Dynamics]:
    """For an exact answer, with no ``patience``, the discount is a chance of stopping. That keeps the model finite."""
    memory: dict[str, Any] = {}
    step: dict[str, Any] = {}
    stops = [natural("terminated")]

    def count(name: str, limit: int, while_switched: int) -> None:
        memory[name] = Discrete(limit)
        step[f"next_{name}"] = Mechanism(lambda n, on: min(n + (on == while_switched), limit - 1), [name, SWITCHED])
        step[f"{name} out"] = Mechanism(lambda n, on: (n == limit - 1) & (on == while_switched), [name, SWITCHED])
        stops.append(f"{name} out")

    if horizon is not None:
        count("(scored)", horizon, 1)
    if patience is not None:
        count("(waited)", patience, 0)
    initial = dict.fromkeys(memory, 0.0)
    if patience is not None and discount < 1:
        memory["(weight)"], initial["(weight)"] = Box(0, 1, (), np.float64), 1.0
        step["next_(weight)"] = Mechanism(
            lambda weight, on: weight * discount if on else weight, ["(weight)", SWITCHED]
        )
        step["(faded)"] = Mechanism(lambda weight: weight < NEGLIGIBLE_WEIGHT, ["next_(weight)"])
    else:
        step["(weight)"], step["(faded)"] = 1.0, Bernoulli(Mechanism(lambda on: on * (1 - discount), [SWITCHED]))
    entries = {
        "reward": Mechanism(
            lambda on, weight, reward: on * weight * (reward if earns else 1), [SWITCHED, "(weight)", natural("reward")]
        ),
        "terminated": Mechanism(lambda *reasons: max(reasons), [*stops, "(faded)"]),
    }
    variables = tuple(declare(name, entry, OUTCOMES[name][0], entry.reads) for name, entry in entries.items())
    return variables, declare_dynamics(memory, initial, step, at_start=(), in_step=[SWITCHED], section="memory")
