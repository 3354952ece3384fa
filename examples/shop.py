"""Emptying a shop's shelf is not the same as finding it empty."""

import causal_rl as crl

shop, restock = crl.envs.shop(), crl.envs.restock
print(shop, end="\n\n")

print("usual day       ", crl.value(shop, restock))
print("we empty it     ", crl.value(shop, restock, do={"stock": 0}))
print("we find it empty", crl.value(shop, restock, given={"stock": 0}))

print("\nAn empty shelf is evidence about the season:")
print(crl.distribution(shop, restock, "season", given={"stock": 0}))

strike = crl.Do({"order": 0}, at=range(3, 6))
print("\nA strike that stops deliveries on days 3 to 5:", crl.effect(shop, restock, do=strike))
print("The best policy for a shop that sees it coming:", crl.solve(shop, do=strike).value)
