"""How a network and its optimiser lie among a checkpoint's arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from causal_rl.exploration.ppo.optimiser import ClippedAdam
from causal_rl.storage import Format

FORMAT = Format("ppo", 1)


def named(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `named`."""
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def network_arrays(network: torch.nn.Module, optimiser: ClippedAdam) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy() for name, tensor in _tensors(network, optimiser).items()}


def load_network(network: torch.nn.Module, optimiser: ClippedAdam, arrays: Mapping[str, np.ndarray]) -> None:
    for name, tensor in _tensors(network, optimiser).items():
        tensor.copy_(torch.tensor(arrays[name]))


def _tensors(network: torch.nn.Module, optimiser: ClippedAdam) -> dict[str, torch.Tensor]:
    return named("network", network.state_dict()) | named("adam", optimiser.state())
