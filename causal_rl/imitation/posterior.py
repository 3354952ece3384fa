"""The Bayesian model of a mask, in Pyro. Every latent site is discrete, so enumeration gives the exact posterior.

An explanation names the causes that are *evident* in the demonstrations, and the *unstable* features, which behave
otherwise once the expert has gone and are therefore not causes. The mask holds the evident causes and perhaps subtle
ones. The manual's page on the model gives each constant's meaning.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import TraceEnum_ELBO, config_enumerate
from scipy.special import gammaln
from torch import Tensor

UNSTABLE = 0.04
"""The prior odds that a feature is unstable, together with any copies of it. They are three times this for
a second and five times for a third, as in Pólya's urn."""

SCATTER = 1.3
"""The sd, in standard errors, of the difference in score between two clones that both read every cause."""

USUAL_NEED = 7.0
"""The median of what a clone loses with an evident cause, in standard errors. It is log-normal."""

SHIFTS = ((0.975, 0.02, 0.005), (0.35, 0.2, 0.45), (1 / 3, 1 / 3, 1 / 3))
"""The chances of no shift, a slight one and a clear one: in a stable feature, an unstable one, and any feature if
the two kinds of episode cannot be compared."""

COMPARABLE = 0.98
"""The chance that demonstrations and trials can be compared. Rows out of order, for one, make everything shift."""

HARM = (0.015, 0.3, 0.8)
"""The chance that a clone is harmed: if it reads just the causes, more than those, or too few or an unstable one."""

SLACK = 0.05
"""The mean regret of a clone that is not harmed. A harmed one's is uniform on 0 to 1."""

REGRETS, TOPS = np.linspace(0, 1, 21), np.linspace(-1, 1, 41)
SENSITIVITIES = np.append(0, np.geomspace(0.01, 0.95, 8))
NOISES = np.array([1e-4, 0.01, 0.03, 0.06, 0.12, 0.2, 0.3333])


@dataclass(frozen=True)
class Explanations:
    """A row for each explanation that is worth summing over, and in the tables a column for each feature.

    ``shortfall`` is by how many standard errors the clone of the evident causes fits the demonstrations worse than the
    best clone of stable features. ``need`` is what it loses without each of them. ``chances`` has each
    feature's of being a cause, given the explanation. The unstable features have so many independent ``sources``.
    ``fit`` is the place of that clone among the `Fits`.
    """

    evident: np.ndarray
    unstable: np.ndarray
    sources: np.ndarray
    shortfall: np.ndarray
    need: np.ndarray
    chances: np.ndarray
    fit: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Explanations":
        return Explanations(*(getattr(self, item.name)[rows] for item in fields(self)))


class Returns(NamedTuple):
    """For each policy: its mask, its mean return on a scale where -1 is failure, and that mean's standard error.

    It ``knows`` the features that its own determine. The error is infinite until it has been compared with another.
    ``handicapped`` marks one that had less data than the others.
    """

    masks: np.ndarray
    knows: np.ndarray
    means: np.ndarray
    errors: np.ndarray
    handicapped: np.ndarray


@dataclass(frozen=True)
class Evidence:
    """What is known so far. A part that is None has not been observed.

    ``shifts`` has 0, 1 or 2 for each feature, or -1 if it was not tested. ``probes`` counts, for each feature, the
    times that the odd one out of three answers was the one with that feature changed, one of the other two, or none.
    ``answers`` has each explanation's shortfall on the expert's answers in the trials. ``agreements`` counts the
    questions that were put again and got the same answer, while none has got another.
    """

    explanations: Explanations
    shifts: np.ndarray | None = None
    returns: Returns | None = None
    probes: np.ndarray | None = None
    answers: np.ndarray | None = None
    agreements: int = 0


