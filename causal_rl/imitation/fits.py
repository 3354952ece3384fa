"""Cross-validated clones of the demonstrations, one for each set of features that has been tried."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from causal_rl.imitation.actors import Perceptron
from causal_rl.imitation.encoding import Examples
from causal_rl.imitation.training import Schedule, parts_of, perceptrons, stacked, train

FITTING = Schedule(700, 128, 0.04, folds=3, parts=3, width=24)
CAREFUL = Schedule(1800, 128, 0.03, folds=4, parts=4, width=24)
SELECTING = Schedule(600, 128, 0.02, folds=1, parts=10, width=32)
MOST_ROWS, SAMPLED_RUN = 20_000, 100

RESOLUTIONS = {"choices": 0.05, "reals": 0.01}
"""An error far below this share of the actions' variance is as good as none. For choices it is about half of one wrong
choice in a stretch."""

TRAINING_LUCK, LEAST_NOISE = 0.1, 0.01
"""A score's noise, beyond that of the rows: this share of the error that more data would remove, and at least this."""

STRETCH, FEWEST_STRETCHES = 50, 30
FAINT = 0.02
"""A group whose weights are this small beside the largest group's has been dropped by the lasso."""


@dataclass(frozen=True, eq=False)
class Fit:
    """A clone on the groups of ``mask``. ``scores`` has the logarithm of its held-out error in each stretch of rows.

    Logarithms give each stretch an equal say, where a mean error would be ruled by a few unusual episodes.
    ``avoidable`` is the share of that error by which the folds differ from each other, which more data would remove.
    It ``knows`` the groups that its own determine. A ``careful`` one has been trained a second time, for longer.
    """

    mask: np.ndarray
    knows: np.ndarray
    clone: Perceptron
    scores: np.ndarray
    avoidable: float
    careful: bool = False

    def predictions(self, columns: np.ndarray) -> np.ndarray:
        """``[fold, row, output]``: chances of the choices, or reals."""
        return self.clone.actions.expected(self.clone.each(columns))


