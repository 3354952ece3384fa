"""The mean of an outcome under an intervention, from a table and a graph."""

from causal_rl.offline.estimation.results import Estimate, Overlap

__all__ = ["Estimate", "Overlap"]
