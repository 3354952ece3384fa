"""A continuous model: simulated answers with standard errors, and the same model as a Gymnasium environment."""

import causal_rl as crl

car, swing = crl.envs.mountain_car(), crl.envs.swing

print("value           ", crl.value(car, swing))
print("engine stalls   ", crl.effect(car, swing, do=crl.Do({"push": 1}, at=range(40, 60))))
print("weaker engine   ", crl.value(car.with_params(force=0.0008), swing))
print("left at step 50 ", crl.value(car, swing, given=crl.Given({"position": lambda x: x < -0.45}, at=50)))

env = crl.to_gymnasium(car)
observation, _ = env.reset(seed=0, options={"do": {"position": -1.1}})
steps, over = 0, False
while not over:
    observation, _, terminated, truncated, _ = env.step(swing(observation[1]))
    steps, over = steps + 1, terminated or truncated
print(f"From high on the left slope, the car is out in {steps} steps.")
