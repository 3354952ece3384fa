"""A program's cases from many states, gathered into sparse arrays a chunk at a time."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array

from causal_rl.engine.exact.codes import Codes
from causal_rl.engine.exact.enumeration import Cases, Enumerator
from causal_rl.engine.matrices import sparse
from causal_rl.engine.solvers import Tables
from causal_rl.engine.threads import in_order
from causal_rl.errors import NotEnumerable, TooWide
from causal_rl.progress import progress
from causal_rl.scm.evidence import Condition
from causal_rl.scm.programs import Program

R = TypeVar("R")
Levels = Mapping[str, np.ndarray]

MOST_CASES = 120_000_000
"""An exact answer enumerates at most this many cases, which takes about 2 GB."""

MOST_CASES_BY_DEFAULT = 20_000_000
"""Past this many, ``"auto"`` simulates."""

CHUNK_ROWS = 2**16
_MATRICES, _VECTORS = ("onward", "gains", "final"), ("exits", "rewards", "exit_gains")


@dataclass
class Budget:
    """How many cases a question may enumerate, and on how many threads."""

    cases: float
    threads: int = 1
    spent: float = 0.0

    def require(self, cases: float, what: str) -> None:
        if self.spent + cases > self.cases:
            raise NotEnumerable(
                f"{what} takes {self.spent + cases:,.0f} cases or more, and the limit is {self.cases:,.0f}."
            )


@dataclass(frozen=True, eq=False)
class Transitions:
    """A row for each state and free action. ``onward`` goes to next states, and ``exits`` is the chance of ending.

    Where rewards are tracked, ``gains`` and ``exit_gains`` are those probabilities, each weighted by its reward.
    ``gains`` stores the same entries as ``onward``, zeros and all.
    Where the actions are free, ``final`` says in which next state the episode ends.
    """

    onward: csr_array
    exits: np.ndarray
    rewards: np.ndarray
    gains: csr_array | None
    exit_gains: np.ndarray | None
    cut: float
    largest_reward: float
    final: csr_array | None = None

    @property
    def nbytes(self) -> int:
        return 12 * self.onward.nnz * (1 if self.gains is None else 2) + 20 * len(self.exits)

    def tables(self, actions: int = 1) -> Tables:
        return Tables(self.onward, self.rewards, self.exits > 0, actions, self.cut, self.largest_reward)

    def mapped(self, rows: Callable[[Any], Any], matrices: Callable[[Any], Any] | None = None) -> "Transitions":
        """With every vector put through ``rows``, and every matrix through ``matrices`` if given or else ``rows``."""
        changes = dict.fromkeys(_MATRICES, matrices or rows) | dict.fromkeys(_VECTORS, rows)
        return replace(
            self,
            **{name: change(item) for name, change in changes.items() if (item := getattr(self, name)) is not None},
        )

    def onto(self, codes: np.ndarray) -> "Transitions":
        """With a column for each of ``codes``, which are sorted and hold every next state."""
        size = self.onward.shape[1]
        if len(codes) == size:
            return self
        if size <= 16 * self.onward.nnz:
            places = np.zeros(size, np.int32)
            places[codes] = np.arange(len(codes))
            locate: Callable[..., Any] = places.take
        else:
            locate = codes.searchsorted
        return replace(self, final=None).mapped(
            lambda vector: vector, lambda old: sparse(old.data, locate(old.indices), old.indptr, len(codes))
        )


def free_actions(program: Program) -> Codes:
    return Codes({name: program.domains[name] for name in program.actions if name in program.inputs.values()})


def tabulate(
    program: Program,
    codes: np.ndarray,
    budget: Budget,
    conditions: tuple[Condition, ...] = (),
    tracked: bool = False,
    by: Levels | None = None,
) -> Transitions:
    """From each of ``codes``. With ``by``, a row is split in one for each joint value of those variables."""
    states, by, tracked = Codes(program.state), by or {}, tracked or bool(by) or bool(conditions)
    groups = math.prod(map(len, by.values()))
    wanted = [*program.outputs.values(), *by, *["terminated"] * program.can_end]
    enumerator = program.recall(
        ("enumerator", conditions, tracked, tuple(by)),
        lambda: Enumerator(program, wanted, conditions, scored=program.scored, tracked=tracked),
    )
    keeps_final = program.can_end and bool(free_actions(program).domains)
    rows = len(codes) * free_actions(program).size * groups
    budget.require(rows, f"listing {len(codes):,} states")

    def gather(cases: Cases) -> Transitions:
        size = len(cases.rewards) * groups
        if by:
            cases.origin = _split_rows(cases, by)
            cases.select(np.argsort(cases.origin, kind="stable"))
        weights = [cases.probability] + ([] if cases.gain is None else [cases.gain])
        rewards = np.bincount(cases.origin, cases.gain, size) if tracked else cases.rewards
        origin, targets = (
            cases.origin,
            states.encode({name: cases.columns[held] for name, held in program.outputs.items()}),
        )
        exits: list[np.ndarray] = [np.zeros(size) for _ in weights]

        def by_origin(weight: np.ndarray, rows: Any = slice(None)) -> csr_array:
            starts = np.zeros(size + 1, np.int32)
            np.cumsum(np.bincount(origin[rows], minlength=size), out=starts[1:])
            return sparse(weight[rows], targets[rows], starts, states.size)

        final = csr_array((size, states.size)) if keeps_final else None
        if program.can_end and (ended := cases.columns["terminated"] != 0).any():
            exits = [np.bincount(origin[ended], weight[ended], size) for weight in weights]
            final = by_origin(weights[0], ended) if keeps_final else None
            matrices = [by_origin(weight, ~ended) for weight in weights]
        else:
            matrices = [by_origin(weight) for weight in weights]
        if len(targets) > 8 * size:
            matrices = [matrix.copy() for matrix in matrices]
            for matrix in matrices:
                matrix.sum_duplicates()
        gains, exit_gains = (matrices[1], exits[1]) if tracked else (None, None)
        return Transitions(matrices[0], exits[0], rewards, gains, exit_gains, cases.cut, cases.largest_reward, final)

    return stack(_in_chunks(program, enumerator, codes, budget, gather), rows)


def levels_of(program: Program, codes: np.ndarray, name: str, budget: Budget) -> tuple[np.ndarray, bool]:
    """The values that a variable can take from these states, and whether they trail off into a count's cut tail.

    One that is capped, such as min(count, 1), does not: its first and last values both have weight.
    """

    def gather(cases: Cases) -> tuple[np.ndarray, np.ndarray]:
        values = np.unique(column := cases.columns[name])
        ends = [cases.probability[column == end].sum() if cases.cut > 0 else np.inf for end in values[[0, -1]]]
        return values, np.array(ends)

    parts = list(_in_chunks(program, Enumerator(program, [name], scored=False), codes, budget, gather))
    levels = np.unique(np.concatenate([values for values, _ in parts]))
    weights = [sum(ends[side] for values, ends in parts if values[side] == levels[side]) for side in (0, -1)]
    return levels, bool(min(weights) < 1e-6 * len(codes))


def joint_law(program: Program, codes: np.ndarray, levels: Levels, budget: Budget) -> np.ndarray:
    """``[state, joint value]``, for variables that do not depend on the action."""
    groups, actions = math.prod(map(len, levels.values())), free_actions(program).size

    def gather(cases: Cases) -> np.ndarray:
        law = np.bincount(_split_rows(cases, levels), cases.probability, len(cases.rewards) * groups)
        return law.reshape(-1, groups)[::actions]

    return np.concatenate(list(_in_chunks(program, Enumerator(program, levels, scored=False), codes, budget, gather)))


def _split_rows(cases: Cases, by: Levels) -> np.ndarray:
    """Each case's row, where every input has one for each joint value of these variables."""
    rows = cases.origin
    for name, levels in by.items():
        rows = rows * len(levels) + levels.searchsorted(cases.columns[name])
    return rows


