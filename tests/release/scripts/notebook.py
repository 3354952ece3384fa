"""The cells of a notebook. Each ends in something to display."""

# ruff: noqa: B018
import causal_rl as crl
from causal_rl.imitation.recording import record

shop, restock, grid = crl.envs.shop(), crl.envs.restock, crl.envs.two_goals()
car = crl.to_gymnasium(crl.envs.mountain_car())
# %%
shop
# %%
crl.Do({"order": 5}, at=range(3))
# %%
crl.value(shop, restock)
# %%
crl.effect(shop, restock, do={"stock": 0}, method="simulate", horizon=10)
# %%
shop.draw()
# %%
(law := crl.distribution(shop, restock, "sold", at=2))
# %%
law.plot()
# %%
(best := crl.solve(shop))
# %%
best.plot()
# %%
(episodes := crl.rollout(shop, restock, episodes=50, horizon=10))
# %%
episodes.to_frame().head()
# %%
episodes.plot()
# %%
(what_if := crl.counterfactual(shop, restock, crl.rollout(shop, restock, horizon=8), do={"order": 5}))
# %%
what_if.plot()
# %%
(option := crl.target(grid, {"row": 12, "col": 2}))
# %%
option.then(0)
# %%
crl.realize(shop, {"stock": 0})
# %%
(explored := crl.explore(grid, steps=300))
# %%
explored.plot()
# %%
crl.causal_error(grid, explored.q, over="reachable")
# %%
(logs := crl.rollout(shop, crl.Categorical([1 / 6] * 6), episodes=2000, horizon=2))
# %%
crl.value_from_logs(logs, restock, graph=shop, horizon=2)
# %%
crl.bounds(logs, restock, graph=shop, horizon=2)
# %%
crl.LevelSampler(range(10))
# %%
(found := crl.discover_mask(record(car, lambda seen: crl.envs.swing(seen[1]), transitions=300), car, episodes=2))
# %%
found.plot()
