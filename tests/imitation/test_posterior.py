"""The Pyro model, against a sum over every mask written out by hand, and against data drawn from its own story."""

import itertools

import numpy as np
import pytest
from scipy import stats

from causal_rl.imitation import posterior
from causal_rl.imitation.posterior import Evidence, Explanations, Returns, infer

NEEDED, IDLE = stats.lognorm(0.8, scale=posterior.USUAL_NEED), stats.norm(0, posterior.SCATTER)
SLACK = np.exp(-posterior.REGRETS / posterior.SLACK) / np.exp(-posterior.REGRETS / posterior.SLACK).sum()
LEVELS, NOISES = posterior.SENSITIVITIES, posterior.NOISES
SENSITIVITY = [weights / weights.sum() for weights in (1.0 * (LEVELS == 0), 1.0 * (LEVELS > 0), LEVELS**2)]


def every_mask(features):
    return np.array(list(itertools.product([False, True], repeat=features)))


def urn(count):
    return np.prod(posterior.UNSTABLE * (1 + 2 * np.arange(count)))


def outcomes(moved, noise):
    return np.array([moved + (1 - moved) * noise, (1 - moved) * 2 * noise, (1 - moved) * (1 - 3 * noise)])


def regret_chances(evident, unstable, chances, reads, knows, handicapped):
    kind = 2 if (evident & ~knows).any() or (unstable & reads).any() else int((reads & ~evident).any() or handicapped)
    intact = (1 - posterior.HARM[kind]) * np.prod(1 - posterior.HARM[1] * chances[~knows & ~evident])
    return intact * SLACK + (1 - intact) / len(SLACK)


def random_evidence(features, rng):
    count = 12
    evident = rng.random((count, features)) < 0.5
    unstable = (rng.random((count, features)) < 0.2) & ~evident
    chances = np.where(evident, rng.choice([1, 0.6], evident.shape), rng.uniform(0, 0.2, evident.shape) * ~unstable)
    need = rng.uniform(-1, 8, evident.shape)
    table = Explanations(evident, unstable, unstable.sum(1), rng.uniform(0, 3, count), need, chances, np.arange(count))
    errors, handicapped = np.array([0.1, 0.05, np.inf]), np.array([True, False, False])
    reads = rng.random((3, features)) < 0.7
    returns = Returns(reads, reads | (rng.random((3, features)) < 0.3), rng.uniform(-1, 0, 3), errors, handicapped)
    probes = rng.poisson([0.4, 0.1, 2], (features, 3))
    return Evidence(table, rng.integers(-1, 3, features), returns, probes, rng.uniform(0, 4, count), 2)


def brute_force(evidence):
    """The joint probability of each explanation and each whole mask."""
    table, returns, masks = evidence.explanations, evidence.returns, every_mask(len(evidence.shifts))
    joint = np.zeros((len(table.fit), len(masks)))
    for row, (evident, unstable, chances) in enumerate(zip(table.evident, table.unstable, table.chances, strict=True)):
        need = table.need[row, evident].clip(0.3)
        weight = urn(table.sources[row]) * IDLE.pdf(table.shortfall[row])
        weight *= np.prod(NEEDED.pdf(need) / (NEEDED.pdf(need) + IDLE.pdf(need)))
        weight *= stats.t(3, 0, posterior.SCATTER).pdf(evidence.answers[row])
        seen = [(int(flag), level) for flag, level in zip(unstable, evidence.shifts, strict=True) if level >= 0]
        compared = np.prod([posterior.SHIFTS[flag][level] for flag, level in seen])
        weight *= posterior.COMPARABLE * compared + (1 - posterior.COMPARABLE) / 3 ** len(seen)
        by_top = np.ones(len(posterior.TOPS))
        for reads, knows, mean, error, handicapped in zip(*returns, strict=True):
            if np.isfinite(error):
                density = stats.t.pdf(mean, 5, posterior.TOPS[:, None] - posterior.REGRETS, np.hypot(error, 0.05))
                by_top *= density @ regret_chances(evident, unstable, chances, reads, knows, handicapped)
        for noises, agreed in (NOISES[:1], 1), (NOISES[1:], (1 - 2 * NOISES[1:].mean()) ** evidence.agreements):
            by_level = [
                [np.mean([np.prod(outcomes(moved, noise) ** counts) for noise in noises]) for moved in LEVELS]
                for counts in evidence.probes
            ]
            by_kind = np.array(by_level) @ np.transpose(SENSITIVITY)
            probed = by_kind[np.arange(len(evident)), masks * (1 + evident)]
            joint[row] += agreed * weight * by_top.sum() * (np.where(masks, chances, 1 - chances) * probed).prod(axis=1)
    return joint / joint.sum(), masks


