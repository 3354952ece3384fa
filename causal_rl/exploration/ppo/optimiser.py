"""Adam with a limit on the gradient's norm. On a small network, torch's own clipping costs more than the sums."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from causal_rl.errors import NotConverged
from causal_rl.exploration.adam import Adam
from causal_rl.exploration.ppo.settings import Settings


class ClippedAdam:
    def __init__(self, parameters: Iterable[Tensor], settings: Settings) -> None:
        self._parameters, self._settings = list(parameters), settings
        self._adam = Adam(self._parameters, settings.adam_epsilon)

    @torch.no_grad()
    def step(self) -> None:
        """Descend the parameters' gradients, and clear them. Nothing moves unless they are finite."""
        settings = self._settings
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in self._parameters]
        for weight in self._parameters:
            weight.grad = None
        norm = math.hypot(*torch.stack(list(map(torch.linalg.vector_norm, gradients))).tolist())
        if not math.isfinite(norm):
            raise NotConverged("The gradient is not finite.")
        excess = gradients[0].new_full((), max(norm / settings.gradient_norm, 1))
        self._adam.descend(gradients, settings.learning_rate, excess)

    def state(self) -> dict[str, Tensor]:
        """Every statistic, by name. Writing to them restores the optimiser."""
        kinds = {"exp_avg": self._adam.means, "exp_avg_sq": self._adam.squares, "step": self._adam.steps}
        return {f"{place}/{name}": item for name, items in kinds.items() for place, item in enumerate(items)}
