"""The tables and the figure of a study of level replay."""

from collections.abc import Iterator
from itertools import cycle

import pandas as pd
from matplotlib.ticker import EngFormatter

from causal_rl.plots import ACCENT, INK, Figure
from causal_rl.studies.intervals import interval, over_seeds
from causal_rl.studies.study import Row

PHASE = 1 / 3
"""Early is this first share of the training, and late this last share."""
BASELINES = ("uniform", "plr")
COLOURS = {"uniform": "#4a5568", "plr": ACCENT, "target_then_execute": INK, "plr_epsilon": "#dd9b20"}
DASHES = ("-", "--", "-.", ":")
CASE = ["game", "sampler"]
COLUMNS = 4


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Held-out returns in each phase, and each sampler's lead over each baseline on the same seeds."""
    means = phase_means(results)
    leads = pd.DataFrame(_leads(means))
    held_out = over_seeds(means, CASE, ["untrained", "early", "late"])
    return {"held_out": held_out} | ({"leads": leads} if len(leads) else {})


def phase_means(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each game, sampler and seed."""
    share, returns = results["steps"] / results["steps"].max(), results["held_out"]
    phases = {
        "untrained": returns.where(share == 0),
        "early": returns.where((share > 0) & (share <= PHASE + 1e-9)),
        "late": returns.where(share > 1 - PHASE + 1e-9),
    }
    return results.assign(**phases).groupby([*CASE, "seed"], sort=False)[list(phases)].mean().reset_index()


def _leads(means: pd.DataFrame) -> Iterator[Row]:
    """Paired by seed."""
    baselines = means[means["sampler"].isin(BASELINES)].rename(columns={"sampler": "over"})
    pairs = means[means["sampler"] != "uniform"].merge(baselines, on=["game", "seed"], suffixes=("", "_theirs"))
    for (game, sampler, over), part in pairs.query("sampler != over").groupby([*CASE, "over"], sort=False):
        for phase in ("early", "late"):
            leads = (part[phase] - part[f"{phase}_theirs"]).dropna()
            if len(leads):
                mean, low, high = interval(leads.to_numpy())
                case = {"game": game, "sampler": sampler, "over": over, "measure": phase}
                yield case | {"mean": mean, "low": low, "high": high, "seeds": len(leads)}


def figures(results: pd.DataFrame) -> dict[str, Figure]:
    """A panel for each game, as in Figure 8."""
    table = over_seeds(results, ["game", "method", "sampler", "steps"], ["held_out"])
    games = table["game"].nunique()
    rows, columns = -(-games // COLUMNS), min(games, COLUMNS)
    figure = Figure(figsize=(3.5 + 3.6 * columns, 0.6 + 3 * rows), layout="constrained", dpi=120)
    for place, (game, panel) in enumerate(table.groupby("game", sort=False), 1):
        axes = figure.add_subplot(rows, columns, place, title=game, xlabel="steps", ylabel="held-out return")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for method, lines in panel.groupby("method", sort=False):
            for dash, (name, line) in zip(cycle(DASHES), lines.groupby("sampler", sort=False)):
                axes.plot(line["steps"], line["mean"], dash, color=COLOURS[str(method)], label=name)
                axes.fill_between(
                    line["steps"], line["low"], line["high"], color=COLOURS[str(method)], alpha=0.12, lw=0
                )
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return {"held_out": figure}
