"""Our laws as Pyro's distributions.

Torch clamps probabilities away from zero, and raises on a value outside the support. Evidence and enumeration need
both to score −∞, with a finite gradient, so the discrete ones are subclasses that do.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

from causal_rl.bridges.torch_formulas import as_tensor
from causal_rl.bridges.unrolled import Node
from causal_rl.errors import ModelError, listing
from causal_rl.scm import counts as count_laws
from causal_rl.scm import distributions as laws
from causal_rl.scm.evidence import CLOSE
from causal_rl.scm.scipy_laws import ScipyLaw


def _xlogy(count: Any, rate: Tensor) -> Tensor:
    positive = rate > 0
    return (count * torch.where(positive, rate, 1.0).log()).masked_fill(~positive & (count > 0), -math.inf)


class _Discrete:
    has_enumerate_support = True
    batch_shape: torch.Size

    def outcomes(self) -> Tensor:
        raise NotImplementedError

    def enumerate_support(self, expand: bool = True) -> Tensor:
        values = self.outcomes().reshape(-1, *[1] * len(self.batch_shape))
        return values.expand(-1, *self.batch_shape) if expand else values


class _Count(_Discrete):
    """A law on the whole numbers from 0 to `most`."""

    def most(self) -> Any:
        raise NotImplementedError

    def log_mass(self, count: Tensor) -> Tensor:
        raise NotImplementedError

    def outcomes(self) -> Tensor:
        return torch.arange(int(as_tensor(self.most()).max()) + 1, dtype=torch.float64)

    def log_prob(self, value: Any) -> Tensor:
        value = as_tensor(value).double()
        inside = (value >= 0) & (value <= self.most()) & (value % 1 == 0)
        return self.log_mass(torch.where(inside, value, 0.0)).masked_fill(~inside, -math.inf)


class Bernoulli(_Count, dist.Bernoulli):
    def most(self) -> int:
        return 1

    def log_mass(self, count: Tensor) -> Tensor:
        return _xlogy(1, torch.where(count == 1, self.probs, 1 - self.probs))


class Categorical(_Count, dist.Categorical):
    def most(self) -> int:
        return self.probs.shape[-1] - 1

    def outcomes(self) -> Tensor:
        return super().outcomes().long()

    def log_mass(self, count: Tensor) -> Tensor:
        places, probs = torch.broadcast_tensors(count.long()[..., None], self.probs)
        return _xlogy(1, probs.gather(-1, places[..., :1])[..., 0])


class Binomial(_Count, dist.Binomial):
    def most(self) -> Tensor:
        return self.total_count

    def log_mass(self, count: Tensor) -> Tensor:
        n, p = self.total_count, self.probs
        ways = (n + 1).lgamma() - (count + 1).lgamma() - (n - count + 1).lgamma()
        return ways + _xlogy(count, p) + _xlogy(n - count, 1 - p)


class Poisson(_Count, dist.Poisson):
    """Enumeration stops where ours does, with less than 1e-16 left."""

    def most(self) -> float:
        return math.inf

    def outcomes(self) -> Tensor:
        rate = self.rate.max().item()
        table, _ = count_laws.Poisson(rate).outcomes(1, rate)
        return torch.arange(table.values[-1] + 1, dtype=torch.float64)

    def log_mass(self, count: Tensor) -> Tensor:
        return _xlogy(count, self.rate) - self.rate - (count + 1).lgamma()


class Finite(_Discrete, dist.TorchDistribution):
    """``values[..., i]`` with probability ``probs[..., i]``."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.dependent(is_discrete=True, event_dim=0)

    def __init__(self, values: Tensor, probs: Tensor) -> None:
        self.values, self.probs = torch.broadcast_tensors(values, probs)
        super().__init__(self.probs.shape[:-1], validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Finite":
        return Finite(self.values, self.probs.expand(*batch_shape, -1))

    def outcomes(self) -> Tensor:
        return self.values.unique()

    def sample(self, sample_shape: Any = ()) -> Tensor:
        places = dist.Categorical(self.probs, validate_args=False).sample(sample_shape)
        return self.values.expand(*places.shape, -1).gather(-1, places[..., None])[..., 0]

    def log_prob(self, value: Any) -> Tensor:
        return _xlogy(1, (self.probs * (self.values == as_tensor(value)[..., None])).sum(-1))


class Delta(dist.Delta):
    """The law of a function. Reals match as they do in `given=`, or to the evidence's own precision."""

    def log_prob(self, value: Any) -> Tensor:
        value, tolerance = as_tensor(value), CLOSE * self.v.is_floating_point()
        if tolerance and value.is_floating_point():
            tolerance = max(tolerance, torch.finfo(value.dtype).eps)
        close = torch.isclose(value.double(), self.v.double(), rtol=tolerance, atol=min(tolerance, CLOSE**1.5))
        return close.double().log()


class Shifted(dist.TransformedDistribution):
    """A law under SciPy's ``loc`` and ``scale``. Unlike its parent class it knows its bounds, which samplers need."""

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        base, (move,) = self.base_dist.support, self.transforms
        if hasattr(base, "upper_bound"):
            return constraints.interval(move(base.lower_bound), move(base.upper_bound))
        return constraints.greater_than_eq(move(base.lower_bound)) if hasattr(base, "lower_bound") else base


_SCIPY: dict[str, Callable[..., Any]] = {
    "beta": lambda one, a, b: dist.Beta(a, b),
    "cauchy": lambda one: dist.Cauchy(0, one),
    "chi2": lambda one, df: dist.Chi2(df),
    "expon": dist.Exponential,
    "gamma": lambda one, a: dist.Gamma(a, one),
    "halfcauchy": dist.HalfCauchy,
    "halfnorm": dist.HalfNormal,
    "laplace": lambda one: dist.Laplace(0, one),
    "logistic": lambda one: dist.Logistic(0, one),
    "lognorm": lambda one, s: dist.LogNormal(0, s),
    "t": lambda one, df: dist.StudentT(df),
}


def from_scipy(name: str, law: ScipyLaw) -> Shifted:
    frozen = law.frozen
    if frozen.dist.name not in _SCIPY:
        raise ModelError(
            f"`{name}` is {law!r}, which has no equal in Pyro. Use one of {listing(_SCIPY)}, or use to_dowhy."
        )
    shapes = frozen.dist.shapes.split(", ") if frozen.dist.shapes else []
    given = {"loc": 0, "scale": 1} | dict(zip([*shapes, "loc", "scale"], frozen.args, strict=False)) | frozen.kwds
    settings = {key: as_tensor(value).double() for key, value in given.items()}
    base = _SCIPY[frozen.dist.name](as_tensor(1.0), *(settings[shape] for shape in shapes))
    return Shifted(base, [dist.transforms.AffineTransform(settings["loc"], settings["scale"])])


def placeholders(node: Node) -> tuple[Any, ...]:
    """Valid parameters, for the elements in which a node is not evaluated. A vector's is the place of its 1."""
    law = node.variable.law
    if not node.variable.random:
        return (node.rest,)
    return (0, 1) if isinstance(law, laws.Normal | laws.Uniform) else (0,) * len(law.parameters)


def distribution(node: Node, parameters: list[Tensor]) -> Any:
    """The law of a node that is a draw."""
    law, name = node.variable.law, node.variable.name
    reals = [item.double() for item in parameters]
    match law:
        case ScipyLaw():
            return from_scipy(name, law)
        case laws.Listed():
            return _listed(law, parameters[0].long().numpy())
        case laws.Categorical() if law.start:
            return Finite(law.start + torch.arange(reals[0].shape[-1]), reals[0] / reals[0].sum(-1, keepdim=True))
        case laws.Normal() if not reals[1].all():
            raise _flat(node)
        case laws.Uniform() if (reals[0] == reals[1]).any():
            raise _flat(node)
    if type(law) not in _EQUALS:
        raise ModelError(f"`{name}` is a {type(law).__name__}, which has no equal in Pyro. Use to_dowhy.")
    return _EQUALS[type(law)](*reals, validate_args=False)


_EQUALS: dict[type, Any] = {
    laws.Bernoulli: Bernoulli,
    laws.Categorical: Categorical,
    count_laws.Binomial: Binomial,
    count_laws.Poisson: Poisson,
    laws.Normal: dist.Normal,
    laws.Uniform: dist.Uniform,
}


def _listed(law: laws.Listed, rows: np.ndarray) -> Finite:
    table = law.table
    counts = np.asarray(table.counts[rows])[..., None]
    offsets = np.arange(counts.max())
    places = np.asarray(table.starts[rows])[..., None] + np.minimum(offsets, counts - 1)
    return Finite(as_tensor(table.values[places]), as_tensor(table.probabilities[places] * (offsets < counts)))


def _flat(node: Node) -> ModelError:
    return ModelError(
        f"`{node.variable.name}` is a {type(node.variable.law).__name__} of zero width at step {node.step}, which "
        "has no density in Pyro. Widen it, or make it a function."
    )
