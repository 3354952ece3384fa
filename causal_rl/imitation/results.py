"""What mask discovery found, and its stored form."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from causal_rl.errors import CausalRLError
from causal_rl.imitation.actors import Actions, Actor
from causal_rl.imitation.policies import MaskedPolicy, View
from causal_rl.storage import Format

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FORMAT = Format("discovery", 1)
ARRAYS = ("history", "masks", "trials", "draws")
Method = Literal["posterior", "de_haan"]

SURE = 0.9
TRIAL_COLUMNS = ("return", "steps", "seconds")


@dataclass(frozen=True, eq=False)
class MaskDiscovery:
    """Which features the expert acts on, how sure that is, and a ``policy`` that reads only those."""

    policy: MaskedPolicy
    features: tuple[str, ...]
    method: str
    _history: np.ndarray = field(repr=False)
    _masks: np.ndarray = field(repr=False)
    _trials: np.ndarray = field(repr=False)
    _draws: np.ndarray = field(repr=False)

    @property
    def inclusion(self) -> "pd.Series":
        """Each feature's, or group's, probability of being a cause of the expert's action."""
        return self.history.iloc[-1].rename("inclusion")

    @property
    def mask(self) -> list[str]:
        """The features above 0.5."""
        return self._where(self._history[-1] > 0.5)

    @property
    def undetermined(self) -> list[str]:
        """The features that the evidence does not decide: those between 0.1 and 0.9."""
        return self._where(np.abs(self._history[-1] - 0.5) < SURE - 0.5)

    @property
    def history(self) -> "pd.DataFrame":
        """The inclusion probabilities before any episode, and after each."""
        import pandas as pd

        return pd.DataFrame(self._history, columns=list(self.features)).rename_axis("episodes")

    @property
    def trials(self) -> "pd.DataFrame":
        """Each episode's mask, its return, the steps that it cost, and the seconds since the call began."""
        import pandas as pd

        frame = pd.DataFrame(self._trials, columns=list(TRIAL_COLUMNS)).astype({"steps": int})
        frame.insert(0, "mask", [tuple(self._where(mask)) for mask in self._masks])
        return frame

    @property
    def posterior(self) -> "pd.Series":
        """The probability of each whole mask among the posterior's draws, likeliest first."""
        import pandas as pd

        masks = pd.Series([tuple(self._where(mask)) for mask in self._draws], name="mask")
        return masks.value_counts(normalize=True).rename("probability")

    def to_frame(self) -> "pd.DataFrame":
        """A row for each feature, likeliest first, with its verdict."""
        frame = self.inclusion.rename_axis("feature").reset_index()
        decided = np.where(frame["inclusion"] > 0.5, "cause", "not a cause")
        frame["verdict"] = np.where(frame["feature"].isin(self.undetermined), "undetermined", decided)
        return frame.sort_values("inclusion", ascending=False, kind="stable", ignore_index=True)

    def plot(self) -> "Figure":
        """The inclusion probabilities as the evidence arrived."""
        from causal_rl.plots import plot_inclusion

        return plot_inclusion(dict(zip(self.features, self._history.T, strict=True)), SURE)

    def save(self, folder: str | Path) -> None:
        """Write ``discovery.json`` and the safetensors file that it names."""
        actor = self.policy.actor
        arrays = {name: getattr(self, f"_{name}") for name in ARRAYS} | {"kept": actor.kept}
        for layer, pair in enumerate(zip(actor.weights, actor.biases, strict=True)):
            arrays[f"weight{layer}"], arrays[f"bias{layer}"] = pair
        about = {"method": self.method, "features": self.features, "layers": len(actor.weights)}
        FORMAT.save(folder, about | {"actions": asdict(actor.actions), "view": asdict(self.policy.view)}, arrays)

    @classmethod
    def load(cls, folder: str | Path) -> "MaskDiscovery":
        with FORMAT.reading(folder) as (about, arrays):
            weights, biases = (
                tuple(arrays[f"{part}{layer}"] for layer in range(about["layers"])) for part in ("weight", "bias")
            )
            actions = Actions(**{name: tuple(part) for name, part in about["actions"].items()})
            view = View(about["view"]["layout"], tuple(about["view"]["order"]), tuple(about["view"]["names"]))
            policy = MaskedPolicy(view, Actor(actions, arrays["kept"], weights, biases))
            return cls(policy, tuple(about["features"]), about["method"], *(arrays[name] for name in ARRAYS))

    def _where(self, flags: np.ndarray) -> list[str]:
        return [name for name, flag in zip(self.features, flags, strict=True) if flag]

    def __repr__(self) -> str:
        frame = self.to_frame()
        shown = frame[frame["verdict"] != "not a cause"] if len(frame) > 12 else frame
        rest = f"\n{len(frame) - len(shown)} more are not causes." * (len(shown) < len(frame))
        if len(returns := self._trials[:, 0]) > 1 and not np.ptp(returns):
            rest += f"\nEvery episode returned {returns[0]:g}, so the returns are no evidence. Try another `start`."
        return (
            f"After {len(self._trials)} episodes:\n{shown.to_string(index=False, float_format='{:.2f}'.format)}{rest}"
        )


class DiscoveryInterrupted(CausalRLError):
    """The environment or the expert raised ``error``. ``partial`` is the result so far."""

    def __init__(self, error: Exception, partial: MaskDiscovery) -> None:
        super().__init__(error, partial)
        self.partial = partial

    def __str__(self) -> str:
        error, done = self.args[0], len(self.partial.history) - 1
        return (
            f"Episode {done + 1} stopped with {type(error).__name__} ({error}). "
            f"The result of the {done} before it is this error's `.partial`."
        )
