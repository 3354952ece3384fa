"""Optimal values and policies of finite decision problems, each with a certified bound on its error."""

from causal_rl.engine.solvers.costs import steps_to_each
from causal_rl.engine.solvers.graph import lasting_sets
from causal_rl.engine.solvers.optimum import Optimum, expected_visits, optimise, step_error
from causal_rl.engine.solvers.tables import Tables

__all__ = ["Optimum", "Tables", "expected_visits", "lasting_sets", "optimise", "step_error", "steps_to_each"]