@config_enumerate
def model(evidence: Evidence) -> None:
    """The joint distribution. Scores that an explanation says nothing of have flat densities, which are left out."""
    table = evidence.explanations
    prior = table.sources * np.log(2 * UNSTABLE) + gammaln(table.sources + 0.5) - table.evident.sum(axis=1) * np.log(2)
    chosen = pyro.sample("explanation", dist.Categorical(logits=_real(prior)))

    def of_chosen(values: np.ndarray) -> Tensor:
        return _real(values)[chosen.squeeze(-1) if values.ndim > 1 else chosen]

    pyro.sample("shortfall", dist.HalfNormal(_real(SCATTER)), obs=of_chosen(table.shortfall))
    pyro.factor("need", of_chosen((_need_log_ratio(table.need) * table.evident).sum(axis=1)))
    if evidence.answers is not None:
        pyro.sample("answers", dist.StudentT(3, _real(0), _real(SCATTER)), obs=of_chosen(evidence.answers))
    if evidence.shifts is not None:
        comparable = pyro.sample("comparable", dist.Bernoulli(_real(COMPARABLE)))
    if evidence.probes is not None:
        noisy = pyro.sample("noisy_expert", dist.Bernoulli(_real(0.5)))
        pyro.factor("agreements", noisy * evidence.agreements * np.log(1 - 2 * NOISES[1:].mean()))

    with _plate("features", table.evident.shape[1]):
        evident = of_chosen(table.evident)
        mask = pyro.sample("mask", dist.Bernoulli(of_chosen(table.chances)))
        if evidence.shifts is not None:
            kind = torch.where(comparable.bool(), of_chosen(table.unstable).long(), 2)
            shift = dist.Categorical(_real(SHIFTS)[kind]).mask(torch.tensor(evidence.shifts >= 0))
            pyro.sample("shifts", shift, obs=torch.tensor(evidence.shifts.clip(0)))
        if evidence.probes is not None:
            kinds = _real([SENSITIVITIES == 0, SENSITIVITIES > 0, SENSITIVITIES**2])  # No cause, subtle, evident.
            level = pyro.sample("sensitivity", dist.Categorical(kinds[(mask * (1 + evident)).long()]))
            moved = _real(SENSITIVITIES)[level]
            noises = dist.Categorical(_real([NOISES[0] == NOISES, NOISES[0] < NOISES])[noisy.long()])
            noise = _real(NOISES)[pyro.sample("noise", noises)]  # Each feature is probed in rows of its own.
            outcomes = [moved + (1 - moved) * noise, (1 - moved) * 2 * noise, (1 - moved) * (1 - 3 * noise)]
            pyro.factor("probes", (_real(evidence.probes) * torch.stack(outcomes, -1).log()).sum(-1))

    if (returns := evidence.returns) is not None:
        top = _real(TOPS)[pyro.sample("top", dist.Categorical(_real(np.ones(len(TOPS)))))]
        with _plate("policies", len(returns.means)):
            harm, slack = of_chosen(harm_chances(table, returns))[..., None], _real(-REGRETS / SLACK).softmax(0)
            regret = _real(REGRETS)[pyro.sample("regret", dist.Categorical((1 - harm) * slack + harm / len(REGRETS)))]
            errors, tried = _real(np.hypot(returns.errors.clip(0, 1), REGRETS[1])), np.isfinite(returns.errors)
            mean = dist.StudentT(5, top - regret, errors).mask(torch.tensor(tried))
            pyro.sample("returns", mean, obs=_real(returns.means))


def harm_chances(table: Explanations, returns: Returns) -> np.ndarray:
    """``[explanation, policy]``. A subtle cause that a policy lacks harms it as often as a spare feature does."""
    reads, unknown = returns.masks.astype(float).T, 1.0 - returns.knows.T
    broken = (table.evident @ unknown + table.unstable @ reads) > 0
    spare = (~table.evident @ reads > 0) | returns.handicapped
    intact = 1 - np.array(HARM)[np.where(broken, 2, spare)]
    return 1 - intact * np.exp(np.log1p(-HARM[1] * table.chances * ~table.evident) @ unknown)


def _need_log_ratio(need: np.ndarray) -> np.ndarray:
    """An evident cause's need is log-normal. In any other clone, half of the features are needed, and half are not."""
    needed = dist.LogNormal(_real(np.log(USUAL_NEED)), 0.8).log_prob(_real(need.clip(0.3)))
    idle = dist.Normal(_real(0), SCATTER).log_prob(_real(need.clip(0.3)))
    return (needed - torch.logaddexp(needed, idle)).numpy() + np.log(2)


def _plate(name: str, size: int) -> AbstractContextManager[object]:
    """Pyro cannot give the marginals within a plate of one, which needs no plate."""
    return pyro.plate(name, size) if size > 1 else nullcontext()


def _real(values: object) -> Tensor:
    return torch.tensor(np.asarray(values, float))


@dataclass(frozen=True)
class Posterior:
    """Each explanation's probability, each feature's of being a cause, and each tried policy's expected regret."""

    evidence: Evidence
    weights: np.ndarray
    inclusion: np.ndarray
    regrets: np.ndarray

    def likeliest_fits(self, least: float) -> list[int]:
        """The place of the likeliest clone, and those of the next two if they have the probability ``least``."""
        weights = np.bincount(self.evidence.explanations.fit, self.weights)
        return [fit for fit in np.argsort(-weights)[:3].tolist() if weights[fit] >= min(least, weights.max())]

    def draws(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """Whole masks: an explanation, and then each feature given that."""
        times, drawn = generator.multinomial(count, self.weights), []
        for row in np.flatnonzero(times):
            given = Evidence(
                self.evidence.explanations[np.array([row])],
                probes=self.evidence.probes,
                agreements=self.evidence.agreements,
            )
            drawn.append(generator.random((times[row], len(self.inclusion))) < infer(given).inclusion)
        return np.concatenate(drawn)


def infer(evidence: Evidence) -> Posterior:
    """Sum out every site of the model, by Pyro's variable elimination."""
    if len(evidence.explanations.fit) == 1:  # Pyro cannot sum over a site with one value, so it gets two equal ones.
        twice = np.zeros(2, int)
        doubled = replace(evidence, explanations=evidence.explanations[twice], answers=None)
        return replace(infer(doubled), evidence=evidence, weights=np.ones(1))
    marginals = TraceEnum_ELBO(max_plate_nesting=1).compute_marginals(model, lambda _: None, evidence)
    weights, inclusion = (marginals[site].probs.numpy().ravel() for site in ("explanation", "mask"))
    regrets = np.empty(0) if evidence.returns is None else marginals["regret"].probs.numpy() @ REGRETS
    return Posterior(evidence, weights / weights.sum(), inclusion, np.ravel(regrets))
