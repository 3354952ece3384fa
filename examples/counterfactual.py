"""Would another policy have done better in the very days that were logged?"""

import causal_rl as crl

shop, restock = crl.envs.shop(), crl.envs.restock
log = crl.rollout(shop, restock, horizon=14, seed=3).to_frame(hidden=False)
print(log[["step", "stock", "season", "order", "reward"]].to_string(index=False), end="\n\n")

for name, other in {"the optimal policy": crl.solve(shop), "always ordering 3": 3}.items():
    print(f"Under {name}:", crl.counterfactual(shop, restock, log, do=crl.Do({"order": other}, at=crl.ALWAYS)))
