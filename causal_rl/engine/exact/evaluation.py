"""A policy's exact value, and a variable's exact law, by carrying the law of the state forward."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from causal_rl.engine.exact.codes import Codes
from causal_rl.engine.exact.reachable import Chain, chain_from
from causal_rl.engine.exact.transitions import Budget, Transitions, levels_of, tabulate
from causal_rl.engine.solvers import Optimum, Tables, optimise, step_error
from causal_rl.errors import ImpossibleEvidence
from causal_rl.scm.evidence import Condition, Evidence, Moment
from causal_rl.scm.programs import Program
from causal_rl.scm.timeline import Stage, timeline
from causal_rl.scm.variables import Variable
from causal_rl.scm.world import World

EPSILON = float(np.finfo(float).eps)
NOWHERE = np.zeros(1, np.int64)
"""The one row that the start is drawn from."""


@dataclass
class _Flow:
    """The chance of being in each state, given the evidence so far, and that chance weighted by the return so far.

    ``drift`` bounds the total error in the chances, and ``scale`` the size of any return so far. ``log_chance`` is
    that of coming this far and meeting the evidence on the way.
    """

    codes: np.ndarray
    mass: np.ndarray
    gain: np.ndarray
    total: float = 0.0
    drift: float = 0.0
    scale: float = 0.0
    log_chance: float = 0.0

    def spread_over(self, chain: Chain) -> None:
        places, mass, gain = chain.places(self.codes), np.zeros(len(chain.codes)), np.zeros(len(chain.codes))
        mass[places], gain[places] = self.mass, self.gain
        self.codes, self.mass, self.gain = chain.codes, mass, gain

    def narrow(self) -> None:
        held = self.mass > 0
        self.codes, self.mass, self.gain = self.codes[held], self.mass[held], self.gain[held]

    def account(self, transitions: Transitions, weight: float) -> None:
        self.drift += 2 * transitions.cut + 16 * EPSILON
        self.scale += weight * transitions.largest_reward


def start_law(
    program: Program, budget: Budget, conditions: tuple[Condition, ...] = ()
) -> tuple[np.ndarray, np.ndarray, float]:
    """The start states that meet ``conditions``, their probabilities, and the probability cut from unbounded counts."""

    def make() -> tuple[np.ndarray, np.ndarray, float]:
        start = tabulate(program, NOWHERE, budget, conditions)
        codes, groups = np.unique(start.onward.indices.astype(np.int64), return_inverse=True)
        return codes, np.bincount(groups, start.onward.data), start.cut

    return program.recall(("start", conditions), make)


def filtered(
    stages: Iterator[Stage], evidence: Evidence, last: Moment, discount: float, budget: Budget
) -> Iterator[tuple[Stage, _Flow, Chain | None]]:
    """Yield each stage through ``last`` with the flow that enters it, and then carry that flow across."""
    start = next(stages)
    flow = _Flow(NOWHERE, np.ones(1), np.zeros(1))
    yield start, flow, None
    flow.codes, mass, cut = start_law(start.program, budget, evidence.at(start.moment))
    flow.mass, flow.gain = mass, np.zeros(len(mass))
    _normalise(flow, mass.sum(), cut, evidence, start.moment)
    for stage in stages if last > start.moment else ():
        chain = chain_from(stage.program, flow.codes, stage.length, budget, evidence.at(stage.moment), tracked=True)
        yield stage, flow, chain
        moves, crossing = chain.transitions, chain.crossing_from(flow.codes) if stage.length == 1 else None
        if not crossing:
            flow.spread_over(chain)
        flow.codes, onward, gains, exits, exit_gains = crossing or chain.crossing
        for step in range(stage.step, stage.step + stage.length):
            weight, ended = discount**step, 0.0
            if stage.moment == last:  # An episode that ends at the last evidence has reached it, and counts.
                ended, flow.total = flow.mass @ exits, flow.gain @ exits + weight * flow.mass @ exit_gains
            flow.mass, flow.gain = onward @ flow.mass, onward @ flow.gain + weight * (gains @ flow.mass)
            flow.account(moves, weight)
            _normalise(flow, flow.mass.sum() + ended, moves.cut, evidence, (step, stage.program.scored))
        flow.narrow()
        if stage.moment == last:
            return


def _normalise(flow: _Flow, chance: float, cut: float, evidence: Evidence, moment: Moment) -> None:
    if not chance > 0:
        raise evidence.impossible(moment, cut > 0)
    if cut > 1e-6 * chance:
        raise ImpossibleEvidence(
            f"The evidence at step {moment[0]} has probability {chance:.1e}, too close to the tail that is cut from an "
            "unbounded count for an exact answer. Put the evidence on the count itself, or use `do`."
        )
    flow.mass, flow.gain, flow.total = flow.mass / chance, flow.gain / chance, flow.total / chance
    flow.drift += 2 * cut / chance
    flow.log_chance += math.log(chance)


def exact_value(
    world: World, evidence: Evidence, horizon: int | None, discount: float, budget: Budget
) -> tuple[float, float]:
    """The expected return, and a bound on its error."""
    stages = timeline(world, evidence, horizon)
    *_, (_, flow, _) = filtered(stages, evidence, evidence.last or (0, False), discount, budget)
    total, bound = flow.total + flow.gain.sum(), 0.0
    for stage in stages:
        weight = discount**stage.step
        if not len(flow.codes) or weight < 1e-200:
            break
        chain = chain_from(stage.program, flow.codes, stage.length if discount else 1, budget)
        closing = stage.program.scored and stage.step + stage.length == horizon and not len(chain.fringe)
        if discount and (stage.endless or closing):
            values, error = _values(chain, flow.codes, discount, stage)
            total, bound = total + weight * flow.mass @ values, weight * error
            flow.scale += weight * np.abs(values).max()
            break
        flow.spread_over(chain)
        moves, onward = chain.transitions, chain.crossing.onward
        for step in range(stage.step, stage.step + stage.length):
            weight = discount**step
            total, flow.mass = total + weight * (flow.mass @ moves.rewards), onward @ flow.mass
            flow.account(moves, weight)
            if weight * discount < 1e-200:
                break
        flow.narrow()
    return float(total), float(bound + flow.drift * flow.scale)


def _values(chain: Chain, codes: np.ndarray, discount: float, stage: Stage) -> tuple[np.ndarray, float]:
    """The expected return of the last stage from each of ``codes``. Other starts will find it worked out."""
    if stage.endless and discount == 1:  # A state that is never reached may well have no value.
        chain = chain.reachable_from(codes)
    key = discount, None if stage.endless else stage.length
    if key not in chain.solved:
        tables, states = chain.transitions.tables(), Codes(stage.program.state)
        chain.solved.clear()
        chain.solved[key] = (
            optimise(tables, discount, None, lambda place: states.describe(chain.codes[place]))
            if stage.endless
            else _over_steps(tables, discount, stage.length)
        )
    optimum = chain.solved[key]
    return optimum.values[chain.places(codes)], optimum.error_bound


def _over_steps(tables: Tables, discount: float, steps: int) -> Optimum:
    """Σₜ γᵗ Pᵗ r. The terms never grow, so the sum stops once all that are left could not show."""
    values, term, left, scale = np.zeros(tables.states), tables.rewards, steps, 0.0
    while left and (size := np.abs(term).max()) * left > EPSILON * scale:
        values, term, left, scale = values + term, discount * (tables.transitions @ term), left - 1, scale + size
    return Optimum(values, np.zeros(0, int), (steps - left + 1) * step_error(tables, np.array([scale])))


def exact_law(
    world: World, evidence: Evidence, variable: str | Variable, moment: Moment, budget: Budget
) -> tuple[np.ndarray, np.ndarray, float]:
    """Given all the evidence: a variable's values at a moment, their probabilities, and the chance of reaching it."""
    name, extra = (variable, ()) if isinstance(variable, str) else (variable.name, (variable,))
    last, conditions = max(evidence.last or moment, moment), evidence.at(moment)
    stages = timeline(world, [*evidence, moment], last[0] + last[1])
    later: list[tuple[Stage, Chain]] = []
    for stage, flow, chain in filtered(stages, evidence, last, 1.0, budget):
        if stage.moment == moment:
            program, codes, mass = stage.program.extended(extra), flow.codes, flow.mass
        elif stage.moment > moment and chain:
            later.append((stage, chain))
    reach = 1.0
    if moment > (met := evidence.last or (0, False)) and any(world.step(step).can_end for step in world.turning_points):
        *_, (_, known, _) = filtered(timeline(world, evidence, last[0] + 1), evidence, met, 1.0, budget)
        reach = min(math.exp(flow.log_chance - known.log_chance), 1.0)
    levels = {name: levels_of(program, codes, name, budget)[0]}
    split = tabulate(program, codes, budget, conditions, by=levels)
    onward = split.onward
    ahead, chances = onward.indices, np.ones(onward.nnz)
    if later:  # Weigh each next state by the chance that it leads to the evidence still to come.
        chances = look_up(*deque(lookahead(later), maxlen=1)[0], ahead)
    rows = np.repeat(np.arange(onward.shape[0]), np.diff(onward.indptr))
    joint = np.bincount(rows, onward.data * chances, onward.shape[0]) + (0 if later else split.exits)
    probabilities = mass @ joint.reshape(len(codes), -1)
    return levels[name][probabilities > 0], probabilities[probabilities > 0] / math.fsum(probabilities), reach


def lookahead(stages: list[tuple[Stage, Chain]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each step, last first: the states that enter it and, in proportion, their chance of meeting the rest."""
    known = None
    for stage, chain in reversed(stages):
        moves = chain.transitions
        for _ in range(stage.length):
            chances = moves.onward @ look_up(*known, chain.codes) if known else moves.onward.sum(axis=1) + moves.exits
            known = chain.codes, chances / chances.max()
            yield known


def look_up(codes: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    places = np.minimum(codes.searchsorted(wanted), len(codes) - 1)
    return np.where(codes[places] == wanted, values[places], 0.0)
