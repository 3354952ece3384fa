"""A program's cases from many states, gathered into sparse arrays a chunk at a time."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array

from causal_rl.engine.exact.codes import Codes
from causal_rl.engine.exact.enumeration import Cases, Enumerator, TooWide
from causal_rl.engine.solvers import Tables
from causal_rl.engine.threads import in_order
from causal_rl.errors import NotEnumerable
from causal_rl.progress import progress
from causal_rl.scm.evidence import Condition
from causal_rl.scm.programs import Program

R = TypeVar("R")
Levels = Mapping[str, np.ndarray]

CHUNK_ROWS = 2**16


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
    """

    onward: csr_array
    exits: np.ndarray
    rewards: np.ndarray
    gains: csr_array | None
    exit_gains: np.ndarray | None
    cut: float
    largest_reward: float

    @property
    def nbytes(self) -> int:
        return 12 * self.onward.nnz * (1 if self.gains is None else 2) + 20 * len(self.exits)

    def tables(self, actions: int = 1) -> Tables:
        return Tables(self.onward, self.rewards, self.exits > 0, actions, self.cut, self.largest_reward)

    def mapped(
        self, rows: Callable[[Any], Any], matrices: Callable[[csr_array], csr_array] | None = None
    ) -> "Transitions":
        """With every vector put through ``rows``, and every matrix through ``matrices`` if given or else ``rows``."""
        changes = {
            "onward": matrices or rows,
            "gains": matrices or rows,
            "exits": rows,
            "rewards": rows,
            "exit_gains": rows,
        }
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
        return self.mapped(
            lambda vector: vector, lambda old: sparse(old.data, locate(old.indices), old.indptr, len(codes))
        )


def sparse(data: np.ndarray, columns: np.ndarray, starts: np.ndarray, width: int) -> csr_array:
    index = np.int32 if max(width, len(data)) < 2**31 else np.int64
    return csr_array(
        (data, columns.astype(index, copy=False), starts.astype(index, copy=False)), (len(starts) - 1, width)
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
    budget.require(len(codes) * free_actions(program).size * groups, f"listing {len(codes):,} states")

    def gather(cases: Cases) -> Transitions:
        size = len(cases.rewards) * groups
        if by:
            for name, levels in by.items():
                cases.origin = cases.origin * len(levels) + levels.searchsorted(cases.columns[name])
            cases.select(np.argsort(cases.origin, kind="stable"))
        weights = [cases.probability] + ([] if cases.gain is None else [cases.gain])
        rewards = np.bincount(cases.origin, cases.gain, size) if tracked else cases.rewards
        origin, targets = (
            cases.origin,
            states.encode({name: cases.columns[held] for name, held in program.outputs.items()}),
        )
        exits: list[np.ndarray] = [np.zeros(size) for _ in weights]
        if program.can_end and (ended := cases.columns["terminated"] != 0).any():
            exits = [np.bincount(origin[ended], weight[ended], size) for weight in weights]
            origin, targets, weights = origin[~ended], targets[~ended], [weight[~ended] for weight in weights]
        starts = np.zeros(size + 1, np.int64)
        np.cumsum(np.bincount(origin, minlength=size), out=starts[1:])
        matrices = [sparse(weight, targets, starts, states.size) for weight in weights]
        if len(targets) > 8 * size:
            matrices = [matrix.copy() for matrix in matrices]
            for matrix in matrices:
                matrix.sum_duplicates()
        gains, exit_gains = (matrices[1], exits[1]) if tracked else (None, None)
        return Transitions(matrices[0], exits[0], rewards, gains, exit_gains, cases.cut, cases.largest_reward)

    return stack(list(_in_chunks(program, enumerator, codes, budget, gather)))


def levels_of(program: Program, codes: np.ndarray, names: Sequence[str], budget: Budget) -> dict[str, np.ndarray]:
    """The values that each of these variables can take, from these states."""
    enumerator = Enumerator(program, names, scored=False)
    parts = list(
        _in_chunks(
            program, enumerator, codes, budget, lambda cases: {name: np.unique(cases.columns[name]) for name in names}
        )
    )
    return {name: np.unique(np.concatenate([part[name] for part in parts])) for name in names}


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


def stack(parts: list[Transitions]) -> Transitions:
    if len(parts) == 1:
        return parts[0]

    def joined(name: str) -> Any:
        items = [getattr(part, name) for part in parts]
        if not isinstance(items[0], csr_array):
            return None if items[0] is None else np.concatenate(items)
        offsets = np.cumsum([0] + [item.nnz for item in items])
        starts = np.concatenate(
            [item.indptr[:-1] + offset for item, offset in zip(items, offsets, strict=False)] + [offsets[-1:]]
        )
        data, columns = (np.concatenate([getattr(item, part) for item in items]) for part in ("data", "indices"))
        return sparse(data, columns, starts, items[0].shape[1])

    arrays = {name: joined(name) for name in ("onward", "exits", "rewards", "gains", "exit_gains")}
    return Transitions(
        **arrays, cut=max(part.cut for part in parts), largest_reward=max(part.largest_reward for part in parts)
    )
