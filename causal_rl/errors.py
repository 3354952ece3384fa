"""The library's errors, all under `CausalRLError`. A message names the thing, the cause and the way out."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, get_args


class CausalRLError(ValueError):
    """The root of the library's errors."""


class ModelError(CausalRLError):
    """A declaration, a policy or an intervention does not make sense."""


class MechanismError(ModelError):
    """A mechanism failed while it ran, or gave a value that its variable cannot take."""


class FileError(CausalRLError):
    """A file cannot be read as what it should be."""


class QueryError(CausalRLError):
    """A question cannot be answered as it was asked."""


class ImpossibleEvidence(QueryError):
    """The evidence has probability zero, or is too rare to be met by simulation."""

    moment: tuple[int, bool] | None = None
    """Where an exact method found the probability to be zero: the step, and whether after its state was settled."""


class Unsolvable(QueryError):
    """The evidence that has this ``label`` is on a real value, and does not pin down one draw."""

    def __init__(self, message: str, label: str = "") -> None:
        super().__init__(message)
        self.label = label


class NeverEnds(QueryError):
    """The return has no finite value, because reward keeps arriving for ever."""


class NotEnumerable(QueryError):
    """There is no exact answer to be had: the model is continuous, or too large."""


class TooWide(NotEnumerable):
    """One draw would make too many rows. Fewer inputs at a time may fit."""


class NotConverged(QueryError):
    """The answer could not be certified to the tolerance that was asked for."""


class Unreachable(QueryError):
    """No policy gets to a target. ``states`` lists those at fault, where they are known."""

    def __init__(self, message: str, states: Iterable[Mapping[str, float]] = ()) -> None:
        super().__init__(message)
        self.states = list(states)


class NotIdentifiable(QueryError):
    """The data cannot tell, however many rows there are: a cause is hidden, or what is asked about was never done."""


class WorkerLost(CausalRLError):
    """A worker process or a cluster's scheduler died, and the work could not be handed to another."""


class NotLogged(MechanismError, NotIdentifiable):
    """A fitted mechanism met inputs of which its logs say nothing. It raises this with the problem and the way out.

    Like any failure of a mechanism, it only stops a query that can come to those inputs.
    """

    def __str__(self) -> str:
        return " ".join(self.args)


class UncompiledWarning(UserWarning):
    """A function runs as plain Python. The answers are the same, but they come more slowly."""


def listing(names: Iterable[object], limit: int = 12) -> str:
    """Names in backticks, for a message."""
    quoted = [f"`{name}`" for name in names]
    return ", ".join(quoted[:limit]) + (f" and {len(quoted) - limit} more" if len(quoted) > limit else "")


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence that points from a misspelled name to the nearest known one, or else lists them."""
    known = list(known)
    if close := difflib.get_close_matches(str(name).lower(), known, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"The choices are {listing(known)}." if known else "There are none to choose from."


def require_choice(value: object, name: str, choices: Any) -> None:
    """Refuse a ``value`` that the ``Literal`` type ``choices`` does not list."""
    if value not in get_args(choices):
        raise QueryError(f"{name} must be one of {', '.join(map(repr, get_args(choices)))}, not {value!r}.")
