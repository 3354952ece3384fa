"""The hard MDP of Lyle et al.'s Observation 1 (Figure 7): a loop that pays, and a maze that no good policy enters."""

from gymnasium.spaces import Discrete

from causal_rl.errors import ModelError
from causal_rl.scm.domains import as_count
from causal_rl.scm.model import CausalMDP

HOME, GOOD, BAD, END, ROOT = range(5)
MOST_DEPTH = 40


def hard_mdp(depth: int = 7, *, leaf: int = 0, prize: float = 1.0, discount: float = 0.9) -> CausalMDP:
    """From state 0, action 0 goes round a loop that pays ``prize`` at each step. Action 1 costs as much, and leads on.

    Beyond it is a binary tree of ``depth`` levels, whose 2^depth − 1 nodes are numbered from 4, level by level. Leaving
    leaf number ``leaf`` pays ``prize``, and every leaf leads home by way of state 3. No episode ends.
    """
    depth, leaf = as_count(depth, "depth", 1), as_count(leaf, "leaf")
    if depth > MOST_DEPTH or leaf >= 2 ** (depth - 1):
        raise ModelError(f"`depth` can be at most {MOST_DEPTH}, and `leaf` must be below 2^(depth − 1).")
    first_leaf = ROOT + 2 ** (depth - 1) - 1

    def next_state(state: int, action: int) -> int:
        if state == HOME:
            return GOOD + action
        if state == BAD:
            return ROOT
        if state < ROOT:
            return HOME
        return END if state >= first_leaf else ROOT + 2 * (state - ROOT) + 1 + action

    def reward(state: int, next_state: int, prize: float) -> float:
        pays = (next_state == GOOD) | (state == GOOD) | (state == first_leaf + leaf)
        return prize * pays - prize * (next_state == BAD)

    return CausalMDP(
        state={"state": Discrete(ROOT + 2**depth - 1)},
        action={"action": Discrete(2)},
        initial={"state": HOME},
        step={"next_state": next_state, "reward": reward},
        params={"prize": float(prize)},
        discount=discount,
    )
