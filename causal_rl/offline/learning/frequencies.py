"""Discrete laws by pgmpy's maximum likelihood, many in one call, since a call costs more than its arithmetic.

pgmpy makes a dense table, and fills every setting that has no data with a uniform law. So it is shown only the logged
settings, as one parent, and each value only as its rank among those logged with that setting.
"""

from collections.abc import Sequence

import numpy as np

from causal_rl.scm.outcomes import Outcomes, distinct_rows, spread

MOST_CELLS = 2**22
NARROW = 32
"""Settings share a table if neither has more values than this, or if they have about as many."""


def frequencies(samples: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[Outcomes]:
    """For each pair of ``groups`` and ``values``, the law of the values in each group."""
    if not samples:
        return []
    widths, levels, counts = zip(*(_tally(*sample) for sample in samples), strict=True)
    shares = _estimated(np.concatenate(widths), np.concatenate(counts))
    laws = np.split(shares, np.cumsum(list(map(len, counts)))[:-1])
    return list(map(Outcomes, map(_starts, widths), levels, laws))


def _tally(groups: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How many values each group has, then those values group by group, and how often each came."""
    chosen, cells = distinct_rows([groups, values], len(values))
    return np.bincount(groups[chosen]), values[chosen], np.bincount(cells)


def _starts(widths: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(widths))


def _estimated(widths: np.ndarray, counts: np.ndarray) -> np.ndarray:
    import pandas as pd
    from pgmpy.models import DiscreteBayesianNetwork
    from pgmpy.parameter_estimator import DiscreteMLE

    network, starts, shares = DiscreteBayesianNetwork([("setting", "rank")]), _starts(widths), np.empty(len(counts))
    rooms = np.maximum(2 ** np.ceil(np.log2(widths)), NARROW)
    for room in np.unique(rooms):
        alike = np.flatnonzero(rooms == room)
        size = max(1, MOST_CELLS // widths[alike].max())
        for block in np.split(alike, range(size, len(alike), size)):
            settings, cells = spread(starts, block)
            ranks = cells - starts[block][settings]
            frame = pd.DataFrame({"setting": settings, "rank": ranks})
            table = DiscreteMLE().fit(network, frame, sample_weight=counts[cells]).parameters_[1].get_values()
            shares[cells] = np.asarray(table)[ranks, settings]
    return shares
