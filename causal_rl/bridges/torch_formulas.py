"""A node's mechanisms on tensors.

The values are our engine's, worked out in NumPy. Where an input has a gradient, the function's traced formula is
also run in torch, only to carry that gradient.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from causal_rl.bridges.unrolled import Node
from causal_rl.engine import tracing
from causal_rl.engine.columns import take
from causal_rl.engine.tracing.arrays import LocalArray
from causal_rl.engine.tracing.expressions import ancestry
from causal_rl.engine.tracing.operators import LIBM, OPERATORS
from causal_rl.engine.tracing.symbols import Symbol
from causal_rl.errors import ModelError, listing
from causal_rl.scm.mechanisms import Mechanism

SLOPED: dict[str, Callable[..., Tensor]] = {
    **{op: getattr(torch, op) for op in [*LIBM, "add", "sub", "mul", "div", "neg", "abs", "sqrt", "copysign"]},
    "select": torch.where,
    "mod": torch.remainder,
    "single": lambda x: x.float().double(),
}
"""The operators that have a slope. Every other one is a step function."""


def as_tensor(value: Any) -> Tensor:
    """A tensor as it is, and anything else at NumPy's precision."""
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))


class Batch:
    """The ``live`` elements of a node's broadcast ``inputs``, as rows. An array param has axes of its own, last."""

    def __init__(self, node: Node, inputs: Mapping[str, Tensor], live: Tensor) -> None:
        self.node, self.shape = node, batch_shape(node, inputs, live)
        self.rows = live.expand(self.shape).reshape(-1).nonzero()[:, 0]
        self.tensors: dict[str, Tensor] = {}
        self.options: dict[str, Tensor] = {}
        for name, tensor in inputs.items():
            axes = _own_axes(node, name)
            if axes or (name not in node.sources and not tensor.is_floating_point()):
                outer, inner = tensor.shape[: tensor.dim() - axes], tensor.shape[tensor.dim() - axes :]
                self.options[name] = tensor.reshape(-1, *inner)
                tensor = torch.arange(outer.numel()).reshape(outer)
            self.tensors[name] = tensor.expand(self.shape).reshape(-1)[self.rows]
        self.columns = {name: tensor.detach().numpy() for name, tensor in self.tensors.items()}
        self.choices = {
            name: options.tolist() if options.dim() == 1 else options.detach().numpy()
            for name, options in self.options.items()
        }
        self.lawful, self.found = node.parameters(self.columns, len(self.rows), self.choices)

    @property
    def failed(self) -> Tensor:
        """The live elements in which the node has no law."""
        failed = torch.zeros(self.shape.numel(), dtype=torch.bool)
        failed[self.rows] = True
        failed[self.rows[self.lawful]] = False
        return failed.reshape(self.shape)

    def parameters(self, placeholders: Sequence[Any]) -> list[Tensor]:
        law, found = self.node.variable.law, []
        for declared, values, placeholder in zip(law.parameters, self.found, placeholders, strict=True):
            if np.asarray(values).dtype == object:
                raise ModelError(f"`{self.node.name}` is an integer too large for a tensor. Keep it within 2^53.")
            values = as_tensor(values)
            if isinstance(declared, Mechanism) and len(values):
                values = self._with_gradient(declared, values)
            filler = torch.arange(values.shape[-1]) == placeholder if law.vector else as_tensor(placeholder)
            filler = filler.to(torch.promote_types(filler.dtype, values.dtype))
            whole = filler.expand(self.shape.numel(), *filler.shape)
            whole = whole.index_put((self.rows[self.lawful],), values.to(filler.dtype))
            found.append(whole.reshape(self.shape + filler.shape))
        return found

    def fail(self, where: Tensor, values: Tensor) -> NoReturn:
        """Raise the error of the first element in ``where``, whose shape may be wider than ours."""
        place = tuple(where.nonzero()[0])
        element = torch.arange(self.shape.numel()).reshape(self.shape).expand(where.shape)[place]
        row = int(torch.searchsorted(self.rows, element))
        self.node.fail(self.node.row(self.columns, row, self.choices), values.expand(where.shape)[place].item())

    def _with_gradient(self, mechanism: Mechanism, values: Tensor) -> Tensor:
        variable, tensors = self.node.variable, self.tensors | self.options
        moving = [name for name in mechanism.reads if name in tensors and tensors[name].requires_grad]
        if not moving or (not variable.random and variable.domain and variable.domain.integer):
            return values
        try:
            results = self._run(mechanism)
        except tracing.Untraceable as reason:
            if not values.is_floating_point():
                return values
            raise ModelError(
                f"No gradient can pass from {listing(moving)} through `{variable.name}` at step {self.node.step}, "
                f"because {reason}. Write it as plain scalar arithmetic, or infer without gradients."
            ) from None
        if not any(result.requires_grad for result in results):
            return values
        slope = torch.stack([result.double().expand(len(values)) for result in results], -1).reshape(values.shape)
        return values + torch.where(slope.isfinite(), slope - slope.detach(), 0.0)

    def _run(self, mechanism: Mechanism) -> list[Tensor]:
        """The mechanism's formula in the lawful rows."""
        if mechanism.batched:
            raise tracing.Untraceable("its function is batched, and gets NumPy arrays")
        columns, program = take(self.columns, self.lawful), self.node.program
        forms = tuple(self._form(name, columns) for name in mechanism.reads)
        traced, nodes = program.recall(("gradient", mechanism, forms), lambda: _trace(self.node, mechanism, forms))
        found: dict[tracing.Node, Any] = {}
        for node in nodes:
            if node.op == "input":
                name, place = node.value
                column = self.tensors[name][self.lawful]
                found[node] = self.options[name][(column, *place)] if name in self.options else column
            else:
                found[node] = _apply(node, [found[arg] for arg in node.args]) if node.args else node.value
        if _plain(found[traced.fault]).any():
            raise tracing.Untraceable("only Python's own arithmetic gives its value for some of these inputs")
        return [as_tensor(found[node]) for node in traced.values]

    def _form(self, name: str, columns: Mapping[str, np.ndarray]) -> tuple[Any, ...] | None:
        """An input's own shape, its kind and its bounds, which are loose so that one trace serves many calls."""
        if name not in columns:
            return None
        values = self.options[name].detach().numpy() if name in self.options else columns[name]
        if values.dtype.kind == "f":
            return values.shape[1:], float, (0, 0)
        span = (1 << max(int(np.abs(values).max()), 1).bit_length()) - 1
        return values.shape[1:], int, (-span if values.min() < 0 else 0, span)


