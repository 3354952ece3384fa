"""The tables and figures of the mask suite."""

import numpy as np
import pandas as pd

from causal_rl.plots import Figure
from causal_rl.studies import charts
from causal_rl.studies.intervals import interval

REFERENCES = ("expert", "plain clone", "clone of the causes")
OURS = ("ours", "ours, with the expert")
BINS = (0, 0.02, 0.1, 0.3, 0.7, 0.9, 0.98, 1)

CONFUSED = 0.02
"""A plain clone is confused if it is behind the causes' clone beyond paired noise, and by this share of a return."""


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    full = results[results["full"].astype(bool)]
    found = {"returns": _by_family(full, "return")}
    if "inclusion" in full and len(judged := full.dropna(subset="inclusion")):
        found |= {"masks": _masks(judged), "calibration": _calibration(judged)}
        if "exact" in judged:  # A run that never gets the mask right takes for ever.
            decided = judged.dropna(subset="exact").astype({"right_from": float}).fillna({"right_from": np.inf})
            found |= {"exact": _by_family(decided, "exact"), "episodes": _by_family(decided, "right_from", "median")}
    if set(REFERENCES) < set(full["policy"]):
        found["gains"] = _gains(full)
    if not results["full"].all():
        asked = results[results["family"].isin(results.loc[~results["full"].astype(bool), "family"])]
        asked = asked[asked["policy"].isin(REFERENCES) | asked["queries"].notna()]
        names = asked["policy"] + asked["queries"].map(lambda count: "" if pd.isna(count) else f", {count:.0f}")
        found["queries"] = _by_family(asked.assign(policy=names), "return")
    return {name: table for name, table in found.items() if len(table)}


def figures(results: pd.DataFrame) -> dict[str, Figure]:
    """The gains are in units of the largest change from the plain clone, the expert's included, in each family."""
    full = results[results["full"].astype(bool)]
    if not set(REFERENCES) < set(full["policy"]):
        return {}
    gains = _gains(full, ("expert", "clone of the causes", *OURS))
    unit = gains[["low", "high"]].abs().max(axis=1).groupby(gains["family"]).transform("max").replace(0, 1)
    scaled = gains.assign(measure="gain", mean=gains["gain"] / unit, low=gains["low"] / unit, high=gains["high"] / unit)
    label = {"gain": "gain on the plain clone, scaled in each family"}
    return {"gains": charts.dots(scaled[scaled["policy"] != OURS[1]], "family", label, colour="policy")}


def _by_family(results: pd.DataFrame, measure: str, how: str = "mean") -> pd.DataFrame:
    table = results.pivot_table(measure, "family", "policy", aggfunc=how, sort=False)
    order = sorted(table, key=lambda name: [*REFERENCES, name].index(name))
    return table[order].rename_axis(columns=None).reset_index()


def _gains(results: pd.DataFrame, policies: tuple[str, ...] = ()) -> pd.DataFrame:
    """Each policy's gain on the plain clone, with a 95% interval over the paired episodes of the seeds that both have.

    The interval is for these trained policies, and leaves out how much another training would differ.
    Where the plain clone is confused, ``closed`` is that gain as a share of the one that the true causes give.
    """
    rows = []
    for family, part in results.groupby("family", sort=False):
        episodes = part.set_index(["policy", "seed"])["returns"]

        def gain(policy: str, episodes: pd.Series = episodes) -> tuple[float, float, float]:
            seeds = episodes[policy].index.intersection(episodes["plain clone"].index)
            pairs = [np.subtract(episodes[policy, seed], episodes["plain clone", seed]) for seed in seeds]
            return interval(np.concatenate(pairs)) if pairs else (np.nan,) * 3

        possible, least, _ = gain("clone of the causes")
        size = part.loc[part["policy"].isin(REFERENCES), "return"].abs().max()
        confused = least > 0 and possible > CONFUSED * size
        for policy in policies or [name for name in part["policy"].unique() if name not in REFERENCES]:
            if policy in episodes:
                mean, low, high = gain(policy)
                rows.append((family, policy, mean, low, high, mean / possible if confused else np.nan))
    return pd.DataFrame(rows, columns=["family", "policy", "gain", "low", "high", "closed"])


def _masks(judged: pd.DataFrame) -> pd.DataFrame:
    """The share of exact masks, of probabilities that are sure, and of those that are wrong."""
    groups = judged.reindex(columns=["policy", "exact", "features", "sure", "sure_and_wrong"]).groupby(
        "policy", sort=False
    )
    totals = groups.sum()
    shares = {
        "runs": groups["exact"].count(),
        "exact": groups["exact"].mean(),
        "sure": totals["sure"] / totals["features"],
        "sure_and_wrong": totals["sure_and_wrong"] / totals["sure"].replace(0, np.nan),
    }
    return pd.DataFrame(shares).reset_index()


def _calibration(judged: pd.DataFrame) -> pd.DataFrame:
    """The share of causes among the features that our method gave each range of probability."""
    features = judged[judged["policy"].isin(OURS)].explode(["inclusion", "cause"])
    features = features.astype({"inclusion": float, "cause": float})
    ranges = pd.cut(features["inclusion"].to_numpy(), BINS, include_lowest=True)
    table = features.groupby(["policy", ranges], observed=True).agg(
        features=("cause", "size"), probability=("inclusion", "mean"), causes=("cause", "mean")
    )
    return table.droplevel(1).reset_index()
