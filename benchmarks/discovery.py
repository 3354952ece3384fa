"""Wall time to a right mask, training included, beside de Haan et al.'s method in a plain Gymnasium loop."""

import pandas as pd

from benchmarks.timing import report
from causal_rl.studies.mask_scaling import RELIABLE
from causal_rl.studies.scores import discovery_curve
from causal_rl.studies.tasks import make_task

CASES = (
    ("mountain-car", 3, "de_haan"),
    ("mountain-car", 30, "de_haan_standardised"),
    ("mountain-car-leak", 30, "de_haan_standardised"),
)
"""The baseline has raw or standardised features, whichever does better in the `mask-scaling` study."""
SEEDS = range(1000, 1010)
OURS, THEIR_EPISODES = ("posterior", 10), 100


def until_reliable(curves):
    """The episodes and mean seconds after which 80% of runs are first right, or those of the whole runs."""
    means = pd.concat(map(pd.DataFrame, curves)).groupby("episodes")[["right", "seconds"]].mean()
    reached = means[means["right"] >= RELIABLE]
    if reached.empty:
        return f"over {means.index[-1]}", means["seconds"].iloc[-1]
    return reached.index[0], reached["seconds"].iloc[0]


if __name__ == "__main__":
    discovery_curve(make_task("mountain-car", 3, 0), *OURS, evaluations=1, seed=0)
    for name, features, baseline in CASES:
        runs = [
            [
                discovery_curve(make_task(name, features, seed), *side, evaluations=1, seed=seed)
                for side in (OURS, (baseline, THEIR_EPISODES))
            ]
            for seed in SEEDS
        ]
        (few, ours), (many, theirs) = map(until_reliable, zip(*runs, strict=True))
        work = f"A right mask in 80% of runs: `{name}`, {features} features"
        report(work, "de Haan et al.", ours, theirs, 5, f"{few} episodes against {many}")
