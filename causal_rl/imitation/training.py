"""Behavioural cloning: one training loop, for stacked perceptrons and for any other network."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from causal_rl.imitation.actors import Actions, Perceptron
from causal_rl.imitation.encoding import Examples
from causal_rl.networks.stacked import StackedMLP
from causal_rl.progress import progress

BLOCK = 25
"""Rows are held out in runs of this many, since a row between two that were trained on is hardly new."""

ANSWERS_SHARE = 0.25
"""The least share of a batch that the expert's answers make up, given enough of them."""

CHECKS, WARM_UP, HUBER, RIDGE = 6, 20, 0.1, 0.02
MOST_CHECKED_ROWS, NUMBERS_AT_ONCE = 1000, 2**25


@dataclass(frozen=True)
class Schedule:
    """AdamW for ``steps``, at a ``rate`` that falls to 0. Each of ``folds`` members is kept from one of ``parts``."""

    steps: int
    batch: int
    rate: float
    folds: int
    parts: int
    width: int = 64
    decay: float = 0.07

    def sized(self, rows: int) -> "Schedule":
        """More rows are worth more steps, up to five times as many, and few rows fewer."""
        return replace(self, steps=int(self.steps * np.clip(rows / 4000, 0.25, 25) ** 0.5))


def parts_of(rows: int, schedule: Schedule) -> np.ndarray:
    """The part that each row is in. The parts take turns in a shuffled order, which no episode length can match."""
    run = np.arange(rows) // int(np.clip(rows // 40, 1, BLOCK))
    turns = np.tile(np.arange(schedule.parts), (run[-1] // schedule.parts + 1, 1))
    return np.random.default_rng(0).permuted(turns, axis=1).ravel()[run]


@contextmanager
def one_thread() -> Iterator[None]:
    """The networks are too small to gain from more, and the result then does not depend on the machine's cores."""
    from threadpoolctl import threadpool_limits

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(threads)


def losses(outputs: Tensor, targets: Tensor, actions: Actions) -> Tensor:
    """Each member's mean loss ``[fold, member]``, from outputs ``[fold, member, output, row]``.

    It is the cross-entropy of choices, and Huber's loss for reals, which a jump in the expert's rule does not swamp.
    """
    targets = targets.mT[:, None]
    if actions.counts:
        parts = [part.log_softmax(2) for part in outputs.split(actions.counts, 2)]
        errors = -(torch.cat(parts, 2) if len(parts) > 1 else parts[0]) * targets
    else:
        errors = nn.functional.smooth_l1_loss(outputs, targets.expand_as(outputs), reduction="none", beta=HUBER)
    return errors.sum((2, 3)) / outputs.shape[3]


@torch.enable_grad()
def train(
    network: nn.Module,
    outputs: Callable[[Tensor], Tensor],
    examples: Examples,
    schedule: Schedule,
    seed: int,
    after_step: Callable[[float], None] | None = None,
) -> None:
    """``outputs`` runs the network on the rows ``[fold, row]`` of ``examples``.

    Each member ends with the weights that did best on its held-out rows. Given ``after_step``, which is called with
    each step's rate, it ends with its last.
    """
    generator, targets = np.random.default_rng([seed, 1]), torch.tensor(examples.targets)
    batches, held_out = _rows(examples, schedule, generator)
    trained = [item for item in network.parameters() if item.requires_grad]
    optimiser = torch.optim.AdamW(trained, schedule.rate, (0.9, 0.99), weight_decay=schedule.decay, fused=True)
    checks = set() if after_step else {schedule.steps * (check + 1) // CHECKS for check in range(CHECKS)}
    best = _Checkpoint(network)
    network.train()
    with progress("Cloning", schedule.steps) as advance:
        for step, rows in enumerate(batches):
            rate = schedule.rate * min(1, (step + 1) / WARM_UP) * (1 - step / schedule.steps)
            optimiser.param_groups[0]["lr"] = rate
            optimiser.zero_grad()
            losses(outputs(rows), targets[rows], examples.actions).sum().backward()
            optimiser.step()
            if after_step:
                after_step(rate)
            if step + 1 in checks:
                network.eval()
                with torch.no_grad():
                    best.offer(_held_out_errors(outputs, targets, held_out, examples.actions))
                network.train()
            advance(1)
    network.eval()
    best.restore()


def _held_out_errors(outputs: Callable[[Tensor], Tensor], targets: Tensor, rows: Tensor, actions: Actions) -> Tensor:
    """Choices get the Brier score: cross-entropy rises with a few confident errors while a clone still improves."""
    total = torch.zeros(())
    for part in rows.split(256, 1):
        found = outputs(part)
        if actions.counts:
            chances = torch.cat([logits.softmax(2) for logits in found.split(actions.counts, 2)], 2)
            total = total + (chances - targets[part].mT[:, None]).square().sum((2, 3))
        else:
            total = total + losses(found, targets[part], actions) * part.shape[1]
    return total


def _rows(examples: Examples, schedule: Schedule, generator: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The batches ``[step, fold, row]``, and held-out rows ``[fold, row]``. Answers are never held out."""
    shown = len(examples) - examples.answers
    part = np.append(parts_of(shown, schedule), np.full(examples.answers, -1))
    weights = np.where(part < 0, np.clip(ANSWERS_SHARE * shown / max(examples.answers, 1), 1, 4), 1)
    batches, held_out = [], []
    for fold in range(schedule.folds):
        chances = examples.weights * weights * (part != fold)
        batches.append(generator.choice(len(part), (schedule.steps, schedule.batch), p=chances / chances.sum()))
        held_out.append(generator.permutation(np.flatnonzero(part == fold)))
    count = min(MOST_CHECKED_ROWS, *map(len, held_out))
    return torch.tensor(np.stack(batches, 1)), torch.tensor(np.stack([rows[:count] for rows in held_out]))


class _Checkpoint:
    """Each member's best weights so far."""

    def __init__(self, network: nn.Module) -> None:
        self._live, self._kept, self._least = list(network.state_dict().values()), list[Tensor](), torch.tensor(np.inf)

    def offer(self, errors: Tensor) -> None:
        better = errors < self._least
        self._least = errors.where(better, self._least)
        self._kept = [
            live.where(better.squeeze() if better.numel() == 1 else better[..., None, None], kept)
            for live, kept in zip(self._live, self._kept or self._live, strict=True)
        ]

    @torch.no_grad()
    def restore(self) -> None:
        for live, kept in zip(self._live, self._kept, strict=False):
            live.copy_(kept)


def perceptrons(
    examples: Examples, masks: Sequence[np.ndarray], schedule: Schedule, seed: int, whiten: bool
) -> list[Perceptron]:
    """A clone for each mask, on the columns of ``examples``. Those of like size are trained as one network.

    Whitened inputs let a clone learn a rule that turns on a small difference between correlated features.
    """
    kept = [np.flatnonzero(mask[examples.encoder.owners]) for mask in masks]
    found: dict[int, Perceptron] = {}
    for chunk in _chunks([len(columns) for columns in kept], len(examples)):
        maps = [_input_map(examples, kept[place], whiten) for place in chunk]
        tables = [examples.columns[:, kept[place]] @ map_ for place, map_ in zip(chunk, maps, strict=True)]
        network, outputs = stacked(tables, examples.actions, schedule, seed)
        train(network, outputs, examples, schedule, seed)
        for member, (place, map_) in enumerate(zip(chunk, maps, strict=True)):
            (first, *weights), biases = network.member(member)
            layers = (map_ @ first[:, : len(map_)], *weights)
            found[place] = Perceptron(examples.actions, kept[place], layers, tuple(biases), "silu")
    return [found[place] for place in range(len(masks))]


def stacked(
    tables: Sequence[np.ndarray], actions: Actions, schedule: Schedule, seed: int
) -> tuple[StackedMLP, Callable[[Tensor], Tensor]]:
    """An untrained member for each table of inputs, and the function that `train` takes."""
    widths = [table.shape[1] for table in tables]
    network = StackedMLP(widths, (schedule.width, schedule.width, actions.outputs), schedule.folds, seed)
    distinct = tables[:1] if all(table is tables[0] for table in tables) else tables
    inputs = torch.zeros(len(tables[0]), len(distinct), max(1, *widths), dtype=torch.float32)
    for member, table in enumerate(distinct):
        inputs[:, member, : widths[member]] = torch.tensor(table)

    def outputs(rows: Tensor) -> Tensor:
        return network(inputs.index_select(0, rows.ravel()).unflatten(0, rows.shape).expand(-1, -1, len(tables), -1))

    return network, outputs


def _input_map(examples: Examples, columns: np.ndarray, whiten: bool) -> np.ndarray:
    """A constant column maps to 0, so that its weights, which nothing trains, have no effect when it does change."""
    covariance = examples.covariance[np.ix_(columns, columns)]
    varies = np.diag(covariance) > 1e-12
    if not whiten:
        return np.diag(varies).astype(np.float32)
    spread = np.sqrt(np.where(varies, np.diag(covariance), 1))
    values, vectors = np.linalg.eigh(covariance / spread / spread[:, None])
    whitening = vectors / np.sqrt(values.clip(0) + RIDGE) @ vectors.T
    return (whitening * spread / spread[:, None] * varies[:, None]).astype(np.float32)


def _chunks(widths: Sequence[int], rows: int) -> Iterator[list[int]]:
    """Places in ``widths``, grouped so that little is spent on padding and the inputs fit in memory."""
    chunk: list[int] = []
    for place in np.argsort(widths, kind="stable").tolist():
        padded = (len(chunk) + 1) * widths[place]
        if chunk and (padded * rows > NUMBERS_AT_ONCE or padded - sum(widths[other] for other in chunk) > 600):
            yield chunk
            chunk = []
        chunk.append(place)
    if chunk:
        yield chunk
