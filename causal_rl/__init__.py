"""Causal questions about decision processes: declare a model once, then query, solve and simulate it."""

from causal_rl import envs
from causal_rl.bridges.agents import to_agent
from causal_rl.bridges.arrays import from_arrays
from causal_rl.bridges.environment import to_gymnasium
from causal_rl.bridges.exports import to_dowhy, to_pgmpy, to_pyro
from causal_rl.bridges.toy_text import from_gymnasium
from causal_rl.bridges.vector import to_vector_env
from causal_rl.errors import (
    CausalRLError,
    ImpossibleEvidence,
    MechanismError,
    ModelError,
    NeverEnds,
    NotConverged,
    NotEnumerable,
    NotIdentifiable,
    QueryError,
    UncompiledWarning,
    Unreachable,
)
from causal_rl.exploration.entry import explore
from causal_rl.exploration.levels import LevelSampler
from causal_rl.exploration.posterior import QPosterior
from causal_rl.exploration.tabular.results import Exploration
from causal_rl.imitation.demonstrations import Demonstrations
from causal_rl.imitation.discovery import discover_mask
from causal_rl.imitation.reading import read_demonstrations
from causal_rl.imitation.results import MaskDiscovery
from causal_rl.interventions.correctness import causal_error
from causal_rl.interventions.counterfactuals import counterfactual
from causal_rl.interventions.episodes import Episodes, rollout
from causal_rl.interventions.marginals import Marginal, distribution
from causal_rl.interventions.mixtures import realize
from causal_rl.interventions.options import TargetingOption, target
from causal_rl.interventions.solutions import Solution, solve
from causal_rl.interventions.values import Value, effect, value
from causal_rl.offline.estimation.estimates import estimate
from causal_rl.offline.estimation.results import Estimate
from causal_rl.offline.evaluation.bounds import bounds
from causal_rl.offline.evaluation.values import value_from_logs
from causal_rl.offline.learning.checking import check_graph
from causal_rl.offline.learning.fitting import fit
from causal_rl.offline.learning.structure import discover_graph
from causal_rl.scm.counts import Binomial, Poisson
from causal_rl.scm.distributions import Bernoulli, Categorical, Normal, Uniform
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.policies import Policy
from causal_rl.scm.timed import ALWAYS, Do, Given

__version__ = "0.1.0"

__all__ = [
    "ALWAYS",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "CausalMDP",
    "CausalRLError",
    "Demonstrations",
    "Do",
    "Episodes",
    "Estimate",
    "Exploration",
    "Given",
    "ImpossibleEvidence",
    "LevelSampler",
    "Marginal",
    "MaskDiscovery",
    "Mechanism",
    "MechanismError",
    "ModelError",
    "NeverEnds",
    "Normal",
    "NotConverged",
    "NotEnumerable",
    "NotIdentifiable",
    "Poisson",
    "Policy",
    "QPosterior",
    "QueryError",
    "Solution",
    "TargetingOption",
    "UncompiledWarning",
    "Uniform",
    "Unreachable",
    "Value",
    "bounds",
    "causal_error",
    "check_graph",
    "counterfactual",
    "discover_graph",
    "discover_mask",
    "distribution",
    "effect",
    "envs",
    "estimate",
    "explore",
    "fit",
    "from_arrays",
    "from_gymnasium",
    "read_demonstrations",
    "realize",
    "rollout",
    "solve",
    "target",
    "to_agent",
    "to_dowhy",
    "to_gymnasium",
    "to_pgmpy",
    "to_pyro",
    "to_vector_env",
    "value",
    "value_from_logs",
]
