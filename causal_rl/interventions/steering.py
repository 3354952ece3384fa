"""What options, their mixtures and causal error share: a world whose steps are all alike, and laws of its start."""

from dataclasses import replace

import numpy as np

from causal_rl.engine.exact.decisions import start_given
from causal_rl.engine.exact.transitions import MOST_CASES, Budget
from causal_rl.engine.steering.courses import Course
from causal_rl.engine.threads import thread_count
from causal_rl.errors import QueryError
from causal_rl.interventions.questions import Question
from causal_rl.interventions.solutions import over_states, require_full_view
from causal_rl.scm.domains import REALS
from causal_rl.scm.dynamics import Dynamics
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.programs import Program
from causal_rl.scm.timed import FOREVER, Do, DoLike, GivenLike
from causal_rl.scm.variables import Variable, declare
from causal_rl.scm.world import FREE, World


def steering_question(model: CausalMDP, do: DoLike, given: GivenLike, full_state: bool, caller: str) -> Question:
    question = replace(Question.of(model, FREE, do, given, None, 1.0), horizon=None)
    require_full_view(model, full_state, caller)
    question.require_start_evidence(caller)
    for override in question.world.overrides:
        steps, at_start = override.do.steps, override.name in model.dynamics.initial
        if (steps[-1] > 0 and override.name in model.state) if at_start else len(steps) < FOREVER:
            raise QueryError(
                f"`{caller}` needs every step to be alike, and {override.do!r} makes them differ. "
                "It takes a `do` on the start, or one on a step's variable at ALWAYS."
            )
    return question


def course_and_start(question: Question, reachable: bool, threads: int | None) -> tuple[Course, np.ndarray]:
    budget = Budget(MOST_CASES, thread_count(threads))
    with over_states(reachable):
        codes, mass = start_given(question.world, question.evidence, budget)
        course = Course.of(_without_noisy_reward(question.world), codes if reachable else None, budget)
    return course, course.law(codes, mass)


def start_under(model: CausalMDP, do: DoLike, caller: str) -> tuple[np.ndarray, np.ndarray]:
    """The start states under ``do``, and their law. It replaces any `do` of the model's own on the same variables."""
    items = Do.listed(do)
    for item in items:
        if item.steps[-1] > 0 or set(item.values).intersection(model.variables) - set(model.dynamics.initial):
            raise QueryError(
                f"`{caller}` takes an intervention on the start, and {item!r} is not. Set start variables at step 0."
            )
    names = {name for item in items for name in item.values}
    kept = tuple(override for override in model.overrides if override.name not in names)
    model = model if kept == model.overrides else model._replaced(overrides=kept)
    question = Question.of(model, FREE, items, None, None, None)
    return start_given(question.world, question.evidence, Budget(MOST_CASES))


def moves_continuously(program: Program) -> bool:
    return any(item.law.continuous for item in _movers(program)) or not all(
        domain.integer for domain in program.domains.values()
    )


def _movers(program: Program) -> tuple[Variable, ...]:
    return program.needed(["terminated", *program.outputs.values()])


def _without_noisy_reward(world: World) -> World:
    """Steering has no use for the reward, so continuous noise that only feeds it need not stop an exact answer."""
    program = world.step(0)
    *causes, reward = program.needed(["reward"])
    if reward in _movers(program) or not any(item.law.continuous for item in causes):
        return world
    return world.forcing("no reward", lambda: ((declare("reward", 0.0, REALS, ()),), Dynamics()))
