"""What earlier queries worked out about a model."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

from causal_rl.forks import fork_safe_lock
from causal_rl.scm.fingerprint import Fingerprint

if TYPE_CHECKING:
    from causal_rl.scm.model import CausalMDP

T = TypeVar("T")

_lock = fork_safe_lock()


class Memo:
    """A model's recently used policies, interventions and programs, within a budget of memory."""

    MOST_ENTRIES, MOST_BYTES = 512, 2**29

    def __init__(self, model: "CausalMDP") -> None:
        dynamics = model.dynamics
        variables = [*dynamics.initial.values(), *dynamics.step.values(), *(item.variable for item in model.overrides)]
        self._live: list[Any] = [item for variable in variables for item in variable.law.mechanisms if item.key.live]
        self._live += [value for value in model.params.values() if Fingerprint(value).live]
        self._version = Fingerprint(self._live)
        self._entries: OrderedDict[Hashable, Any] = OrderedDict()

    def refresh(self) -> None:
        """Forget everything if a class or a module that the model reads has changed."""
        if self._live and (version := Fingerprint(self._live)) != self._version:
            with _lock:
                self._version = version
                self._entries.clear()

    def recall(self, key: Hashable, make: Callable[..., T], *arguments: Any) -> T:
        """Threads that ask at once may each call ``make``, and all get the first result."""
        with _lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key]
        made = make(*arguments)  # It may be slow, and may recall other things, so no lock is held.
        with _lock:
            sizes = [getattr(item, "nbytes", 0) for item in self._entries.values()]
            while len(sizes) >= self.MOST_ENTRIES or sum(sizes) > self.MOST_BYTES:
                self._entries.popitem(last=False)
                del sizes[0]
            return self._entries.setdefault(key, made)
