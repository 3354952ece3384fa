"""A posterior over Q-values, from Monte Carlo returns (Lyle et al., section 5.2)."""

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from causal_rl.errors import QueryError
from causal_rl.exploration.inputs import finite, indices
from causal_rl.exploration.posterior.laws import Belief, Returns, conjugate
from causal_rl.exploration.posterior.tables import QTables
from causal_rl.scm.domains import as_count, as_discount

if TYPE_CHECKING:
    from causal_rl.exploration.posterior.shared import SharedPosterior

SETTINGS = ("prior_mean", "prior_sd", "noise_sd", "noise_guess")


class QPosterior(QTables):
    """A posterior over the value of taking each action in each state, and then following one executor.

    It describes the executor whose returns it was fed. That is Q* only if the executor is ``optimal``, which is the
    caller's word. Every table is ``[state, action]``, and each setting is a number or such a table.

    The prior is flat unless ``prior_sd`` is given, so a pair with no return has a NaN mean and an endless interval.
    ``noise_sd`` is the sd of a return. Without it each pair learns its own, starting from ``noise_guess``, or else
    from the noise pooled over all pairs. The defaults therefore suit rewards of any scale and sign.
    """

    def __init__(
        self,
        states: int,
        actions: int,
        *,
        prior_mean: ArrayLike = 0.0,
        prior_sd: ArrayLike = np.inf,
        noise_sd: ArrayLike | None = None,
        noise_guess: ArrayLike | None = None,
        executor: str = "the executor",
        optimal: bool = False,
    ) -> None:
        self.shape = (as_count(states, "states", 1), as_count(actions, "actions", 1))
        if noise_sd is not None and noise_guess is not None:
            raise QueryError(
                "Give `noise_sd` if the noise is known, or `noise_guess` if it is to be learned, not both."
            )
        given = zip(SETTINGS, (prior_mean, prior_sd, noise_sd, noise_guess), strict=True)
        self._settings = {name: _setting(name, value, self.shape) for name, value in given if value is not None}
        if self._settings["prior_mean"].any() and np.isinf(self._settings["prior_sd"]).all():
            raise QueryError("`prior_mean` has no effect on a flat prior. Give `prior_sd` as well.")
        self._returns = Returns(np.zeros(self.shape, np.int64), np.zeros(self.shape), np.zeros(self.shape))
        self.executor, self.optimal, self.bootstrapped = str(executor), bool(optimal), 0

    @property
    def name(self) -> str:
        return "Q*" if self.optimal else f"Q of {self.executor}"

    def update(self, states: ArrayLike, actions: ArrayLike, returns: ArrayLike) -> None:
        """Condition on one return or a batch. Each is from its pair onwards, and a pair may come more than once."""
        self._returns.add(*self._rows(states, actions, returns, "returns"))

    def add_episode(
        self,
        states: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        *,
        discount: float,
        terminated: bool,
        bootstrap: float | None = None,
        target: tuple[int, int] | None = None,
    ) -> int:
        """Condition on the return from each pair's first visit, or from ``target``'s alone, and say how many.

        The executor must have chosen every action after those visits. An episode that was cut short needs
        ``bootstrap``, an estimate of the executor's value at the state where it stopped.
        """
        discount, (places, rewards) = as_discount(discount), self._rows(states, actions, rewards, "rewards")
        if not terminated and bootstrap is None:
            raise QueryError(
                "The episode was cut short, so its returns are not whole. Pass `bootstrap`, the executor's value at "
                "the last state. Taking it as 0 would bias the returns, and so would keeping only episodes that end."
            )
        tail = 0.0 if terminated else finite(bootstrap, "bootstrap").item()
        backwards = itertools.accumulate(
            rewards[::-1].tolist(), lambda later, now: now + discount * later, initial=tail
        )
        returns = np.array(list(backwards))[:0:-1]
        firsts = np.unique(places, return_index=True)[1]
        if target is not None:
            firsts = firsts[places[firsts] == self._places(*target)]
        self._returns.add(places[firsts], returns[firsts])
        self.bootstrapped += 0 if terminated else len(firsts)
        return len(firsts)

    def model(self) -> None:
        """The Pyro model that this posterior solves. Its site ``q`` holds the observed pairs, in row order.

        Where the noise is learned, the site ``precision`` holds each one's 1/σ².
        """
        from causal_rl.exploration.posterior.model import separate_pairs

        *prior, known = self._prior()
        tables = (*vars(self._returns).values(), *prior)
        separate_pairs([np.broadcast_to(table, self.shape)[~self.unobserved] for table in tables], known)

    def share(self, features: ArrayLike, *, seed: int | None = 0) -> "SharedPosterior":
        """The posterior in which Q is linear in ``features``, ``[state, action, feature]``, but for a deviation.

        That takes the place of this posterior's prior. It is a snapshot: call it again after more returns.
        """
        from causal_rl.exploration.posterior.shared import SharedPosterior

        return SharedPosterior(self._returns, self._belief(), features, self.name, seed)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Everything that `from_arrays` needs, as numeric arrays that safetensors can hold."""
        about = {"executor": np.frombuffer(self.executor.encode(), np.uint8)}
        about |= {"optimal": np.array(self.optimal), "bootstrapped": np.array(self.bootstrapped)}
        return {name: array.copy() for name, array in (vars(self._returns) | self._settings | about).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "QPosterior":
        settings: dict[str, Any] = {name: arrays[name] for name in SETTINGS if name in arrays}
        executor = arrays["executor"].tobytes().decode(errors="replace")
        posterior = cls(*arrays["count"].shape, **settings, executor=executor, optimal=bool(arrays["optimal"]))
        for name, table in vars(posterior._returns).items():
            table[:] = arrays[name]
        posterior.bootstrapped = int(arrays["bootstrapped"])
        return posterior

    def __repr__(self) -> str:
        count = self._returns.count
        bootstrapped = f", {self.bootstrapped:,} bootstrapped" if self.bootstrapped else ""
        return (
            f"QPosterior({self.name}: {count.sum():,} returns{bootstrapped}, "
            f"on {np.count_nonzero(count):,} of {count.size:,} pairs; "
            f"noise {'known' if 'noise_sd' in self._settings else 'learned'})"
        )

    def _prior(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
        """The prior's mean and sd, the noise, and whether the noise is known."""
        settings = self._settings
        noise = settings.get("noise_sd", settings.get("noise_guess"))
        noise = np.array(self._returns.pooled_noise()) if noise is None else noise
        return settings["prior_mean"], settings["prior_sd"], noise, "noise_sd" in settings

    def _belief(self) -> Belief:
        return conjugate(self._returns, *self._prior())

    def _places(self, states: ArrayLike, actions: ArrayLike) -> np.ndarray:
        return indices(states, "states", self.shape[0]) * self.shape[1] + indices(actions, "actions", self.shape[1])

    def _rows(self, states: ArrayLike, actions: ArrayLike, values: ArrayLike, name: str) -> list[np.ndarray]:
        values, shapes = finite(values, name), (np.shape(states), np.shape(actions))
        if any(shape not in ((), values.shape) for shape in shapes):
            raise QueryError(
                f"`states`, `actions` and `{name}` have shapes {shapes[0]}, {shapes[1]} and {values.shape}. "
                f"Give a state and an action for each of the {name}, or one for all."
            )
        return [array.ravel() for array in np.broadcast_arrays(self._places(states, actions), values)]


def _setting(name: str, value: ArrayLike, shape: tuple[int, int]) -> np.ndarray:
    try:
        table = np.array(value, float)
        np.broadcast_to(table, shape)
    except (TypeError, ValueError):
        raise QueryError(f"`{name}` must be a number, or a table of numbers that broadcasts to {shape}.") from None
    if name != "prior_mean" and not (table > 0).all():
        raise QueryError(f"`{name}` is a standard deviation, so it must be above 0. It holds {table.min():g}.")
    return table if name == "prior_sd" else finite(table, name)
