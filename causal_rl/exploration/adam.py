"""Adam on a list of tensors. On a small network, torch's class for it costs more than the sums."""

import torch
from torch import Tensor
from torch.optim.adam import adam

_USUAL = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0.0, "amsgrad": False, "maximize": False}


class Adam:
    """Fused Adam pairs entries by their place in memory, so moments and gradients must lie as their weights do."""

    def __init__(self, weights: list[Tensor], epsilon: float = 1e-8, fused: bool = True) -> None:
        self._weights, self._options = weights, _USUAL | {"eps": epsilon, "fused": fused}
        self.means, self.squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
        self.steps = [torch.zeros((), device=weight.device) for weight in weights]

    def descend(self, gradients: list[Tensor], rate: float, divisor: Tensor | None = None) -> None:
        adam(
            self._weights,
            gradients,
            self.means,
            self.squares,
            [],
            self.steps,
            lr=rate,
            grad_scale=divisor,
            **self._options,
        )
