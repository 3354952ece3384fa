"""The traffic study's curves and its animation, both made from the rows of its results."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from causal_rl.envs.traffic import TrafficEnv
from causal_rl.plots import ACCENT, INK, Figure
from causal_rl.studies.intervals import over_seeds

FRAME_MILLISECONDS, LAST_FRAME_MILLISECONDS = 400, 2000
MOST_SEEDS = 1000
OUTCOMES = {-1: ": runs the light", 0: "", 1: ": arrives"}


def curves(online: pd.DataFrame, cures: pd.DataFrame) -> Figure:
    """Encounters at the marks, and the share of runs that are not yet cured."""
    figure = Figure(figsize=(8.6, 3.3), layout="constrained", dpi=110)
    met, uncured = figure.subplots(1, 2)
    counts = over_seeds(online, ["method", "steps"], ["encounters"])
    for place, (method, line) in enumerate(counts.groupby("method", sort=False)):
        colour = (ACCENT, INK, "#a0aec0", "#4a5568")[place]
        met.plot(line["steps"], line["mean"], "o-", color=colour, label=method)
        met.fill_between(line["steps"], line["low"], line["high"], color=colour, alpha=0.12, lw=0)
        times = cures.loc[cures["method"] == method, "steps_to_cure"].to_numpy()
        steps = np.unique([0, *times])
        uncured.step(steps, (times > steps[:, None]).mean(1), where="post", color=colour)
    met.set(xlabel="steps", ylabel="red-light encounters", ylim=(0, None))
    met.legend(frameon=False)
    uncured.set_xscale("symlog", linthresh=10)
    uncured.set(xlabel="steps", ylabel="share of runs not yet cured", xlim=(0, None), ylim=(-0.03, 1.03))
    return figure


class Film(Figure):
    """Episodes one above another. Saving it writes the last frame, and a GIF of them all beside that."""

    def __init__(self, episodes: Mapping[str, list[tuple[np.ndarray, float]]]) -> None:
        super().__init__(figsize=(4.4, 1.3 * len(episodes)), layout="constrained", dpi=100)
        self.episodes = episodes
        self.subplots(len(episodes))

    def savefig(self, fname: Any, **settings: Any) -> None:
        canvas, frames = FigureCanvasAgg(self), []
        for step in range(max(map(len, self.episodes.values()))):
            for axes, (title, episode) in zip(self.axes, self.episodes.items(), strict=True):
                picture, reward = episode[min(step, len(episode) - 1)]
                axes.clear()
                axes.imshow(picture)
                axes.set_title(title + OUTCOMES[int(reward)], loc="left", size=10)
                axes.axis("off")
            canvas.draw()
            frames.append(Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB"))
        if isinstance(fname, str | Path):
            times = [FRAME_MILLISECONDS] * (len(frames) - 1) + [LAST_FRAME_MILLISECONDS]
            frames[0].save(
                Path(fname).with_suffix(".gif"), save_all=True, append_images=frames[1:], duration=times, loop=0
            )
        super().savefig(fname, **settings)


def driving(online: pd.DataFrame) -> Film:
    """The first run's policy before and after, under the same lights: the first that the earlier one runs, if any."""
    run = online[(online[["method", "seed"]] == online[["method", "seed"]].iloc[0]).all(axis=1)]
    before, after, road = run.iloc[0], run.iloc[-1], TrafficEnv("validation")
    seed = next((seed for seed in range(MOST_SEEDS) if _drive(road, before["policy"], seed)[-1][1] < 0), 0)
    road.render_mode = "rgb_array"
    titles = {"Offline": before, f"After {after['steps']:,} steps of {after['method']}": after}
    return Film({title: _drive(road, row["policy"], seed) for title, row in titles.items()})


def _drive(road: TrafficEnv, letters: str, seed: int) -> list[tuple[Any, float]]:
    """Each step's picture and reward. ``letters`` has a w, to wait, or an f for each place and light."""
    road.reset(seed=seed)
    steps, over = [(road.render(), 0.0)], False
    while not over:
        _, reward, terminated, truncated, _ = road.step(
            "wf".index(letters[2 * road.state["position"] + road.state["red"]])
        )
        steps.append((road.render(), reward))
        over = terminated or truncated
    return steps
