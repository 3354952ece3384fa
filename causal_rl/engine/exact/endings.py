"""The exact law of a variable at an episode's last step, whichever step that is."""

import itertools
import math

import numpy as np

from causal_rl.engine.exact.codes import Codes
from causal_rl.engine.exact.evaluation import filtered
from causal_rl.engine.exact.reachable import Chain, chain_from
from causal_rl.engine.exact.transitions import Budget, levels_of, tabulate
from causal_rl.engine.matrices import reached
from causal_rl.engine.solvers import expected_visits
from causal_rl.errors import NeverEnds
from causal_rl.scm.evidence import Evidence
from causal_rl.scm.timeline import Stage, timeline
from causal_rl.scm.variables import Variable
from causal_rl.scm.world import World


def exact_last_law(
    world: World, evidence: Evidence, variable: Variable, horizon: int | None, budget: Budget
) -> tuple[np.ndarray, np.ndarray]:
    """Values and their probabilities, with repeats. ``variable`` reads those of a step, and no evidence is later."""
    last = evidence.last or (0, False)
    stages = timeline(world, [*evidence, *([(horizon - 1, True)] if horizon else [])], horizon)
    for stage, flow, _ in filtered(stages, evidence, last, 1.0, budget):
        again, codes, mass = [stage], flow.codes, flow.mass
    if not last[1]:  # Otherwise the last evidence is gone through again, since an episode may end there.
        again, codes, mass = [], flow.codes, flow.mass
    values, chances = [], []
    for stage in itertools.chain(again, stages):
        if not len(codes):
            break
        conditions, closing = evidence.at(stage.moment), stage.moment == ((horizon or 0) - 1, True)
        chain = chain_from(stage.program, codes, stage.length, budget, conditions, tracked=True)
        chain = chain.reachable_from(codes) if stage.endless else chain
        visits, mass = _visits(chain, np.bincount(chain.places(codes), mass, len(chain.codes)), stage)
        if (ending := (visits > 0) & (closing | (chain.transitions.exits > 0))).any():
            program = stage.program.extended((variable,))
            levels, _ = levels_of(program, chain.codes[ending], variable.name, budget)
            split = tabulate(program, chain.codes[ending], budget, conditions, by={variable.name: levels})
            ends = split.exits + closing * split.onward.sum(axis=1)
            values.append(levels)
            chances.append(visits[ending] @ ends.reshape(-1, len(levels)))
        codes, mass = chain.codes[mass > 0], mass[mass > 0]
    weights = np.concatenate(chances)
    return np.concatenate(values)[weights > 0], weights[weights > 0] / math.fsum(weights)


def _visits(chain: Chain, mass: np.ndarray, stage: Stage) -> tuple[np.ndarray, np.ndarray]:
    """How many of the stage's steps are taken from each state, and the law of the state after it."""
    visits, moves = np.zeros(len(mass)), chain.transitions
    if stage.endless:
        sources = moves.onward.tocsc()
        if not (ends := reached(sources.indptr, sources.indices, np.flatnonzero(moves.exits))).all():
            state = Codes(stage.program.state).describe(chain.codes[ends.argmin()])
            raise NeverEnds(f"From {state}, an episode never ends, so it has no last step. Give a horizon.")
        return expected_visits(moves.onward, mass), visits
    for _ in range(stage.length):
        visits, mass = visits + mass, chain.crossing.onward @ mass
    return visits, mass