@dataclass(eq=False)
class Fits:
    """The clones that one search has asked for. Copies share ``_trained``, so that none trains a clone twice."""

    examples: Examples
    seed: int
    fits: list[Fit] = field(default_factory=list)
    _trained: dict[tuple[bytes, Schedule], Fit] = field(default_factory=dict)

    @classmethod
    def of(cls, examples: Examples, seed: int) -> "Fits":
        """Long demonstrations are thinned to runs of rows from all over them."""
        if len(examples) > MOST_ROWS:
            run = np.arange(len(examples)) // SAMPLED_RUN
            examples = examples.rows(np.random.default_rng(0).permutation(run[-1] + 1)[run] < MOST_ROWS // SAMPLED_RUN)
        return cls(examples, seed)

    def copy(self) -> "Fits":
        return replace(self, fits=list(self.fits))

    @property
    def masks(self) -> np.ndarray:
        return np.array([fit.mask for fit in self.fits])

    @property
    def variance(self) -> float:
        return float(self.examples.targets.var(axis=0).sum()) or 1.0

    @property
    def resolution(self) -> float:
        return RESOLUTIONS["choices" if self.examples.actions.counts else "reals"]

    @property
    def cost(self) -> float:
        return sum((1 + 3 * fit.careful) * self.cost_of(fit.mask) for fit in self.fits)

    def cost_of(self, mask: np.ndarray) -> float:
        """The work of one training, where a clone of very few features takes 1."""
        return 1 + mask[self.examples.encoder.owners].sum() / (2 * FITTING.width)

    def missing(self, masks: Iterable[np.ndarray]) -> list[np.ndarray]:
        """Those of ``masks`` that have no clone here, each once."""
        return distinct(masks, {fit.mask.tobytes() for fit in self.fits})

    def add(self, masks: Iterable[np.ndarray]) -> None:
        self.fits += self._fitted(self.missing(masks), FITTING)

    def reconsider(self, anchor: int, others: Sequence[int]) -> None:
        """Train these clones again for longer, and take their differences from the ``anchor`` mostly from that.

        A true cause gains from the longer training, and a feature that only saved a clone some work loses. The anchor
        keeps its score, or every clone that was trained once would fall behind.
        """
        if not (others := [place for place in others if not self.fits[place].careful]):
            return
        base, *again = self._fitted([self.fits[place].mask for place in (anchor, *others)], CAREFUL)
        self.fits[anchor] = replace(self.fits[anchor], careful=True)
        for place, new in zip(others, again, strict=True):
            scores = 0.25 * self.fits[place].scores + 0.75 * (self.fits[anchor].scores + new.scores - base.scores)
            self.fits[place] = replace(self.fits[place], scores=scores, careful=True)

    def comparisons(self) -> tuple[np.ndarray, np.ndarray]:
        """By how much each clone's score is worse than each other's, and the noise in that difference.

        Clones that know the same differ only by the luck of their training, so all get the best of their scores.
        """
        best = {fit.knows.tobytes(): fit for fit in sorted(self.fits, key=lambda fit: -fit.scores.mean())}
        gaps, sampling = paired_differences(np.array([best[fit.knows.tobytes()].scores for fit in self.fits]))
        luck = TRAINING_LUCK * np.array([fit.avoidable for fit in self.fits])
        return gaps, np.sqrt(sampling**2 + np.maximum.outer(luck, luck) ** 2 + LEAST_NOISE**2)

    def shortfalls_on(self, columns: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """By how many standard errors each clone predicts these further rows worse than the best does."""
        errors = [np.square(fit.predictions(columns).mean(axis=0) - targets).sum(axis=1) for fit in self.fits]
        gaps, noise = paired_differences(np.log(np.array(errors) / self.variance + self.resolution**0.5))
        best = gaps[:, 0].argmin()
        return gaps[:, best] / np.hypot(noise[:, best], 1 / len(targets) + LEAST_NOISE)

    def select(self, allowed: Sequence[np.ndarray], strengths: Sequence[float]) -> np.ndarray:
        """The weight that a group lasso leaves on each group, the largest being 1: a row for each allowed set.

        Adam's steps are in units of the gradient's noise, so a strength is the least ratio of signal to noise that
        keeps a group alive, whatever the scale of the actions. Strong groups are pulled less.
        """
        examples, schedule = self.examples, SELECTING.sized(len(self.examples))
        owners, pulls = torch.tensor(examples.encoder.owners), torch.tensor(strengths, dtype=torch.float32)[:, None]
        network, outputs = stacked([examples.columns] * len(allowed), examples.actions, schedule, self.seed)
        weights, usable = network.weights[0].data[0], torch.tensor(np.array(allowed))
        sizes = (torch.bincount(owners) * schedule.width).sqrt()
        elapsed = 0

        def norms() -> torch.Tensor:
            squares = torch.zeros(usable.shape, dtype=weights.dtype).index_add_(1, owners, weights.square().sum(1))
            return (squares.sqrt() * usable).clamp_min(1e-12)

        def shrink(rate: float) -> None:
            nonlocal elapsed
            elapsed, found = elapsed + 1, norms()
            weakness = 1 / (1 + 3 * found / found.amax(1, keepdim=True))
            pull = rate * pulls * min(1, 4 * elapsed / schedule.steps) * sizes * weakness
            weights.mul_(((1 - pull / found).clamp_min(0) * usable)[:, None, owners])

        train(network, outputs, examples, schedule, self.seed, shrink)
        found = norms().numpy()
        return found / found.max(axis=1, keepdims=True) * (found > 1e-9)

    def _fitted(self, masks: Sequence[np.ndarray], schedule: Schedule) -> list[Fit]:
        new = [mask for mask in masks if (mask.tobytes(), schedule) not in self._trained]
        clones = perceptrons(self.examples, new, schedule.sized(len(self.examples)), self.seed, whiten=True)
        for mask, clone in zip(new, clones, strict=True):
            self._trained[mask.tobytes(), schedule] = self._scored(mask, clone, schedule)
        return [self._trained[mask.tobytes(), schedule] for mask in masks]

    def _scored(self, mask: np.ndarray, clone: Perceptron, schedule: Schedule) -> Fit:
        rows = np.arange(len(self.examples))
        predictions = clone.actions.expected(clone.each(self.examples.columns))
        held_out = predictions[parts_of(len(rows), schedule), rows]
        trained = (predictions.sum(axis=0) - held_out) / (schedule.folds - 1)
        count = max(FEWEST_STRETCHES, len(rows) // STRETCH)
        stretch = rows * count // len(rows)
        errors, differences = (
            np.bincount(stretch, np.square(held_out - other).sum(axis=1)) / np.bincount(stretch) / self.variance
            for other in (self.examples.targets, trained)
        )
        avoidable = float(np.mean(differences / (errors + self.resolution)))
        return Fit(mask, self.examples.determined(mask), clone, np.log(errors + self.resolution), avoidable)


def distinct(masks: Iterable[np.ndarray], known: Container[bytes] = ()) -> list[np.ndarray]:
    """Each of ``masks`` once, in order, without those whose bytes are ``known``."""
    return [mask for key, mask in {mask.tobytes(): mask for mask in masks}.items() if key not in known]


def paired_differences(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each row of ``scores`` less that of each other row, and the standard error of that difference."""
    means, count = scores.mean(axis=1), scores.shape[1]
    products = (scores - means[:, None]) @ (scores - means[:, None]).T
    squares = np.add.outer(np.diag(products), np.diag(products)) - 2 * products
    return np.subtract.outer(means, means), np.sqrt(squares.clip(0) / max(count - 1, 1) / count)
