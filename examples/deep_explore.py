"""An ensemble learns to drive behind other cars, follows their brake lights, and is cured by exploring at the front."""

import gymnasium

import causal_rl as crl
from causal_rl.envs.crossing import LINE
from causal_rl.exploration.deep import record_transitions

behind = gymnasium.make("causal_rl/Traffic-v0")
in_front = gymnasium.make("causal_rl/Traffic-v0", start="validation")
road = behind.unwrapped

expert = crl.solve(road.model).policy
data = record_transitions(behind, lambda _: expert(**road.state), steps=1000, epsilon=0.2)
learned = crl.explore(behind, steps=0, offline=data, pretrain=400)


def show(when):
    for name, do in {"a braking car": {"leading": 0, "braking": 1}, "a red light alone": {"red": 1}}.items():
        seen, _ = in_front.reset(options={"do": {"position": LINE} | do})
        wait, drive = learned.q(seen)
        print(f"{when}, at {name}: waiting is worth {wait:.2f}, and driving on {drive:.2f}")


show("Offline")
learned.resume(in_front, steps=300)
show("After 300 steps")
