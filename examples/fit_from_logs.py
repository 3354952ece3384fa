"""From a shop's records alone to its graph, a model of it, and a better policy."""

import causal_rl as crl
from causal_rl.envs.inventory import restock

shop = crl.envs.shop()
logs = crl.rollout(shop, crl.Categorical([1 / 6] * 6), episodes=5000, horizon=20).to_frame()

graph = crl.discover_graph(logs, actions="order")
for effect in ("regulars", "sold", "next_stock"):
    print(f"{effect} ← {', '.join(graph.predecessors(effect))}")

# A step that the records cannot vouch for ends the episode at a loss, so the plan keeps to what they cover.
model = crl.fit(logs, graph, discount=0.95, unseen=-100)
for name, policy in {"Restocking": restock, "The fitted model's best policy": crl.solve(model)}.items():
    print(f"{name} is worth {crl.value(model, policy):.1f} in the model, and {crl.value(shop, policy):.1f} in truth.")