def _in_chunks(
    program: Program, enumerator: Enumerator, codes: np.ndarray, budget: Budget, finish: Callable[[Cases], R]
) -> Iterator[R]:
    """Chunks are sized from a first few states to stay in cache, and those also tell whether the whole will fit."""
    states, actions = Codes(program.state), free_actions(program)
    choices = actions.decode(np.arange(actions.size))

    def run(chunk: np.ndarray) -> list[tuple[int, int, R]]:
        inputs = states.decode(chunk)
        if choices:
            inputs = {name: column.repeat(actions.size) for name, column in inputs.items()}
            inputs |= {name: np.tile(column, len(chunk)) for name, column in choices.items()}
        try:
            cases = enumerator(inputs, len(chunk) * actions.size)
        except TooWide:
            if len(chunk) == 1:
                raise
            first = run(chunk[:1])
            budget.require(first[0][1] * len(chunk), f"listing {len(codes):,} states")
            parts = max(2, first[0][1] * len(chunk) // CHUNK_ROWS)
            return first + [
                item for part in np.array_split(chunk[1:], min(parts, len(chunk) - 1)) for item in run(part)
            ]
        return [(len(chunk), cases.peak, finish(cases))]

    head = max(1, 1024 // actions.size)
    results = run(codes[:head])
    per_state = max(1.0, sum(peak for _, peak, _ in results) / max(1, len(codes[:head])))
    budget.require(per_state * len(codes), f"listing {len(codes):,} states")
    size = max(1, int(CHUNK_ROWS / per_state))
    chunks = [codes[first : first + size] for first in range(head, len(codes), size)]
    with progress("Enumerating", len(codes)) as advance:
        for batch in itertools.chain([results], in_order(run, chunks, budget.threads if len(chunks) > 3 else 1)):
            for count, peak, result in batch:
                budget.require(peak, f"listing {len(codes):,} states")
                budget.spent += peak
                advance(count)
                yield result


def stack(parts: Iterable[Transitions], rows: int) -> Transitions:
    """One after another, with ``rows`` in all. Each part is copied as it comes, so its memory serves the next."""
    parts = iter(parts)
    first = next(parts)
    if len(first.exits) == rows and next(parts, None) is None:
        return first
    whole = first.mapped(lambda _: np.zeros(rows), lambda matrix: _Growing(matrix, rows))
    at, cut, largest = 0, 0.0, 0.0
    for part in itertools.chain([first], parts):
        for name in _MATRICES + _VECTORS:
            if (item := getattr(part, name)) is not None and name in _MATRICES:
                getattr(whole, name).append(item, at)
            elif item is not None and item.any():
                getattr(whole, name)[at : at + len(item)] = item
        at, cut, largest = at + len(part.exits), max(cut, part.cut), max(largest, part.largest_reward)
    return replace(whole.mapped(lambda vector: vector, _Growing.finished), cut=cut, largest_reward=largest)


class _Growing:
    """A sparse matrix that rows are added to. Spare room costs nothing until it is written."""

    def __init__(self, sample: csr_array, rows: int) -> None:
        room = 2 * sample.nnz * rows // max(sample.shape[0], 1) + 1024
        index = np.int32 if sample.shape[1] < 2**31 else np.int64
        self.width, self.used = sample.shape[1], 0
        self.starts = np.zeros(rows + 1, np.int32)  # No budget allows 2^31 entries.
        self.data, self.columns = np.empty(min(room, 2**27)), np.empty(min(room, 2**27), index)

    def append(self, matrix: csr_array, row: int) -> None:
        used, end = self.used, self.used + matrix.nnz
        if end > len(self.data):
            data, columns = self.data[:used], self.columns[:used]
            self.data, self.columns = np.empty(2 * end), np.empty(2 * end, columns.dtype)
            self.data[:used], self.columns[:used] = data, columns
        self.data[used:end], self.columns[used:end], self.used = matrix.data, matrix.indices, end
        if end:
            self.starts[row + 1 : row + len(matrix.indptr)] = matrix.indptr[1:] + used

    def finished(self) -> csr_array:
        for array in (self.data, self.columns):
            array.resize(self.used, refcheck=False)
        return sparse(self.data, self.columns, self.starts, self.width)
