"""Target-then-execute on vectors and images, with an ensemble of Q-networks. Importing this loads torch."""

from causal_rl.exploration.deep.offline import record_transitions
from causal_rl.exploration.deep.results import DeepExploration, explore_deep

__all__ = ["DeepExploration", "explore_deep", "record_transitions"]
