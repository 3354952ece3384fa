"""How a network and its optimiser lie among a checkpoint's arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from causal_rl.storage import Format

FORMAT = Format("ppo", 1)


def named(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `named`."""
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def network_arrays(network: torch.nn.Module, optimiser: torch.optim.Optimizer) -> dict[str, np.ndarray]:
    tensors = named("network", network.state_dict())
    for index, moments in optimiser.state_dict()["state"].items():
        tensors |= named(f"adam/{index}", moments)
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}


def load_network(network: torch.nn.Module, optimiser: torch.optim.Optimizer, arrays: Mapping[str, np.ndarray]) -> None:
    """Fused Adam needs each moment to lie in memory as its parameter does, which for a convolution is channels last."""
    network.load_state_dict({name: torch.tensor(array) for name, array in under("network", arrays).items()})
    for index, parameter in enumerate(network.parameters()):
        optimiser.state[parameter] = {
            name: (torch.empty_like(parameter) if array.ndim else parameter.new_empty(())).copy_(torch.tensor(array))
            for name, array in under(f"adam/{index}", arrays).items()
        }
