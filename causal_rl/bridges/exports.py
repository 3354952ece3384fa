"""A model under a policy and interventions, as Pyro's, pgmpy's and DoWhy's own objects. Each loads on first use."""

from typing import TYPE_CHECKING, Any

from causal_rl.engine.noise import as_seed
from causal_rl.errors import QueryError
from causal_rl.scm.domains import as_count
from causal_rl.scm.model import CausalMDP, require_model
from causal_rl.scm.timed import DoLike
from causal_rl.scm.world import World

if TYPE_CHECKING:
    from dowhy.gcm import InvertibleStructuralCausalModel
    from pgmpy.models import DiscreteBayesianNetwork

    from causal_rl.bridges.pyro_program import PyroProgram


def to_pyro(model: CausalMDP, policy: Any, steps: int | None = None, do: DoLike = None) -> "PyroProgram":
    """A Pyro model of ``steps`` steps: call it as ``program(params=None, episodes=None, logs=None)``.

    Every variable is a site, such as ``"stock_3"``, and so is the discounted ``"return"``, which the call gives.
    Gradients flow to ``params`` that are tensors, so that they can be inferred from ``logs``.
    """
    from causal_rl.bridges.pyro_program import PyroProgram

    return PyroProgram(*_stretch(model, policy, steps, do))


def to_pgmpy(model: CausalMDP, policy: Any, steps: int | None = None, do: DoLike = None) -> "DiscreteBayesianNetwork":
    """A finite model over ``steps`` steps as a Bayesian network, with nodes such as ``"stock_3"``.

    A node's states are the variable's own values. Query it with pgmpy's ``VariableElimination``.
    """
    from causal_rl.bridges.pgmpy_network import bayesian_network

    return bayesian_network(*_stretch(model, policy, steps, do))


def to_dowhy(
    model: CausalMDP, policy: Any, steps: int | None = None, do: DoLike = None, *, seed: int | None = 0
) -> "InvertibleStructuralCausalModel":
    """The model over ``steps`` steps for ``dowhy.gcm``, with nodes such as ``"stock_3"`` and a ``"return"``.

    It has the model's own mechanisms, and needs no fitting. They draw their noise from ``seed``.
    """
    from causal_rl.bridges.dowhy_model import structural_model

    return structural_model(*_stretch(model, policy, steps, do), as_seed(seed))


def _stretch(model: CausalMDP, policy: Any, steps: int | None, do: DoLike) -> tuple[World, int]:
    world = World(require_model(model), policy, do)
    if steps is None and model.horizon is None:
        raise QueryError("The model has no horizon, so there is no telling how far to unroll it. Pass `steps`.")
    return world, as_count(model.horizon if steps is None else steps, "steps", 1)
