"""A world's causal graph, as networkx holds it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from causal_rl.scm.overrides import natural
from causal_rl.scm.programs import Program
from causal_rl.scm.world import World

if TYPE_CHECKING:
    import networkx as nx


def step_graph(world: World) -> "nx.DiGraph":
    import networkx as nx

    graph = nx.DiGraph(discount=world.model.discount)
    if world.model.horizon:
        graph.graph["horizon"] = world.model.horizon
    graph.add_nodes_from((name, _attributes(world, name, 0)) for name in world.dynamics.state)
    for name, parents in _families(world, world.step(0)):
        graph.add_node(name, **_attributes(world, name, 0))
        graph.add_edges_from((parent, name) for parent in parents)
    return graph


def unrolled(world: World, steps: int) -> "nx.DiGraph":
    import networkx as nx

    graph = nx.DiGraph()
    for step in range(steps + 1):
        for program in [world.arrival(step), *[world.step(step)] * (step < steps)]:
            for name, parents in _families(world, program):
                graph.add_node(f"{name}_{step}", variable=name, step=step, **_attributes(world, name, step))
                for parent in parents:
                    source = f"next_{name}_{step - 1}" if parent == name else f"{parent}_{step}"
                    graph.add_edge(source, f"{name}_{step}")
    return graph


def _families(world: World, program: Program) -> Iterator[tuple[str, list[str]]]:
    """Each variable with its parents. A state variable that is carried over from the step before lists itself."""
    model = world.model

    def parents(name: str) -> list[str]:
        if name in program.inputs:
            source = program.inputs[name]
            return list(model.observe) if source in model.action_domains else [source]
        found = [parent for parent in program.by_name[name].parents if parent not in model.params]
        return [item for parent in found for item in (parents(parent) if parent == natural(name) else [parent])]

    names = [*model.action_domains, *world.dynamics.step] if program.scored else list(world.dynamics.state)
    if not program.inputs:
        names = list(world.dynamics.initial)
    for name in names:
        if name != "terminated" or program.can_end:
            yield name, parents(name)


def _attributes(world: World, name: str, step: int) -> dict[str, Any]:
    model, state = world.model, world.dynamics.state
    kinds = {
        "state": name in state,
        "action": name in model.action_domains,
        "next": name.startswith("next_") and name[5:] in state,
        "outcome": name in ("reward", "terminated"),
    }
    kind = next((kind for kind, fits in kinds.items() if fits), "helper")
    return {
        "kind": kind,
        "observed": kind in ("action", "outcome") or (name[5:] if kind == "next" else name) in model.observe,
        "intervened": any(item.name == name and step in item.do.steps for item in world.overrides),
    }
