"""A function together with the names of the variables that it reads."""

import functools
import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from causal_rl.errors import ModelError
from causal_rl.scm.capture import capture
from causal_rl.scm.fingerprint import Fingerprint


@dataclass(frozen=True, eq=False, init=False)
class Mechanism:
    """A function that is called with the values of ``parents``, in order. By default its argument names give them.

    With ``batched=True`` it takes one NumPy array for each parent and returns an array with a row for each episode.
    A torch module gets the parents as the columns of one tensor, unless its ``forward`` takes one argument for each.
    They are floats, or integers if its first layer is an embedding.
    """

    fn: Callable[..., Any]
    parents: tuple[str, ...] | None
    batched: bool
    _key: list[Fingerprint] = field(init=False, repr=False)

    def __init__(self, fn: Callable[..., Any], parents: Sequence[str] | None = None, batched: bool = False) -> None:
        if not callable(fn):
            raise ModelError(f"Mechanism takes a function, not {fn!r}.")
        names = None if parents is None else (parents,) if isinstance(parents, str) else tuple(parents)
        vars(self).update(fn=fn, parents=names, batched=batched or is_torch_module(fn), _key=[])

    @property
    def reads(self) -> tuple[str, ...]:
        """The parents of a captured mechanism, which are always explicit."""
        assert self.parents is not None
        return self.parents

    @property
    def key(self) -> Fingerprint:
        """The fingerprint of a captured mechanism's function, taken again each time if it can still change."""
        if not self._key or self._key[0].live:
            self._key[:] = [Fingerprint((self.fn, self.batched))]
        return self._key[0]

    def captured(self, known: Collection[str]) -> "Mechanism":
        """A copy with explicit parents, which keeps the present values of everything else that the function reads."""
        if is_torch_module(self.fn):
            if self.parents is None:
                raise ModelError("is a torch module. Name its inputs: crl.Mechanism(module, parents=[...]).")
            return Mechanism(TorchCall(capture(self.fn).eval(), len(self.parents)), self.parents, True)
        if self.parents is not None:
            _check_arity(self.fn, self.parents)
            return replace(self, fn=capture(self.fn))
        names, by_position = argument_names(self.fn, known)
        return Mechanism(capture(self.fn if by_position else _by_keyword(self.fn, names)), names, self.batched)

    def renamed(self, names: Mapping[str, str]) -> "Mechanism":
        return replace(self, parents=tuple(names.get(parent, parent) for parent in self.reads))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.fn, self.parents, self.batched)

    def __repr__(self) -> str:
        name = getattr(self.fn, "__name__", "<lambda>").replace("<lambda>", "f")
        return f"{name}({', '.join(self.parents or argument_names(self.fn, ())[0])})"


def _restored(fn: Callable[..., Any], parents: tuple[str, ...] | None, batched: bool) -> Mechanism:
    return Mechanism(capture(fn), parents, batched)


def is_torch_module(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


class TorchCall:
    """A torch module as a function from NumPy columns to a NumPy array."""

    def __init__(self, module: Any, inputs: int) -> None:
        self.module = module
        self.stacked = inputs == 1 or len(argument_names(module.forward, ())[0]) != inputs

    def __call__(self, *columns: np.ndarray) -> np.ndarray:
        import torch

        weight = next((item for item in self.module.parameters() if item.is_floating_point()), torch.empty(0))
        first = next(layer for layer in self.module.modules() if not list(layer.children()))
        embeds = isinstance(first, torch.nn.Embedding) and all(column.dtype.kind == "i" for column in columns)
        arrays = [np.column_stack(columns)] if self.stacked and not (embeds and len(columns) == 1) else columns
        dtype = torch.int64 if embeds else weight.dtype
        with torch.no_grad():
            output = self.module(*(torch.tensor(array, dtype=dtype, device=weight.device) for array in arrays))
        output = output.probs if isinstance(output, torch.distributions.Categorical) else output
        if not isinstance(output, torch.Tensor):
            raise TypeError(f"a module must return one tensor or a Categorical, not a {type(output).__name__}")
        return output.cpu().numpy()


def argument_names(fn: Callable[..., Any], known: Collection[str]) -> tuple[tuple[str, ...], bool]:
    """The arguments that are parents, and whether they can be passed by position.

    An argument with a default is a parent only if the model has that name, so that ``lambda x, i=i:`` works.
    """
    explicit = "Name them: crl.Mechanism(fn, parents=[...])."
    try:
        arguments = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        raise ModelError(f"has no argument names to read its parents from. {explicit}") from None
    if arguments and arguments[0].kind is inspect.Parameter.VAR_POSITIONAL:
        raise ModelError(f"takes *{arguments[0].name}, which does not say what its parents are. {explicit}")
    bound = fn.keywords if isinstance(fn, functools.partial) else ()
    parents = [
        argument
        for argument in arguments
        if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        and (argument.default is argument.empty or (argument.name in known and argument.name not in bound))
    ]
    by_position = parents == arguments[: len(parents)] and all(item.kind < item.KEYWORD_ONLY for item in parents)
    return tuple(argument.name for argument in parents), by_position


def as_test_of(name: str, predicate: Any, known: Collection[str]) -> Any:
    """A ``predicate`` whose one argument is no ``known`` name, as in ``{"stock": lambda x: x > 3}``, reads ``name``."""
    arguments = () if isinstance(predicate, Mechanism) else argument_names(predicate, known)[0]
    return Mechanism(predicate, [name]) if len(arguments) == 1 and arguments[0] not in known else predicate


def within(name: str, low: float, high: float) -> Mechanism:
    """The test that ``name`` lies from ``low`` to ``high``, ends included."""
    return Mechanism(lambda value: (low <= value) & (value <= high), [name])


def _by_keyword(fn: Callable[..., Any], names: tuple[str, ...]) -> Callable[..., Any]:
    return lambda *values: fn(**dict(zip(names, values, strict=True)))


def _check_arity(fn: Callable[..., Any], parents: tuple[str, ...]) -> None:
    try:
        inspect.signature(fn).bind(*parents)
    except TypeError as error:
        raise ModelError(f"has the parents {list(parents)}, which do not fit its function: {error}.") from None
    except ValueError:  # Some builtins have no signature.
        return
