"""What mask discovery found, and its stored form."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from causal_rl.errors import CausalRLError, QueryError, listing
from causal_rl.imitation.policies import MaskedPolicy, View
from causal_rl.imitation.stored_actors import restored_actor, stored_actor
from causal_rl.storage import Format

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from torch import nn

FORMAT = Format("discovery", 2)
ARRAYS = ("history", "masks", "trials", "draws")
Method = Literal["posterior", "de_haan"]

SURE, SHOWN = 0.9, 24
TRIAL_COLUMNS = ("return", "steps", "seconds", "seed")


class Picture(NamedTuple):
    """A demonstrated frame, and the group that each of its bytes is in."""

    frame: np.ndarray
    owners: np.ndarray


@dataclass(frozen=True, eq=False)
class MaskDiscovery:
    """Which features the expert acts on, how sure that is, and the best ``policy`` that was found.

    ``policy.reads`` is the mask, unless a policy on other features, such as the plain clone, did better. ``queries``
    counts the calls of the expert, and ``remarks`` say why the evidence could not decide more, where that is known.
    """

    policy: MaskedPolicy
    features: tuple[str, ...]
    method: str
    _history: np.ndarray = field(repr=False)
    _masks: np.ndarray = field(repr=False)
    _trials: np.ndarray = field(repr=False)
    _draws: np.ndarray = field(repr=False)
    _returns: np.ndarray | None = field(repr=False)
    _picture: Picture | None = field(repr=False)
    queries: int | None
    remarks: tuple[str, ...]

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
        """Each episode's mask, its return, the steps that it cost, the seconds since the call began, and its seed."""
        import pandas as pd

        frame = pd.DataFrame(self._trials, columns=list(TRIAL_COLUMNS[: self._trials.shape[1]]))
        frame = frame.astype(dict.fromkeys({"steps", "seed"} & set(frame), int))
        frame.insert(0, "mask", [tuple(self._where(mask)) for mask in self._masks])
        return frame

    @property
    def returns(self) -> "pd.DataFrame":
        """The mean return of the policy, of a plain clone and of their difference, on the seeds that both ran.

        Those episodes also chose the policy, so a small gain may be luck.
        """
        import pandas as pd

        table = [[np.nan, np.nan, 0]] * 3 if self._returns is None else self._returns
        rows, columns = ["policy", "plain clone", "difference"], ["return", "standard error", "episodes"]
        return pd.DataFrame(table, rows, columns).astype({"episodes": int})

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

    def plot(self, frame: np.ndarray | None = None) -> "Figure":
        """The inclusion probabilities as the evidence arrived. For images, they are laid over a frame.

        Parameters
        ----------
        frame
            An observation to show in place of the demonstrated one that the result keeps.
        """
        from causal_rl.plots import plot_inclusion, plot_regions

        if self._picture is None:
            if frame is not None:
                raise QueryError("These demonstrations were vectors, so there is nothing to lay over a frame.")
            return plot_inclusion(dict(zip(self.features, self._history.T, strict=True)), SURE)
        shown = self._picture.frame if frame is None else self.policy.view(frame)
        return plot_regions(shown, self._history[-1][self._picture.owners], SURE)

    def save(self, folder: str | Path) -> None:
        """Write ``discovery.json`` and the safetensors file that it names. A user's network leaves only weights."""
        about, arrays = stored_actor(self.policy.actor)
        arrays |= {name: getattr(self, f"_{name}") for name in ARRAYS}
        arrays |= {} if self._returns is None else {"returns": self._returns}
        arrays |= self._picture._asdict() if self._picture else {}
        about |= {name: getattr(self, name) for name in ("method", "features", "queries", "remarks")}
        FORMAT.save(folder, about | {"view": asdict(self.policy.view), "reads": self.policy.reads}, arrays)

    @classmethod
    def load(cls, folder: str | Path, network: "nn.Module | None" = None) -> "MaskDiscovery":
        """Open what `save` wrote.

        Parameters
        ----------
        folder
            Where it was saved.
        network
            If the discovery was given a torch module, one of the same shape. A copy gets the saved weights.
        """
        with FORMAT.reading(folder) as (about, arrays):
            features = tuple(about["features"])
            if about["version"] == 1:
                reads = [name for name, chance in zip(features, arrays["history"][-1], strict=True) if chance > 0.5]
                about |= {"actor": "relu", "reads": reads, "queries": None, "remarks": []}
            view = View(about["view"]["layout"], tuple(about["view"]["order"]), tuple(about["view"]["names"]))
            return cls(
                MaskedPolicy(view, restored_actor(about, arrays, network), tuple(about["reads"])),
                features,
                about["method"],
                **{f"_{name}": arrays[name] for name in ARRAYS},
                _returns=arrays.get("returns"),
                _picture=Picture(arrays["frame"], arrays["owners"]) if "frame" in arrays else None,
                queries=about["queries"],
                remarks=tuple(about["remarks"]),
            )

    def _where(self, flags: np.ndarray) -> list[str]:
        return [name for name, flag in zip(self.features, flags, strict=True) if flag]

    def __repr__(self) -> str:
        frame = self.to_frame()
        shown = frame[frame["verdict"] != "not a cause"] if len(frame) > 12 else frame
        lines = [f"After {len(self._trials)} episodes" + (f" and {self.queries} queries:" if self.queries else ":")]
        lines.append(shown.head(SHOWN).to_string(index=False, float_format="{:.2f}".format))
        for verdict, count in frame["verdict"][min(len(shown), SHOWN) :].value_counts(sort=False).items():
            lines.append(f"{count} more: {verdict}.")
        lines += self.remarks
        if len(returns := self._trials[:, 0]) > 1 and not np.ptp(returns):
            lines.append(f"Every episode returned {returns[0]:g}, so the returns do not tell the masks apart.")
        if len(self.policy.reads) == len(self.features):
            lines.append("The policy reads every feature.")
        elif extra := [name for name in self.policy.reads if name not in self.mask]:
            lines.append(f"The policy also reads {listing(extra, 6)}.")
        if missing := [name for name in self.mask if name not in self.policy.reads]:
            lines.append(f"The policy does without {listing(missing, 6)}.")
        if self._returns is not None and (count := int(self._returns[0, 2])):
            ours, plain = self._returns[:2, 0]
            lines.append(
                f"It earned {ours:.4g} and a plain clone {plain:.4g}, over {count} paired episode{'s' * (count > 1)}."
            )
        return "\n".join(lines)


class DiscoveryInterrupted(CausalRLError):
    """The environment or the expert raised ``error``. ``partial`` is the result so far."""

    def __init__(self, error: Exception, partial: MaskDiscovery) -> None:
        super().__init__(error, partial)
        self.partial = partial

    def __str__(self) -> str:
        error, done = self.args[0], len(self.partial.history) - 1
        return (
            f"The discovery stopped with {type(error).__name__} ({error}). "
            f"The result of the {done} finished episodes is this error's `.partial`."
        )
