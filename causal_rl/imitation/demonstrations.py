"""What an expert saw and did, a row for each step."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from causal_rl.bridges.features import (
    bounds,
    checked_names,
    entry_names,
    is_discrete,
    made_up_names,
    observation_features,
)
from causal_rl.errors import QueryError, suggestion
from causal_rl.imitation.columns import Origin, columns_of, matrix, require_rows
from causal_rl.imitation.regions import Regions, frame_shape, frames_of, holds_frames, is_image_space, region_map
from causal_rl.interventions.episodes import Episodes, unused

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Demonstrations", "observation_features"]

Groups = Mapping[str, Iterable[str]]
NO_REGIONS = "the observations are vectors, and only images have regions. Leave out `regions`, or use `groups`."


@dataclass(frozen=True, eq=False, init=False)
class Demonstrations:
    """An expert's observations and actions, checked and copied.

    Parameters
    ----------
    observations
        Vectors: an array, a DataFrame, a dict of columns or a list of dict observations. Or images: an array or a list
        of frames, [rows, height, width, channels], of booleans or whole numbers from 0 to 255, at most 2 GiB as bytes.
        Or the result of `rollout`, which holds its own actions and episodes.
    actions
        One for each row. They are discrete if they are integers, or a 1-D array of whole numbers.
    episode
        An id for each row. By default there is one episode.
    features
        A name for each column of vectors.
    groups
        Named sets of features, or of regions, that are kept or dropped together.
    regions
        How images are cut into features: a grid's ``(rows, columns)``, or a dict of named areas, each an index or a
        boolean mask, which are cut out of the default grid. That grid has at most 12 cells a side.

    Raises
    ------
    CausalRLError
        If the data are empty, ragged, not finite or too large, or if the names, groups or regions do not fit them.

    Examples
    --------
    >>> frames = np.zeros((3, 32, 32, 3), np.uint8)
    >>> Demonstrations(frames, [0, 1, 0], regions=(2, 2)).features
    ('r0c0', 'r0c1', 'r1c0', 'r1c1')
    """

    observations: np.ndarray
    """float64 [rows, features], or uint8 [rows, height, width, channels] for images."""
    actions: np.ndarray
    """int64 [rows] for one discrete action, int64 [rows, k] for several, and float64 [rows, k] if continuous."""
    episode: np.ndarray
    """Counted from 0, in order of appearance."""
    features: tuple[str, ...]
    """The names of the columns, or of the regions of an image."""
    regions: np.ndarray | None
    """For images, each byte's index in ``features``: int64, [height, width, channels]. None for vectors."""
    named: bool
    """False if the names were made up, and for images."""
    groups: dict[str, tuple[str, ...]]
    """Every feature once. By default the entries of a vector, such as ``goal[0]`` and ``goal[1]``, go together."""
    _action_names: tuple[str, ...]
    _origin: Origin

    def __init__(
        self,
        observations: Any,
        actions: Any = None,
        episode: Any = None,
        features: Iterable[str] | None = None,
        groups: Groups | None = None,
        *,
        regions: Regions | None = None,
        origin: Origin | None = None,
    ) -> None:
        origin = origin or Origin()
        if isinstance(observations, Episodes):
            if actions is not None or episode is not None:
                raise origin.error("a rollout holds its own actions and episodes. Leave out `actions` and `episode`.")
            observations, actions, episode = _rolled_out(observations)
        elif actions is None:
            raise origin.error("there are no actions. Give one for each row of the observations.")
        if holds_frames(observations):
            if features is not None:
                raise origin.error("the features of images are their regions. Leave out `features`, or use `regions=`.")
            table, given = frames_of(observations, origin), None
            names, index = region_map(table.shape[1:], regions, origin)
            index.flags.writeable = False
        else:
            own, columns = _filled_columns(observations, "observations", origin)
            if regions is not None:
                raise origin.error(NO_REGIONS)
            given = own if features is None else features
            names = made_up_names(len(columns)) if given is None else checked_names(given, len(columns))
            table, index = matrix(names, columns, origin), None
        action_names, taken = _actions(actions, len(table), origin)
        arrays = {"observations": table, "actions": taken, "episode": _numbered(episode, len(table), origin)}
        for array in arrays.values():
            array.flags.writeable = False
        grouped = _grouped({name: vector_name(name) if index is None else name for name in names}, groups or {}, origin)
        vars(self).update(arrays, features=names, regions=index, named=given is not None, groups=grouped)
        vars(self).update(_action_names=action_names, _origin=origin)

    @property
    def source(self) -> Path | None:
        """The file that they were read from."""
        return self._origin.source

    def check_actions(self, space: spaces.Space) -> np.ndarray:
        """Refuse actions outside ``space``, and give them as it has them: int64 or float64, [rows, *space.shape]."""
        (low, high), discrete = bounds(space), is_discrete(space)
        actions = self.actions.reshape(len(self), -1)
        if actions.shape[1] != len(low):
            raise self._origin.error(
                f"an action has {actions.shape[1]} entries, and one from {space} has {len(low)}. "
                "Check the environment, and which columns hold the actions."
            )
        outside = _outside(actions, low, high) | (discrete & (actions % 1 != 0))
        if outside.any():
            row, place = np.argwhere(outside)[0]
            advice = "Number the actions as it does" if discrete else "Clip the actions to it"
            problem = f"the action {actions[row, place]:g} is outside {space}. {advice}, or check the environment."
            raise self._origin.error(problem, row, self._action_names[place])
        return actions.astype(np.int64 if discrete else np.float64).reshape(len(self), *space.shape or ())

    def check_places(self, space: spaces.Space) -> None:
        """Refuse a feature that mostly lies outside the range of its place in ``space``. A few rows may stray.

        Images need only have the shape of ``space``.
        """
        if self.regions is not None:
            if not is_image_space(space) or frame_shape(space.shape or ()) != self.regions.shape:
                raise self._origin.error(
                    f"the frames have the shape {self.regions.shape}, and the environment's observations are "
                    f"{space}. Wrap the environment to give the frames that the expert saw."
                )
            return
        low, high = bounds(space)
        outside = _outside(self.observations, low, high)
        for place in np.flatnonzero(outside.mean(axis=0) > 0.5)[:1]:
            row = int(outside[:, place].argmax())
            problem = (
                f"{self.observations[row, place]:g}, like most of the column, is outside the range of the "
                f"environment's feature {place}, {low[place]:g}..{high[place]:g}. Features are matched by place, so "
                "put them in its order with `features`, or correct its observation_space. Or it may be the wrong "
                "environment."
            )
            raise self._origin.error(problem, row, self.features[place])

    def to_frame(self) -> "pd.DataFrame":
        """The episode, the features and the action, as `read_demonstrations` takes them. Images are refused."""
        if self.regions is not None:
            raise QueryError(
                "These demonstrations hold images, which do not fit in a table. Read `.observations`, or save them "
                "with np.savez(path, obs=..., acts=..., indices=...) for `read_demonstrations`."
            )
        import pandas as pd

        actions = self.actions.reshape(len(self), -1).T
        action_names = entry_names(unused("action", self.features), len(actions))
        columns = dict(zip([*self.features, *action_names], [*self.observations.T, *actions], strict=True))
        return pd.DataFrame({unused("episode", columns): self.episode} | columns)

    def __len__(self) -> int:
        return len(self.observations)

    def __repr__(self) -> str:
        part = "feature" if self.regions is None else "region"
        counts = {"row": len(self), "episode": self.episode.max() + 1, part: len(self.features)}
        sizes = ", ".join(f"{count:,} {noun}{'s' if count != 1 else ''}" for noun, count in counts.items())
        if self.regions is not None:
            sizes += f" of {'x'.join(map(str, self.regions.shape))} frames"
        return f"Demonstrations({sizes}, {'continuous' if self.actions.dtype.kind == 'f' else 'discrete'} actions)"


