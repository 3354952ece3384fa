"""A trained policy as JSON and arrays, and back. A network's code is never stored."""

import copy
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.errors import FileError
from causal_rl.imitation.actors import Actions, Actor, Perceptron

if TYPE_CHECKING:
    from torch import nn


def stored_actor(actor: Actor) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    about: dict[str, Any] = {"actions": asdict(actor.actions)}
    if isinstance(actor, Perceptron):
        arrays = {"kept": actor.kept}
        for layer, pair in enumerate(zip(actor.weights, actor.biases, strict=True)):
            arrays[f"weight{layer}"], arrays[f"bias{layer}"] = pair
        return about | {"actor": actor.activation, "layers": len(actor.weights)}, arrays

    from causal_rl.imitation.finalists import ModuleActor

    assert isinstance(actor, ModuleActor)
    weights = {f"module.{name}": tensor.numpy() for name, tensor in actor.module.state_dict().items()}
    about["actor"] = "user" if actor.own else "convolutional"
    return about, weights | {"gain": actor.gain, "offset": actor.offset}


def restored_actor(about: dict[str, Any], arrays: dict[str, np.ndarray], network: "nn.Module | None") -> Actor:
    actions, kind = Actions(**{name: tuple(part) for name, part in about["actions"].items()}), about["actor"]
    if kind in ("relu", "silu"):
        weights, biases = (
            tuple(arrays[f"{part}{layer}"] for layer in range(about["layers"])) for part in ("weight", "bias")
        )
        return Perceptron(actions, arrays["kept"], weights, biases, kind)

    import torch

    from causal_rl.imitation.finalists import ModuleActor
    from causal_rl.networks.convolutional import convolutional

    if kind == "user" and network is None:
        raise FileError(
            "This policy is a network of your own, and only its weights were saved. Build one of the same shape, and "
            "pass it: MaskDiscovery.load(folder, network=...)."
        )
    with torch.random.fork_rng([]):
        module = copy.deepcopy(network) if kind == "user" else convolutional(arrays["gain"].shape, actions.outputs)
    assert module is not None
    saved = {name.removeprefix("module."): array for name, array in arrays.items() if name.startswith("module.")}
    try:
        module.load_state_dict({name: torch.tensor(array) for name, array in saved.items()})
    except RuntimeError as error:
        raise FileError(f"The saved weights do not fit the network. {error}") from None
    return ModuleActor(actions, module.cpu().eval(), arrays["gain"], arrays["offset"], kind == "user")
