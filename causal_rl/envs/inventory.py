"""A shop that orders stock, where the season drives both the demand and what is on the shelf."""

from gymnasium.spaces import Discrete

from causal_rl.scm.counts import Binomial
from causal_rl.scm.distributions import Bernoulli
from causal_rl.scm.model import CausalMDP


def shop() -> CausalMDP:
    """Stock costs 2 a unit and 0.1 a day to keep, and sells at the param ``price``. Season 1 is the busy one."""
    return CausalMDP(
        state={"stock": Discrete(21), "season": Discrete(2)},
        action={"order": Discrete(6)},
        initial={
            "season": Bernoulli(0.5),
            "stock": Binomial(6, lambda season: 0.6 if season else 0.2),
        },
        step={
            "rush": Bernoulli(0.3),
            "regulars": Binomial(4, lambda season: 0.7 if season else 0.25),
            "shelf": lambda stock, order: min(stock + order, 20),
            "sold": lambda shelf, regulars, rush: min(shelf, regulars + 2 * rush),
            "next_stock": lambda shelf, sold: shelf - sold,
            "next_season": Bernoulli(lambda season: 0.9 if season else 0.1),
            "reward": lambda sold, order, next_stock, price: price * sold - 2 * order - 0.1 * next_stock,
        },
        params={"price": 4.0},
        discount=0.95,
    )


def restock(stock: int, season: int) -> int:
    """The shop's usual policy: order up to 3 units in the quiet season, and up to 6 in the busy one."""
    return min(max(3 + 3 * season - stock, 0), 5)
