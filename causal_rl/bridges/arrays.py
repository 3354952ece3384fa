"""A model from a table of transitions and a table of rewards."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from scipy import sparse

from causal_rl.engine.matrices import only_rows
from causal_rl.errors import ModelError
from causal_rl.scm.capture import freeze
from causal_rl.scm.distributions import SUM_TOLERANCE, Listed
from causal_rl.scm.domains import as_number
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.outcomes import Outcomes


def from_arrays(
    transitions: Any,
    rewards: Any,
    *,
    initial: Any = None,
    terminal: Any = (),
    discount: float = 1.0,
    horizon: int | None = None,
    time_limit: int | None = None,
) -> CausalMDP:
    """A model with the variables ``state`` and ``action``.

    ``transitions`` is ``[s, a, s']``, dense or sparse; a sparse one may also be a matrix with row ``s * actions + a``.
    ``rewards`` is ``[s, a]``, or has the form of ``transitions``. ``initial`` is a state or a probability for each,
    and by default is even over the states that are not ``terminal``. Entering a terminal state ends the episode, and
    starting in one earns nothing, whatever its rows say.
    """
    moves, states, actions = _as_rows(transitions, "transitions")
    ends = _terminal_mask(terminal, states)
    live = np.repeat(~ends, actions)
    stays = sparse.csr_array(
        (np.ones((~live).sum()), (np.flatnonzero(~live), np.flatnonzero(ends).repeat(actions))), moves.shape
    )
    laws = as_laws(only_rows(moves, live) + stays, lambda row: f"transitions[{row // actions}, {row % actions}]")
    return CausalMDP(
        state={"state": Discrete(states)},
        action={"action": Discrete(actions)},
        initial={"state": start_law(initial, ends)},
        step={
            "next_state": Listed(laws, lambda state, action: state * actions + action),
            "reward": _reward(rewards, live, states, actions),
            "terminated": (lambda state, next_state: ends[state] | ends[next_state]) if ends.any() else 0,
        },
        discount=discount,
        horizon=horizon,
        time_limit=time_limit,
    )


def as_laws(rows: sparse.csr_array, describe: Callable[[int], str]) -> Outcomes:
    """The rows of a matrix that nobody else holds, checked as laws over its columns."""
    rows.sum_duplicates()
    rows.eliminate_zeros()
    totals = rows.sum(axis=1)
    if len(negative := np.flatnonzero(rows.data < 0)):
        row = int(rows.indptr.searchsorted(negative[0], side="right")) - 1
        raise ModelError(f"{describe(row)} holds the negative probability {rows.data[negative[0]]:g}. Correct it.")
    if len(wrong := np.flatnonzero(~(np.abs(totals - 1) <= SUM_TOLERANCE))):
        others = f", and {len(wrong) - 1:,} more rows are wrong" if len(wrong) > 1 else ""
        hint = (
            "If that state ends the episode, list it in `terminal`."
            if totals[wrong[0]] == 0 and len(totals) > 1
            else "Scale it."
        )
        raise ModelError(f"{describe(int(wrong[0]))} sums to {totals[wrong[0]]:.10g} and not to 1{others}. {hint}")
    parts = (
        rows.indptr.astype(np.int64),
        rows.indices.astype(np.int64),
        rows.data / np.repeat(totals, np.diff(rows.indptr)),
    )
    return Outcomes(freeze(parts[0]), freeze(parts[1]), freeze(parts[2]))


def start_law(initial: Any, ends: np.ndarray) -> Any:
    if initial is None:
        initial = ~ends / (~ends).sum() if not ends.all() else np.full(len(ends), 1 / len(ends))
    if np.ndim(initial) == 0:
        if (number := as_number(initial)) is not None and not (0 <= number < len(ends) and number % 1 == 0):
            raise ModelError(f"`initial` must be a state from 0 to {len(ends) - 1}, not {initial!r}.")
        return initial
    if np.shape(initial) != ends.shape:
        raise ModelError(
            f"`initial` has shape {np.shape(initial)}. Give one state, or a probability for each of {len(ends)}."
        )
    return Listed(as_laws(sparse.csr_array(_numbers(initial, "initial")[None]), lambda _: "`initial`"))


def _numbers(array: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(array, dtype=float)
    except (TypeError, ValueError):
        raise ModelError(f"`{name}` must be a rectangular array of numbers, or one SciPy sparse array.") from None


def _as_rows(array: Any, name: str) -> tuple[sparse.csr_array, int, int]:
    """An ``[s, a, s']`` array as a matrix with a row for each pair, and the numbers of states and actions."""
    array = array if sparse.issparse(array) else _numbers(array, name)
    shape, states = array.shape, array.shape[-1] if array.shape else 0
    flat = len(shape) == 2 and sparse.issparse(array) and states and shape[0] % states == 0
    if 0 in shape or not (flat or (len(shape) == 3 and shape[0] == states)):
        hint = (
            " It looks like [a, s, s']: pass array.transpose(1, 0, 2)."
            if len(shape) == 3 and shape[1] == states
            else ""
        )
        raise ModelError(f"`{name}` has shape {shape}, but must be [s, a, s'] or a sparse [s * actions + a, s'].{hint}")
    rows = shape[0] if flat else states * shape[1]
    return sparse.csr_array(array.reshape((rows, states)), dtype=float), states, rows // states


def _terminal_mask(terminal: Any, states: int) -> np.ndarray:
    listed = np.asarray([] if terminal is None else list(terminal) if np.iterable(terminal) else [terminal])
    if listed.dtype == bool and listed.shape == (states,):
        return listed
    if listed.size and (listed.dtype.kind not in "iu" or listed.min() < 0 or listed.max() >= states):
        raise ModelError(f"`terminal` must list states from 0 to {states - 1}, not {terminal!r}.")
    return np.isin(np.arange(states), listed)


def _reward(rewards: Any, live: np.ndarray, states: int, actions: int) -> Callable[..., Any]:
    rewards = rewards if sparse.issparse(rewards) else _numbers(rewards, "rewards")
    if rewards.shape == (states, actions):
        table = np.where(live.reshape(states, actions), rewards.toarray() if sparse.issparse(rewards) else rewards, 0.0)
        _require_finite(table.ravel(), lambda place: divmod(place, actions))
        return lambda state, action: table[state, action]
    if rewards.shape not in ((states, actions, states), (states * actions, states)):
        raise ModelError(
            f"`rewards` has shape {rewards.shape}, but must be {states, actions} or {states, actions, states}."
        )
    matrix = only_rows(_as_rows(rewards, "rewards")[0], live)
    matrix.sum_duplicates()
    starts, counts = matrix.indptr.astype(np.int64), np.diff(matrix.indptr)
    keys = np.append(np.repeat(np.arange(len(counts)) * states, counts) + matrix.indices, -1)
    _require_finite(
        matrix.data, lambda place: (*divmod(int(keys[place]) // states, actions), int(keys[place]) % states)
    )
    values, strides = np.append(matrix.data, 0.0), [2**power for power in range(int(counts.max()).bit_length())][::-1]

    def reward(state: int, action: int, next_state: int) -> float:
        """A binary search of the row, without branches."""
        row = state * actions + action
        key, place = row * states + next_state, starts[row]
        last = max(place, starts[row + 1] - 1)
        for stride in strides:
            probe = min(place + stride, last)
            place += (probe - place) * (keys[probe] <= key)
        return values[place] if keys[place] == key else 0.0

    return reward


def _require_finite(values: np.ndarray, locate: Callable[[int], tuple[int, ...]]) -> None:
    if len(wrong := np.flatnonzero(~np.isfinite(values))):
        where = ", ".join(map(str, locate(int(wrong[0]))))
        raise ModelError(
            f"rewards[{where}] is {values[wrong[0]]}. Make it finite; a large penalty rules an action out."
        )
