"""A new model with a hidden confounder. Try also: causal-rl value examples/clinic.py:clinic --policy doctor"""

from gymnasium.spaces import Discrete

import causal_rl as crl

clinic = crl.CausalMDP(
    state={"ill": Discrete(2), "frail": Discrete(2)},
    action={"treat": Discrete(2)},
    initial={"ill": 1, "frail": crl.Bernoulli(0.4)},
    step={
        "next_ill": crl.Bernoulli(lambda ill, frail, treat: ill * (0.45 + 0.5 * frail - 0.15 * treat)),
        "next_frail": lambda frail: frail,
        "reward": lambda ill, treat: -ill - 0.1 * treat,
        "terminated": lambda next_ill: not next_ill,
    },
    observe=["ill"],
)

# The doctor can see frailty, which the records do not hold, and mostly treats the frail.
doctor = crl.Bernoulli(lambda frail: 0.9 if frail else 0.1)

if __name__ == "__main__":
    treated, untreated = (crl.value(clinic, doctor, given={"treat": choice}).mean for choice in (1, 0))
    print(f"In the records, those treated on the first day differ by {treated - untreated:+.2f}.")
    effect = crl.effect(clinic, doctor, do={"treat": 1}, versus={"treat": 0})
    print(f"The effect of treating on the first day is {effect:+.2f}.")
    print(crl.rollout(clinic, doctor, episodes=3).to_frame(hidden=False).head())
