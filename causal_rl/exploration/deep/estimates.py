"""What an ensemble says of observations. Each call takes one observation or a batch, as the environment gives them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from causal_rl.errors import ModelError
from causal_rl.exploration.deep.interface import Interface
from causal_rl.exploration.deep.learner import GAP
from causal_rl.exploration.deep.networks import Networks
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.policies import Composite, Known, Policy


@dataclass(frozen=True, eq=False, repr=False)
class EnsemblePosterior:
    """The members as samples of Q*. Their spread ranks where data is lacking, and is not a calibrated interval."""

    interface: Interface
    networks: Networks
    scale: float

    def members(self, observations: Any) -> np.ndarray:
        """``[member, action]``, or ``[row, member, action]``."""
        given = self.interface.read(observations)
        batch = given.reshape(-1, *self.interface.shape)
        values = (self.networks.averaged(batch) + self.networks.priors(batch))[:, :-1].astype(float) * self.scale
        best = values.max(2, keepdims=True)
        values = best + (values - best) / GAP
        return values if given.ndim == batch.ndim else values[0]

    def mean(self, observations: Any) -> np.ndarray:
        return self.members(observations).mean(-2)

    def sd(self, observations: Any) -> np.ndarray:
        return self.members(observations).std(-2, ddof=1)

    def __repr__(self) -> str:
        return f"EnsemblePosterior({self.networks.heads - 1} members)"


@dataclass(frozen=True, eq=False)
class GreedyPolicy(Composite):
    """Takes the action that the members' mean prefers. One learned on a model also goes wherever its policies do."""

    posterior: EnsemblePosterior

    def __call__(self, observations: Any) -> Any:
        best, interface = self.posterior.mean(observations).argmax(-1), self.posterior.interface
        return np.array(interface.actions)[best] if best.ndim else interface.action(best)

    def composed(self, convert: Callable[[Any], Policy], known: Known) -> Policy:
        if not (variables := self.posterior.interface.variables):
            raise ModelError(
                "This policy reads an environment's observations, not a model's variables. Call it on one."
            )
        return convert(Mechanism(lambda *columns: self(np.column_stack(columns)), variables, batched=True))
