"""One variable's fitted law, as entries of a model: a table where its parents are discrete, or else a regression."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from causal_rl.errors import NotLogged
from causal_rl.offline.learning.frequencies import frequencies
from causal_rl.offline.learning.lookups import row_finder
from causal_rl.offline.learning.records import FEW_LEVELS
from causal_rl.offline.learning.regression import Learner, Support
from causal_rl.scm.distributions import Categorical, Listed, Normal
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.outcomes import Outcomes, distinct_rows

KNOTS = 201
ROUNDING = 1e-9
REMEDY = (
    "If the mechanism is known, name it in `fit`'s keep=. Or pass unseen= there: such a step then ends the episode "
    "with that reward, and the model's unseen_share(policy) tells how often that happens."
)


@dataclass(frozen=True, eq=False)
class Sample:
    """The logged ``values`` of ``name``, beside those of what its law ``reads``. ``real`` has the continuous names.

    The law refuses inputs that were never logged, unless it is ``lenient`` or one of its ``excuses`` is true.
    """

    name: str
    values: np.ndarray
    reads: dict[str, np.ndarray]
    real: frozenset[str]
    excuses: tuple[str, ...]
    lenient: bool

    def helper(self, role: str) -> str:
        return f"({self.name}: {role})"

    @property
    def problem(self) -> str:
        return f"`{self.name}` was never logged with such causes"

    @property
    def tabular(self) -> bool:
        return not self.real.intersection(self.reads)

    @cached_property
    def settings(self) -> tuple[np.ndarray, np.ndarray]:
        """A row with each setting of what it reads, and the setting of every row."""
        return distinct_rows(list(self.reads.values()), len(self.values))

    @cached_property
    def fixed(self) -> bool:
        """Whether each setting came with one value only."""
        chosen, groups = self.settings
        return np.array_equal(self.values[chosen][groups], self.values)


@dataclass(frozen=True)
class Fitted:
    """``entry`` declares the variable, and reads ``helpers``. ``unseen`` tells the inputs that were never logged."""

    entry: Any
    helpers: dict[str, Any]
    unseen: Any


def fit_laws(samples: Sequence[Sample], learner: Learner) -> list[Fitted]:
    counted = [item for item in samples if item.tabular and item.name not in item.real and not item.fixed]
    laws = dict(zip(counted, frequencies([(item.settings[1], item.values) for item in counted]), strict=True))
    return [_tabulated(item, laws.get(item)) if item.tabular else _regressed(item, learner) for item in samples]


def is_classified(values: np.ndarray, real: bool) -> bool:
    """Whether a variable with continuous causes is for a classifier, and not a regressor."""
    return not real and 2 <= len(np.unique(values)) <= FEW_LEVELS


def _tabulated(sample: Sample, law: Outcomes | None) -> Fitted:
    """``law`` is that of a discrete variable which its parents do not fix."""
    values, size, reads = sample.values, len(sample.values), [*sample.reads, *sample.excuses]
    chosen, groups = sample.settings
    settings = [column[chosen] for column in sample.reads.values()]
    find = row_finder(sample.name, settings) if settings else lambda: 0
    count, lenient, problem = len(settings), sample.lenient, sample.problem

    def row(*inputs: float) -> int:
        found = find(*inputs[:count])
        if not lenient and found < 0 and not sum(inputs[count:]):
            raise NotLogged(problem, REMEDY)
        return max(found, 0)

    def entry_of(table: np.ndarray) -> Any:
        return Mechanism(lambda *inputs: table[row(*inputs)], reads) if reads else table[0].item()

    unseen = Mechanism(lambda *inputs: find(*inputs) < 0, list(sample.reads)) if settings else 0
    if sample.fixed:
        return Fitted(entry_of(values[chosen]), {}, unseen)
    if law is not None:
        return Fitted(Listed(law, Mechanism(row, reads) if reads else 0), {}, unseen)
    counts = np.bincount(groups)
    means = np.bincount(groups, values) / counts
    residuals = values - means[groups]
    squares = np.bincount(groups, residuals**2)
    # The pooled variance counts as one more row, so that a setting that was logged once has some spread.
    sds = np.sqrt((squares + squares.sum() / (size - len(counts))) / counts)
    return _noisy(sample, entry_of(means), entry_of(sds), (residuals / sds[groups])[counts[groups] > 1], unseen)


def _regressed(sample: Sample, learner: Learner) -> Fitted:
    names, values, levels = list(sample.reads), sample.values, np.unique(sample.values)
    inputs = np.column_stack(list(sample.reads.values())).astype(float)
    support = Support(inputs, [name in sample.real for name in names], learner.seed)
    unseen = Mechanism(lambda *columns: ~support.covers(np.column_stack(columns)), names, batched=True)
    count, lenient, problem = len(names), sample.lenient, sample.problem

    def checked(predict: Callable[[np.ndarray], np.ndarray]) -> Mechanism:
        def fitted(*columns: np.ndarray) -> np.ndarray:
            rows = np.column_stack(columns[:count]).astype(float)
            if not lenient and (outside := ~(support.covers(rows) | np.any(columns[count:], axis=0))).any():
                case = ", ".join(f"{name}={value:g}" for name, value in zip(names, rows[outside][0], strict=True))
                raise NotLogged(problem, f"No logged row is near {case}.", REMEDY)
            return predict(rows)

        return Mechanism(fitted, [*names, *sample.excuses], batched=True)

    if is_classified(values, sample.name in sample.real):
        draw = Categorical(checked(learner.chances(inputs, levels.searchsorted(values))))
        entry = Mechanism(lambda place: levels[place], [sample.helper("draw")])
        return Fitted(entry, {sample.helper("draw"): draw}, unseen)
    mean, sd, scores = learner.moments(inputs, values.astype(float), ROUNDING * np.abs(levels).max())
    if sd is None:
        within = _within_range(values)
        return Fitted(checked(lambda rows: within(mean(rows))), {}, unseen)
    spread = Mechanism(lambda *columns: sd(np.column_stack(columns)), names, batched=True)
    return _noisy(sample, checked(mean), spread, scores, unseen)


def _noisy(sample: Sample, mean: Any, sd: Any, scores: np.ndarray, unseen: Any) -> Fitted:
    """mean + sd × noise, where the noise has the shape of the standard ``scores``."""
    from scipy.special import ndtri

    centre, scale, noise = map(sample.helper, ("mean", "sd", "noise"))
    if sample.name == "reward":  # Values need only its mean, and with this law a finite model is still solved exactly.
        law = Normal(*(Mechanism(lambda value: value, [name]) for name in (centre, scale)))
        return Fitted(law, {centre: mean, scale: sd}, unseen)
    reach = -ndtri(0.5 / len(scores))
    knots = np.linspace(-reach, reach, KNOTS)
    shape = np.interp(knots, ndtri((np.arange(len(scores)) + 0.5) / len(scores)), np.sort(scores))
    within = _within_range(sample.values)

    def draw(mean: np.ndarray, sd: np.ndarray, z: np.ndarray) -> np.ndarray:
        return within(mean + sd * (np.interp(z, knots, shape) + z - np.clip(z, -reach, reach)))

    entry = Mechanism(draw, [centre, scale, noise], batched=True)
    return Fitted(entry, {centre: mean, scale: sd, noise: Normal(0, 1)}, unseen)


def _within_range(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Keeps predictions to the range of the logged ``values``, and whole if those are."""
    low, high = values.min().item(), values.max().item()
    if values.dtype.kind == "f":
        return lambda found: np.clip(found, low, high)
    return lambda found: np.rint(np.clip(found, low, high)).astype(np.int64)
