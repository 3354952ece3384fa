"""Adam with a limit on the gradient's norm. On a small network, torch's classes for both cost more than the sums."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam

from causal_rl.errors import NotConverged
from causal_rl.exploration.ppo.settings import Settings

_USUAL = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0.0, "amsgrad": False, "maximize": False}


class ClippedAdam:
    """Fused Adam pairs entries by their place in memory, so the moments lie as their parameters do."""

    def __init__(self, parameters: Iterable[Tensor], settings: Settings) -> None:
        self._parameters, self._settings = list(parameters), settings
        self._means, self._squares = ([torch.zeros_like(weight) for weight in self._parameters] for _ in range(2))
        self._steps = [weight.new_zeros(()) for weight in self._parameters]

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
        options = _USUAL | {"lr": settings.learning_rate, "eps": settings.adam_epsilon, "grad_scale": excess}
        adam(self._parameters, gradients, self._means, self._squares, [], self._steps, fused=True, **options)

    def state(self) -> dict[str, Tensor]:
        """Every statistic, by name. Writing to them restores the optimiser."""
        kinds = {"exp_avg": self._means, "exp_avg_sq": self._squares, "step": self._steps}
        return {f"{place}/{name}": item for name, items in kinds.items() for place, item in enumerate(items)}
