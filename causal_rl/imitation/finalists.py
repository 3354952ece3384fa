"""Policies trained in full, which are the ones that episodes try: perceptrons, a convolutional network, or a user's."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from causal_rl.errors import ModelError
from causal_rl.imitation.actors import Actions, Actor, Perceptron
from causal_rl.imitation.encoding import Examples
from causal_rl.imitation.training import Schedule, perceptrons, train
from causal_rl.networks.convolutional import convolutional

PERCEPTRONS = Schedule(2400, 96, 0.015, folds=2, parts=15, decay=0.03)
MODULES = Schedule(1500, 64, 0.003, folds=1, parts=15)


@dataclass(frozen=True, eq=False)
class ModuleActor:
    """A torch module on ``observation * gain - offset``, which is 0 wherever a feature is dropped.

    Frames reach it channels first. It puts out logits, or real actions in the environment's units. ``own`` says that
    the module is the user's.
    """

    actions: Actions
    module: nn.Module
    gain: np.ndarray
    offset: np.ndarray
    own: bool

    def batch(self, observations: np.ndarray) -> Tensor:
        """The outputs ``[row, output]``, in the units of `Actions.targets`."""
        inputs = torch.from_numpy(observations * self.gain - self.offset).to(next(self.module.parameters()).dtype)
        inputs = inputs.permute(0, 3, 1, 2) if inputs.ndim == 4 else inputs
        outputs = self.module(
            inputs.contiguous() if self.own else inputs
        )  # Ours is faster with channels last in memory.
        if not isinstance(outputs, Tensor) or outputs.shape != (len(inputs), self.actions.outputs):
            raise ValueError(f"it gave {tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs)}")
        if self.actions.counts:
            return outputs.float()
        return ((outputs - torch.tensor(self.actions.centre)) / torch.tensor(self.actions.scale)).float()

    @torch.no_grad()
    def outputs(self, features: np.ndarray) -> np.ndarray:
        return self.batch(features[None])[0].double().numpy()

    def __call__(self, features: Any) -> Any:
        return self.actions.decode(self.outputs(np.asarray(features)))


def finalists(examples: Examples, masks: Sequence[np.ndarray], network: nn.Module | None, seed: int) -> list[Actor]:
    """A policy for each mask. The one that keeps every feature is a plain clone, with nothing of ours added."""
    if network is not None or examples.observations.ndim > 2:
        return [_trained_module(examples, mask, network, seed) for mask in masks]
    clones = perceptrons(examples, masks, PERCEPTRONS.sized(len(examples)), seed, whiten=False)
    return [_on_raw_features(clone, examples) for clone in clones]


@torch.enable_grad()
def check_network(examples: Examples, network: nn.Module) -> None:
    """Refuse a user's network that cannot be trained on these examples, before any time is spent."""
    shape = examples.observations.shape[1:]
    wanted = (
        f"`network` must have weights to train, and map a batch of the shape {('rows', *np.roll(shape, 1).tolist())} "
        f"to {('rows', examples.actions.outputs)}, the {'logits' if examples.actions.counts else 'actions'}"
    ).replace("'", "")
    try:
        with torch.random.fork_rng([]):
            actor = _module_actor(examples, np.ones(examples.groups, bool), network)
            actor.batch(examples.observations[:2]).sum().backward()
            actor.module.eval()
            actor(examples.observations[0])
    except Exception as error:
        raise ModelError(f"{wanted}: {str(error) or 'it has none'}") from error


def _on_raw_features(clone: Perceptron, examples: Examples) -> Perceptron:
    """Folds the standardisation into the first layer. A vector's columns are its features."""
    (first, *weights), (bias, *biases) = clone.weights, clone.biases
    gain, offset = examples.encoder.matrix.diagonal()[clone.kept], examples.encoder.offset[clone.kept]
    return replace(clone, weights=(first * gain[:, None], *weights), biases=(bias - offset[None] @ first, *biases))


def _module_actor(examples: Examples, mask: np.ndarray, network: nn.Module | None) -> ModuleActor:
    shape, encoder = examples.observations.shape[1:], examples.encoder
    kept = mask[encoder.entry_owners].reshape(shape)
    if len(shape) == 1:
        gain, offset = kept * encoder.matrix.diagonal(), kept * encoder.offset
    else:
        gain = (kept / max(examples.observations.max(), 1)).astype(np.float32)
        offset = np.zeros_like(gain)
    module = convolutional(shape, examples.actions.outputs) if network is None else copy.deepcopy(network).cpu()
    return ModuleActor(examples.actions, module, gain, offset, network is not None)


def _trained_module(examples: Examples, mask: np.ndarray, network: nn.Module | None, seed: int) -> ModuleActor:
    with torch.random.fork_rng([]):  # Initial weights and dropout draw from the global generator.
        torch.default_generator.manual_seed(seed)
        actor = _module_actor(examples, mask, network)

        def outputs(rows: Tensor) -> Tensor:
            return actor.batch(examples.observations[rows[0].numpy()]).T[None, None]

        actor.module.eval()
        actor(examples.observations[0])  # A lazy module makes its weights only now.
        train(actor.module, outputs, examples, MODULES.sized(len(examples)), seed)
    return actor