@pytest.mark.parametrize("features", [1, 2, 5, 8])
def test_pyro_agrees_with_a_sum_over_every_mask(features):
    evidence = random_evidence(features, np.random.default_rng(features))
    (joint, masks), found = brute_force(evidence), infer(evidence)
    assert found.weights == pytest.approx(joint.sum(axis=1), abs=1e-8)
    assert found.inclusion == pytest.approx(joint.sum(axis=0) @ masks, abs=1e-8)


def test_whole_masks_are_drawn_at_their_probabilities():
    evidence = random_evidence(3, np.random.default_rng(0))
    joint, masks = brute_force(evidence)
    draws = infer(evidence).draws(20_000, np.random.default_rng(0))
    assert (draws[:, None] == masks).all(axis=2).mean(axis=0) == pytest.approx(joint.sum(axis=0), abs=0.015)


def simulated(rng, features=3):
    """A mask drawn from the prior, and every kind of evidence drawn given it. Flat densities are wide uniform ones."""
    pairs = [(causes, flags) for causes in every_mask(features) for flags in every_mask(features)]
    evident, unstable = map(np.array, zip(*[pair for pair in pairs if not (pair[0] & pair[1]).any()], strict=True))
    prior = np.array([urn(count) for count in unstable.sum(1)]) * 0.5 ** evident.sum(1)
    true = rng.choice(len(prior), p=prior / prior.sum())
    chances = np.where(evident, 1, 0.15 * ~unstable)
    mask = rng.random(features) < chances[true]

    shortfall, answers = rng.uniform(0, 12, (2, len(prior)))
    shortfall[true], answers[true] = abs(IDLE.rvs(random_state=rng)), abs(rng.standard_t(3)) * posterior.SCATTER
    need, idle = (kind.rvs(evident.shape, random_state=rng) for kind in (NEEDED, IDLE))
    need = np.where((rng.random(evident.shape) < 0.5) | (np.arange(len(prior)) == true)[:, None], need, idle)
    kinds = unstable[true].astype(int) if rng.random() < posterior.COMPARABLE else [2] * features
    shifts = np.array([rng.choice(3, p=posterior.SHIFTS[kind]) for kind in kinds])
    noises = rng.choice(NOISES[1:] if rng.random() < 0.5 else NOISES[:1], features)
    moved = [rng.choice(LEVELS, p=SENSITIVITY[kind]) for kind in mask * (1 + evident[true])]
    probes = np.array([rng.multinomial(1, outcomes(*pair)) for pair in zip(moved, noises, strict=True)])
    reads = rng.random((3, features)) < 0.6
    regrets = [
        rng.choice(posterior.REGRETS, p=regret_chances(evident[true], unstable[true], chances[true], row, row, False))
        for row in reads
    ]
    means = rng.choice(posterior.TOPS) - regrets + np.hypot(0.1, 0.05) * rng.standard_t(5, 3)
    table = Explanations(evident, unstable, unstable.sum(1), shortfall, need, chances, np.arange(len(prior)))
    return mask, Evidence(
        table, shifts, Returns(reads, reads, means, np.full(3, 0.1), np.zeros(3, bool)), probes, answers
    )


def test_simulation_based_calibration():
    """The true value's rank in the posterior is uniform, and probabilities come true as often as they say."""
    rng = np.random.default_rng(0)
    masks, evidence = zip(*(simulated(rng) for _ in range(300)), strict=True)
    truth, chances = np.ravel(masks), np.ravel([infer(item).inclusion for item in evidence])
    ranks = np.where(truth, 1 - chances * rng.random(len(truth)), (1 - chances) * rng.random(len(truth)))
    assert stats.kstest(ranks, "uniform").pvalue > 0.01
    for low, high in itertools.pairwise([0, 0.1, 0.5, 0.9, 1]):
        inside = (chances > low) & (chances <= high)
        error = np.sqrt((chances * (1 - chances))[inside].sum())
        assert abs((truth - chances)[inside].sum()) < 3 * error
    assert np.mean((truth - chances) ** 2) < truth.var() / 2


def test_more_of_the_same_answers_sharpen_the_posterior():
    evident, never = np.array([[True], [False]]), np.zeros((2, 1), bool)
    table = Explanations(
        evident, never, np.zeros(2), np.array([0, 3]), 3.0 * evident, evident + 0.1 * ~evident, never[:, 0]
    )
    chances = [infer(Evidence(table, probes=np.array([[0, 0, count]]))).inclusion[0] for count in (0, 3, 30, 300)]
    assert chances[0] > 0.8
    assert (np.diff(chances) < 0).all()
    assert chances[-1] < 0.01