def vector_name(feature: str) -> str:
    """``goal`` for ``goal[1]``. Any other name is its own."""
    return re.sub(r"(?<=.)(\[\d+\])+$", "", feature)


def _rolled_out(episodes: Episodes) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], np.ndarray]:
    """What the model's agents observe, their actions, and each row's episode."""
    model = episodes.model
    observations, actions = ({name: episodes[name] for name in names} for names in (model.observe, model.action))
    return observations, actions, np.repeat(np.arange(len(episodes)), episodes.lengths)


def _outside(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The bounds may have been rounded to float32."""
    return (values < low - 2.0**-22 * np.abs(low)) | (values > high + 2.0**-22 * np.abs(high))


def _filled_columns(data: Any, what: str, origin: Origin) -> tuple[list[str] | None, list[np.ndarray]]:
    """The columns' names, if they have any beyond their places, and their values."""
    columns = list(columns_of(data, origin))
    if not any(len(values) for _, values in columns):
        raise origin.error(f"there are no {what}. Give a row for each step that the expert took.")
    names = [name for name, _ in columns]
    bare = all(re.fullmatch(r"\d*|\[.*", name) for name in names)
    return None if bare else names, [values for _, values in columns]


def _actions(actions: Any, rows: int, origin: Origin) -> tuple[tuple[str, ...], np.ndarray]:
    own, columns = _filled_columns(actions, "actions", origin)
    names = tuple(own or entry_names("action", len(columns)))
    require_rows(columns[0], rows, origin, names[0])
    table = matrix(names, columns, origin)
    bare = own is None and len(columns) == 1 and np.ndim(actions) == 1
    if all(column.dtype.kind in "biu" for column in columns) or (bare and not (table % 1).any()):
        return names, (table[:, 0] if len(columns) == 1 else table).astype(np.int64)
    return names, table


def _numbered(episode: Any, rows: int, origin: Origin) -> np.ndarray:
    if episode is None:
        return np.zeros(rows, np.int64)
    import pandas as pd

    if np.ndim(episode) != 1:
        raise origin.error("`episode` is not a column of ids. Give one id for each row.")
    ids, name = pd.Series(episode).factorize()[0], str(getattr(episode, "name", None) or "episode")
    require_rows(ids, rows, origin, name)
    if ids.min() < 0:
        raise origin.error("the id is missing. Give one in every row.", int(ids.argmin()), name)
    return ids.astype(np.int64)


def _grouped(default: dict[str, str], groups: Groups, origin: Origin) -> dict[str, tuple[str, ...]]:
    """``default`` has each feature's own group. A member of a given group is a feature, or a vector of them."""
    if not isinstance(groups, Mapping):
        raise origin.error('`groups` is not a dict. Write it as {"pole": ["angle", "spin"]}.')
    features = tuple(default)
    chosen: dict[str, str] = {}
    for group, members in groups.items():
        for member in [members] if isinstance(members, str) else members:
            if not (meant := [feature for feature in features if member in (feature, default[feature])]):
                problem = f"the group `{group}` has `{member}`, which is not a feature. {suggestion(member, features)}"
                raise origin.error(problem)
            for feature in meant:
                if chosen.setdefault(feature, group) != group:
                    raise origin.error(f"`{feature}` is in the groups `{chosen[feature]}` and `{group}`. Choose one.")
    grouped: dict[str, tuple[str, ...]] = {}
    for feature in features:
        group = chosen.get(feature, feature if default[feature] in groups else default[feature])
        if feature not in chosen and group in groups:
            raise origin.error(f"the group `{group}` has the name of a feature outside it. Rename the group.")
        grouped[group] = (*grouped.get(group, ()), feature)
    return grouped
