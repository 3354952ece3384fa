"""The way to the nearest pair that is owed a try, on a learned model.

The search spreads from where the learner stands and stops at the first such pair, so its cost follows the distance
and not the size of the model. An edge costs the number of tries that it takes on average.
"""

from typing import NamedTuple

import numpy as np

from causal_rl.exploration.loop import Transition
from causal_rl.exploration.tabular.learned import START, LearnedModel

NONE = -1
PLACE = np.dtype(
    [(name, np.int64) for name in ("live", "owed", "search", "parent", "through", "route", "way", "onto")]
    + [("cost", float)]
)
ENTRY = np.dtype([("cost", float), ("state", np.int64)])
TALLY = np.dtype([(name, np.int64) for name in ("states", "owed", "search", "route", "target", "futile", "fresh")])


class Router(NamedTuple):
    """Every pair of a live state is ``owed`` one try when the state is first seen.

    A place whose ``route`` is the tally's lies on the present route, which goes by the action ``way`` ``onto`` another.
    The tally is ``fresh`` between episodes, and ``futile`` from a failed search until there is reason for another.
    """

    model: LearnedModel
    owed: np.ndarray
    places: np.ndarray
    heap: np.ndarray
    order: np.ndarray
    tally: np.ndarray

    @staticmethod
    def empty(states: int, actions: int, edges: int, seed: int) -> "Router":
        tally = np.zeros(1, TALLY)
        tally["route"], tally["fresh"] = NONE, True
        order = np.random.default_rng(seed).permutation(actions)
        owed, places = np.zeros((states, actions), bool), np.zeros(states, PLACE)
        return Router(LearnedModel.empty(states, actions, edges), owed, places, np.zeros(edges, ENTRY), order, tally)

    def enter(self, state: int) -> None:
        """Call it on a state before acting there."""
        tally = self.tally[0]
        if tally["fresh"]:
            self.model.add(START, 0, state, 0.0)
            self.meet(state)
            tally["fresh"], tally["futile"] = False, False

    def follow(self, step: Transition) -> None:
        tally, place, edges = self.tally[0], self.places[step.observation], self.model.used[0]
        self.model.record(step)
        if self.owed[step.observation, step.action]:
            self.owed[step.observation, step.action] = False
            place["owed"] -= 1
            tally["owed"] -= 1
        if not step.terminated:
            self.meet(step.next_observation)
        tally["states"] = max(tally["states"], step.next_observation)
        tally["fresh"] = step.terminated or step.truncated
        if tally["fresh"] or place["route"] != tally["route"] or place["onto"] != step.next_observation:
            tally["route"] = NONE
        if self.model.used[0] > edges:
            tally["futile"] = False

    def meet(self, state: int) -> None:
        if not self.places[state]["live"]:
            self.places[state]["live"] = True
            self.tally[0]["states"] = max(self.tally[0]["states"], state)
            for action in range(len(self.order)):
                self.owe(state, action)

    def owe(self, state: int, action: int) -> None:
        if not self.owed[state, action]:
            self.owed[state, action] = True
            self.places[state]["owed"] += 1
            self.tally[0]["owed"] += 1
            self.tally[0]["futile"] = False

    def owe_only(self, pairs: np.ndarray) -> None:
        """Forget what was owed, for a table of flags over the first states. This one is not compiled."""
        self.owed[: len(pairs)], self.places["owed"][: len(pairs)] = pairs, pairs.sum(axis=1)
        self.tally["owed"], self.tally["route"], self.tally["futile"] = pairs.sum(), NONE, False

    def due(self, state: int) -> int:
        """An action that is owed a try here, or NONE."""
        if self.places[state]["owed"]:
            for action in self.order:
                if self.owed[state, action]:
                    return action
        return NONE

    def way(self, state: int) -> int:
        """The first action on the route from here, or NONE if no owed pair can be reached."""
        tally = self.tally[0]
        if self.places[state]["route"] != tally["route"]:
            target = NONE if tally["futile"] or tally["owed"] == 0 else self.nearest(state)
            if target == NONE:
                tally["futile"] = True
                return NONE
            tally["route"], tally["target"] = tally["search"], target
            while target != state:
                parent = self.places[self.places[target]["parent"]]
                parent["route"], parent["way"], parent["onto"] = tally["route"], self.places[target]["through"], target
                target = self.places[target]["parent"]
        return self.places[state]["way"]

    def nearest(self, origin: int) -> int:
        """Dijkstra's search."""
        self.tally[0]["search"] += 1
        search = self.tally[0]["search"]
        self.places[origin]["search"], self.places[origin]["cost"] = search, 0.0
        self.push(0, 0.0, origin)
        size = 1
        while size:
            cost, state = self.heap[0]["cost"], self.heap[0]["state"]
            size -= 1
            self.pop(size)
            if self.places[state]["owed"]:
                return state
            if cost > self.places[state]["cost"]:
                continue
            for action in self.order:
                pair = self.model.pairs[state, action]
                link = pair["first"]
                while link != 0:
                    edge = self.model.edges[link]
                    place, link = self.places[edge["state"]], edge["next"]
                    further = cost + pair["visits"] / edge["times"] - (state == START)
                    if place["search"] != search or further < place["cost"]:
                        place["search"], place["cost"], place["parent"], place["through"] = (
                            search,
                            further,
                            state,
                            action,
                        )
                        self.push(size, further, edge["state"])
                        size += 1
        return NONE

    def push(self, size: int, cost: float, state: int) -> None:
        while size and self.heap[(size - 1) // 2]["cost"] > cost:
            self.heap[size] = self.heap[(size - 1) // 2]
            size = (size - 1) // 2
        self.heap[size]["cost"], self.heap[size]["state"] = cost, state

    def pop(self, size: int) -> None:
        """Sink the heap's top to a leaf, and put its last entry there. ``size`` is what will remain."""
        hole = 0
        while 2 * hole + 1 < size:
            child = 2 * hole + 1
            child += child + 1 < size and self.heap[child + 1]["cost"] < self.heap[child]["cost"]
            self.heap[hole] = self.heap[child]
            hole = child
        self.push(hole, self.heap[size]["cost"], self.heap[size]["state"])
