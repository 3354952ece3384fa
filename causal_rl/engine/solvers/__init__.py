"""Optimal values and policies of finite decision problems, each with a certified bound on its error."""

from causal_rl.engine.solvers.costs import steps_to_each
from causal_rl.engine.solvers.graph import lasting_sets
from causal_rl.engine.solvers.optimum import Optimum, expected_visits, optimise, step_error
from causal_rl.engine.solvers.tables import Tables
from causal_rl.engine.solvers.undiscounted import LONG_RUN

__all__ = [
    "LONG_RUN",
    "Optimum",
    "Tables",
    "expected_visits",
    "lasting_sets",
    "optimise",
    "step_error",
    "steps_to_each",
]
