"""Independent episodes that agree with the evidence, however rare it is: filter forward, smooth back, then draw."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from causal_rl.engine import noise
from causal_rl.engine.columns import Columns, take
from causal_rl.engine.exact.codes import Codes
from causal_rl.engine.exact.enumeration import Enumerator
from causal_rl.engine.exact.evaluation import filtered, look_up, lookahead
from causal_rl.engine.exact.transitions import Budget
from causal_rl.scm.evidence import Evidence
from causal_rl.scm.outcomes import Outcomes
from causal_rl.scm.timeline import Stage


def draw_given(
    stages: Iterator[Stage],
    evidence: Evidence,
    recorded: Callable[[Stage], tuple[str, ...]],
    keys: np.ndarray,
    budget: Budget,
) -> Iterator[tuple[Stage, int, Columns]]:
    """Each step through the last evidence, with the program's results and the recorded variables of every episode."""
    (start, _, _), *passed = filtered(stages, evidence, evidence.last or (0, False), 1.0, budget)
    ahead = [*reversed(list(lookahead([(stage, chain) for stage, _, chain in passed if chain]))), None]
    steps = [
        (stage, step)
        for stage in [start, *(item[0] for item in passed)]
        for step in range(stage.step, stage.step + stage.length)
    ]
    states, codes = Codes(start.program.state), np.zeros(len(keys), np.int64)
    for (stage, step), prospects in zip(steps, ahead, strict=True):
        program, conditions, wanted = (
            stage.program,
            evidence.at(stage.moment),
            (*stage.program.results, *recorded(stage)),
        )
        enumerator = program.recall(
            (wanted, conditions), partial(Enumerator, program, wanted, conditions, scored=False)
        )
        distinct, rows = np.unique(codes, return_inverse=True)
        cases = enumerator(states.decode(distinct), len(distinct))
        codes = states.encode({name: cases.columns[held] for name, held in program.outputs.items()})
        weights = cases.probability
        if prospects:
            weights = (
                weights
                * look_up(prospects[0], prospects[1], codes)
                * (cases.columns["terminated"] == 0 if program.scored else 1)
            )
        places = np.flatnonzero(weights)
        origin, weights = cases.origin[places], weights[places]
        starts = origin.searchsorted(np.arange(len(distinct) + 1))
        table = Outcomes(starts, places, weights / np.bincount(origin, weights)[origin])
        chosen = table.quantiles(rows, noise.draw(keys, f"(case {program.scored})", step))
        codes = codes[chosen]
        yield stage, step, take(cases.columns, chosen)
