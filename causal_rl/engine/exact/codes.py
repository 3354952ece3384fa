"""Numbers the joint values of integer variables, in the order of a NumPy array with an axis for each."""

import math
from collections.abc import Mapping

import numpy as np

from causal_rl.engine.columns import Columns
from causal_rl.errors import NotEnumerable, listing
from causal_rl.scm.domains import Domain
from causal_rl.scm.dynamics import is_internal


class Codes:
    def __init__(self, domains: Mapping[str, Domain]) -> None:
        if continuous := [name for name, domain in domains.items() if not domain.integer]:
            raise NotEnumerable(f"{listing(continuous)} {'is' if len(continuous) == 1 else 'are'} continuous.")
        self.domains = dict(domains)
        self.shape = tuple(domain.size for domain in domains.values())
        self.size = math.prod(self.shape)
        if self.size > 2**62:
            raise NotEnumerable(f"{listing(domains)} have about 10^{len(str(self.size)) - 1} joint values.")

    def encode(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        codes = None
        for name, domain in self.domains.items():
            digit = columns[name] - domain.low if domain.low else columns[name]
            codes = digit if codes is None else codes * domain.size + digit
        assert codes is not None
        return codes

    def decode(self, codes: np.ndarray) -> Columns:
        columns = {}
        for name, domain in reversed(self.domains.items()):
            rest = codes // domain.size
            columns[name], codes = codes - rest * domain.size + domain.low, rest
        return dict(reversed(columns.items()))

    def describe(self, code: int) -> str:
        values = self.decode(np.array([code]))
        return ", ".join(f"{name}={column[0]}" for name, column in values.items() if not is_internal(name))
