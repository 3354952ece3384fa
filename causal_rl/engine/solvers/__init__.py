"""Optimal values and policies of finite decision problems, each with a certified bound on its error."""

from causal_rl.engine.solvers.optimum import Optimum, optimise, step_error
from causal_rl.engine.solvers.tables import Tables

__all__ = ["Optimum", "Tables", "optimise", "step_error"]
