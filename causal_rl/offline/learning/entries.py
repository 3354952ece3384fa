"""Joins fitted laws into the ``initial`` or the ``step`` of a model."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from causal_rl.errors import NotIdentifiable, NotLogged, listing
from causal_rl.offline.learning.families import Family
from causal_rl.offline.learning.laws import Fitted, Sample, fit_laws
from causal_rl.offline.learning.records import Records
from causal_rl.offline.learning.regression import Learner
from causal_rl.offline.roles import OUTCOMES
from causal_rl.scm.distributions import Distribution
from causal_rl.scm.mechanisms import Mechanism

UNSEEN = "(unseen)"


def fit_entries(
    families: Sequence[Family],
    records: Records,
    real: Collection[str],
    learner: Learner,
    kept: Mapping[str, Distribution],
    halting: bool = False,
) -> dict[str, Any]:
    """An entry for each family, fitted unless it is ``kept``. With ``halting``, unseen inputs end the episode.

    A variable that stands in for hidden causes is a copy of a helper, ``(x)``, which is what its district reads. A
    `do` on it then leaves the district as it was, as it leaves the hidden causes.
    """
    copied = {*OUTCOMES * halting, *(name for family in families for name in family.linked)}
    samples = {family.name: _sample(family, records, real, halting) for family in families if family.name not in kept}
    laws = dict(zip(samples, fit_laws(list(samples.values()), learner), strict=True))
    entries: dict[str, Any] = {}
    for family in families:
        if (name := family.name) not in kept:
            fitted = laws[name]
        else:
            fitted = _guarded(kept[name], family, records, entries) if halting else Fitted(kept[name], {}, 0)
        if family.entangled:
            entries[_check(name)] = _left_alone(family)
        entries |= fitted.helpers | {_own(name) if name in copied else name: fitted.entry}
        if name in copied:
            entries[name] = Mechanism(lambda value: value, [_own(name)])
        if halting:
            entries[_flag(name)] = fitted.unseen
    return _halting(entries, [family.name for family in families], records.cut_short) if halting else entries


def _sample(family: Family, records: Records, real: Collection[str], halting: bool) -> Sample:
    name, usable = family.name, records.rows([family.name, *family.linked], family.parents)
    if not usable.any():
        raise NotIdentifiable(f"No logged step shows what `{name}` does when left alone. Log some that do.")
    rows = slice(None) if usable.all() else np.flatnonzero(usable)
    sources = {_own(item) if item in (*family.linked, *OUTCOMES * halting) else item: item for item in family.given}
    ended = [_own("terminated") if halting else "terminated"] * (name in records.cut_short)
    return Sample(
        name,
        records.columns[name][rows],
        {held: records.columns[item][rows] for held, item in sources.items()},
        frozenset(held for held, item in {**sources, name: name}.items() if item in real),
        (*ended, *[_check(name)] * bool(family.entangled)),
        lenient=halting or not family.parents,
    )


def _guarded(law: Distribution, family: Family, records: Records, entries: Collection[str]) -> Fitted:
    """After an unseen step its parents are placeholders, which a known law may refuse. It then reads a logged row."""
    name, row = family.name, records.rows([], family.parents).argmax()
    if not (flags := [_flag(parent) for parent in family.parents if _flag(parent) in entries]):
        return Fitted(law, {}, 0)

    def stand_in(parent: str) -> Mechanism:
        logged, source = records.columns[parent][row].item(), _own(parent) if parent in OUTCOMES else parent
        return Mechanism(lambda lost, value: logged if lost else value, [_flag(name), source])

    copies = {parent: f"({name}: its {parent})" for parent in family.parents}
    helpers = {copy: stand_in(parent) for parent, copy in copies.items()}
    lost = Mechanism(lambda *flags: sum(flags) > 0, flags)
    return Fitted(law.mapped(lambda mechanism: mechanism.renamed(copies)), helpers, lost)


def _flag(name: str) -> str:
    return f"({name}: unseen)"


def _own(name: str) -> str:
    return f"({name})"


def _check(name: str) -> str:
    return f"({name}: check)"


def _left_alone(family: Family) -> Mechanism:
    """Refuses a `do` on a variable that is both a cause of this one and confounded with it. Otherwise it is 0."""
    count = len(family.entangled)
    problem = f"The logs cannot tell how `{family.name}` responds to a `do` on {listing(family.entangled)}"
    remedy = f"They share hidden causes, among {listing(family.hidden)}. Log those, or use `bounds`."

    def check(*values: float) -> int:
        if sum(values[place] != values[count + place] for place in range(count)):
            raise NotLogged(problem, remedy)
        return 0

    return Mechanism(check, [*family.entangled, *map(_own, family.entangled)])


def _halting(entries: dict[str, Any], names: Sequence[str], cut_short: Collection[str]) -> dict[str, Any]:
    """A step at which any law has no data is the last, and earns the param ``unseen``."""
    entries.setdefault(_own("terminated"), 0)
    flags, moot = list(map(_flag, names)), tuple(name in cut_short for name in names)

    def unseen(ended: int, *missed: int) -> bool:
        return sum(flag * (1 - ended * moot[place]) for place, flag in enumerate(missed)) > 0

    return entries | {
        UNSEEN: Mechanism(unseen, [_own("terminated"), *flags]),
        "terminated": Mechanism(lambda lost, ended: max(lost, ended), [UNSEEN, _own("terminated")]),
        "reward": Mechanism(lambda lost, reward, fixed: fixed if lost else reward, [UNSEEN, _own("reward"), "unseen"]),
    }
