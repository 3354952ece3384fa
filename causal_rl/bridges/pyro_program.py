"""A world as a Pyro model.

Every value passes through a site, functions too. That makes `pyro.condition` on any of them evidence, and it lets
`pyro.markov` see which enumerated dimensions are still in use.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from causal_rl.bridges.pyro_laws import Delta, Finite, distribution, from_scipy, placeholders
from causal_rl.bridges.pyro_logs import Logs, read_logs
from causal_rl.bridges.torch_formulas import Batch, as_tensor, batch_shape
from causal_rl.bridges.unrolled import Node, unroll
from causal_rl.errors import ImpossibleEvidence, ModelError, NotEnumerable, QueryError, suggestion
from causal_rl.scm.domains import as_count
from causal_rl.scm.scipy_laws import ScipyLaw
from causal_rl.scm.world import World

MOST_ELEMENTS = 2**24

# How far the logs leave a value open, in one episode.
FIXED, OPEN, CONTINUOUS = 0, 1, 2


class PyroProgram:
    """A Pyro model with a site for each variable at each step."""

    def __init__(self, world: World, steps: int) -> None:
        self.model, self.steps, self.nodes = world.model, steps, unroll(world, steps)
        self.variables = [*world.dynamics.names, *world.model.action_domains]
        for variable in {node.variable for node in self.nodes}:
            if isinstance(variable.law, ScipyLaw):
                from_scipy(variable.name, variable.law)

    def __call__(
        self, params: Mapping[str, Any] | None = None, episodes: int | None = None, logs: pd.DataFrame | None = None
    ) -> Tensor:
        """The discounted return of one episode, or of each in a plate of ``episodes`` or of those in ``logs``.

        ``params`` replaces some of the model's by numbers or tensors. ``logs`` has a row for each step, and is
        observed. Where enumeration reaches the rewards they cannot be added up, and the return is NaN.
        """
        if torch.jit.is_tracing():
            raise QueryError("The program runs its functions outside torch, so it cannot be jitted. Turn jit off.")
        evidence = None if logs is None else read_logs(logs, self.variables, self.nodes)
        if evidence:
            if episodes not in (None, len(evidence.lengths)):
                raise QueryError(f"`logs` has {len(evidence.lengths)} episodes, not {episodes}. Leave `episodes` out.")
            episodes = len(evidence.lengths)
        shape = () if episodes is None else (as_count(episodes, "episodes", 1),)
        nodes = [node for node in self.nodes if not evidence or node.step < evidence.lengths.max()]
        with ExitStack() as stack:
            if shape:
                stack.enter_context(pyro.plate("episodes", *shape, dim=-1))
            run = _Run(nodes, self._tensors(params or {}), shape, evidence)
            stack.enter_context(run)
            markov, total, step = pyro.markov(), torch.zeros(shape, dtype=torch.float64), -1
            for node in nodes:
                if node.step > step:
                    step = node.step
                    stack.enter_context(markov)
                value = run.visit(node)
                if node.variable.name == "reward":
                    total = total + (math.nan if run.enumerated(value) else self.model.discount**step * value)
            return _return_site(total)

    def _tensors(self, params: Mapping[str, Any]) -> dict[str, Tensor]:
        model, found = self.model, {}
        if not isinstance(params, Mapping):
            raise QueryError(f"`params` must be a dict from names to numbers or tensors, not {params!r}.")
        for name, value in params.items():
            if name not in model.params:
                raise ModelError(f"`{name}` is not a param. {suggestion(name, model.params)}")
            if not isinstance(value, Tensor) and np.asarray(value).dtype.kind not in "biuf":
                raise ModelError(f"The param `{name}` is not numeric. Set it with with_params, before to_pyro.")
            tensor, shape = as_tensor(value), np.shape(model.params[name])
            if tensor.shape[max(0, tensor.dim() - len(shape)) :] != shape:
                raise ModelError(f"The param `{name}` has shape {shape}, but got {tuple(tensor.shape)}. End with that.")
            real = tensor.is_floating_point() or type(model.params[name]) is float
            found[name] = tensor.double() if real else tensor.long()
        return found

    def __repr__(self) -> str:
        return f"PyroProgram({self.steps} steps, {len(self.nodes) + 1} sites)"


def _return_site(total: Tensor) -> Tensor:
    if not total.isnan().any():
        return pyro.sample("return", Delta(total), obs=total)
    ignored = Delta(total, validate_args=False).mask(torch.tensor(False))
    if pyro.sample("return", ignored, obs=total) is not total:
        raise QueryError("`return` cannot be conditioned on under enumeration. Condition on rewards, or sample.")
    return total


class _Run(Messenger):
    """One call of a program.

    Evidence and enumeration both lead to values that have no probability together, and a mechanism may fail on
    those. ``possible`` marks the other elements, where a failure is an error.
    """

    def __init__(
        self, nodes: Sequence[Node], params: Mapping[str, Tensor], shape: tuple[int, ...], logs: Logs | None
    ) -> None:
        super().__init__()
        self.params, self.logs = params, logs
        self.everywhere = torch.ones(shape, dtype=torch.bool)
        self.last_reader = {parent: node for node in nodes for parent in node.parents}
        self.values: dict[str, Tensor] = {}
        self.openness: dict[str, np.ndarray] = {}
        self.possible = torch.tensor(True)
        self.dimensions: set[int] = set()

    def _pyro_post_sample(self, msg: Any) -> None:
        if (dimension := msg["infer"].get("_enumerate_dim")) is not None:
            self.dimensions.add(dimension)

    def enumerated(self, value: Tensor) -> set[int]:
        """The dimensions along which enumeration spreads ``value``."""
        return {dim for dim in self.dimensions if value.dim() >= -dim and value.shape[dim] > 1}

    def visit(self, node: Node) -> Tensor:
        live, batch = self._batch(node)
        parameters = batch.parameters(placeholders(node))
        self._require(batch, batch.failed, as_tensor(node.rest))
        if node.variable.random:
            law = distribution(node, parameters)
            whole = not (law.values.is_floating_point() if isinstance(law, Finite) else node.variable.law.continuous)
        else:
            computed = self._settled(node, batch, live, parameters[0])
            whole = not parameters[0].is_floating_point()
            # A state that is enumerated afresh lets go of the draws behind it, so that cost is linear in the steps.
            afresh = node.carried and not computed.is_floating_point() and len(self.enumerated(computed)) > 1
            law = Finite(computed[..., None], as_tensor([1.0])) if afresh else Delta(computed)
        value = self._logged(node, law, live, whole) if self.logs else self._site(node, node.name, law)
        if not (isinstance(law, Delta) and value is law.v):
            value = self._settled(node, batch, live, value.long() if whole else value.double())
        self._keep(node, value)
        return value

    def _batch(self, node: Node) -> tuple[Tensor, Batch]:
        if self.logs:
            live = as_tensor(self.logs.lengths > node.step)
        else:
            live = self.everywhere & (self.values[node.running] == 1) if node.running else self.everywhere
        inputs = {name: self.values[source] for name, source in node.sources.items()}
        inputs |= {name: self.params[name] for name in node.variable.parents if name in self.params}
        if self.dimensions and (size := batch_shape(node, inputs, live).numel()) > MOST_ELEMENTS:
            raise NotEnumerable(
                f"Enumeration gives `{node.name}` {size:,} cases at once, and the limit is {MOST_ELEMENTS:,}. "
                "Observe more variables, take fewer episodes or steps, or sample."
            )
        return live, Batch(node, inputs, live)

    def _site(self, node: Node, name: str, law: Any, observed: Tensor | None = None) -> Tensor:
        own = law.v if isinstance(law, Delta) else None
        infer: Any = {"enumerate": "parallel"} if node.carried and isinstance(law, Finite) else {}
        value = as_tensor(pyro.sample(name, law, obs=own if observed is None else observed, infer=infer))
        if value is not own:
            with torch.no_grad():
                possible = law.log_prob(value) != -math.inf
            if not possible.all():
                self.possible = self.possible & possible
        return value

    def _logged(self, node: Node, law: Any, live: Tensor, whole: bool) -> Tensor:
        """Observe the episodes that logged the node. If others are live, a second site holds their values."""
        assert self.logs
        logged = as_tensor(self.logs.values.get(node.name, np.full(len(live), np.nan)))
        known = live & ~logged.isnan()
        inputs = self._openness(node)
        if node.variable.random:
            own = np.full_like(inputs, CONTINUOUS if node.variable.law.continuous else OPEN)
        else:
            own = np.minimum(inputs, OPEN if whole else CONTINUOUS)
        self.openness[node.name] = np.where(known.numpy(), FIXED, own)
        if not known.any():
            return self._site(node, node.name, law)
        if not node.variable.random and np.any(known.numpy() & (own == CONTINUOUS)):
            raise QueryError(
                f"`{node.variable.name}` is logged at step {node.step}, but it is a function of a real number that "
                "is being inferred, so it has no density. Drop its column, or declare it as a distribution."
            )
        if (live & ~known).any():
            others = law.v if isinstance(law, Delta) else self._site(node, f"{node.name} (unlogged)", law)
        else:  # Masked values must still lie in the support.
            others = logged[known][0]
        value = torch.where(known, logged, others)
        if (fixed := known & as_tensor(inputs == FIXED)).any():
            with torch.no_grad():
                impossible = fixed & (law.log_prob(value) == -math.inf).reshape(-1, len(live)).all(0)
            for place in impossible.nonzero()[:, 0]:
                raise ImpossibleEvidence(
                    f"`{node.variable.name}` cannot be {logged[place]:g} at step {node.step} of episode "
                    f"{self.logs.labels[place]}. Check that the logs come from this model, policy and `do`."
                )
        return self._site(node, node.name, law if known.all() else law.mask(known), value)

    def _openness(self, node: Node) -> np.ndarray:
        """How open the most open of the node's inputs is, in each episode."""
        found = np.full(self.everywhere.shape, FIXED)
        for name in node.variable.parents:
            if name in node.sources:
                found = np.maximum(found, self.openness[node.sources[name]])
            elif name in self.params:
                found = np.maximum(found, CONTINUOUS if self.params[name].requires_grad else OPEN)
        return found

    def _settled(self, node: Node, batch: Batch, live: Tensor, value: Tensor) -> Tensor:
        """``value`` as its domain's type, with the node at rest wherever it is not live or cannot be."""
        accepted = as_tensor(node.accepts(value.detach().numpy()))
        self._require(batch, live & ~accepted, value)
        if not (usable := live & accepted).all():
            value = torch.where(usable, value, node.rest)
        domain = node.variable.domain
        return value if domain is None else value.long() if domain.integer else value.double()

    def _require(self, batch: Batch, failed: Tensor, value: Tensor) -> None:
        if failed.any() and (real := failed & self.possible).any():
            batch.fail(real, value)

    def _keep(self, node: Node, value: Tensor) -> None:
        """Keep only the values that are yet to be read, and their dimensions: `pyro.markov` reuses the others."""
        self.values[node.name] = value
        for name in [*node.parents, node.name]:
            if self.last_reader.get(name, node) is node:
                del self.values[name]
        for dimension in self.enumerated(self.possible).difference(*map(self.enumerated, self.values.values())):
            self.possible = self.possible.any(dimension, keepdim=True)