def batch_shape(node: Node, inputs: Mapping[str, Tensor], live: Tensor) -> torch.Size:
    shapes = (tensor.shape[: tensor.dim() - _own_axes(node, name)] for name, tensor in inputs.items())
    return torch.Size(np.broadcast_shapes(live.shape, *shapes))


def _own_axes(node: Node, name: str) -> int:
    return 0 if name in node.sources else np.ndim(node.program.params[name])


def _trace(node: Node, mechanism: Mechanism, forms: Sequence[Any]) -> tuple[tracing.Traced, list[tracing.Node]]:
    graph = tracing.Graph()

    def argument(name: str, shape: tuple[int, ...], kind: type, bounds: tuple[int, int]) -> Any:
        if not shape:
            return graph.leaf("input", kind, (name, ()), bounds)
        symbols = np.empty(shape, object)
        for place in np.ndindex(shape):
            symbols[place] = Symbol(graph.leaf("input", kind, (name, place), bounds), np.dtype(kind).type)
        return LocalArray(symbols)

    arguments = [
        argument(name, *form) if form else node.program.params[name]
        for name, form in zip(mechanism.reads, forms, strict=True)
    ]
    traced = tracing.trace(graph, mechanism.fn, arguments, node.variable.law.vector)
    return traced, ancestry([*traced.values, traced.fault])


def _apply(node: tracing.Node, operands: list[Any]) -> Any:
    if node.op in SLOPED and any(getattr(item, "requires_grad", False) for item in operands):
        return SLOPED[node.op](*(_guarded(as_tensor(item)) for item in operands))
    with np.errstate(all="ignore"):
        return OPERATORS[node.op].numpy(*map(_plain, operands))


def _guarded(operand: Tensor) -> Tensor:
    """In a branch that is not taken, a gradient of 0 may meet a slope of ∞. Their product must be 0, and not NaN."""
    if operand.requires_grad:
        operand = operand.view_as(operand)
        operand.register_hook(lambda grad: None if grad is None else grad.nan_to_num(0.0, math.inf, -math.inf))
    return operand


def _plain(value: Any) -> np.ndarray:
    return value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
