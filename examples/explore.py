"""Learn Q* in every cell of a grid with two goals, and set it beside ε-greedy Q-learning on as many steps."""

import causal_rl as crl

grid = crl.envs.two_goals()
for strategy in ("targeting", "epsilon_greedy"):
    result = crl.explore(grid, steps=1300, strategy=strategy)
    error = crl.causal_error(grid, result.q, over="reachable")
    from_afar = crl.value(grid, result.policy, do={"row": 14, "col": 14})
    print(result)
    print(f"  causal error {error.epsilon:.3f}; from the far corner its policy earns {from_afar.mean:.3f}")
