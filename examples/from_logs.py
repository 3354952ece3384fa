"""Does treatment help? Records that leave out what the doctor saw say no, and bounds say how little that proves."""

import causal_rl as crl
from causal_rl.studies.logged_tasks import DOCTOR, ward

model = ward()
graph = model.graph
graph.add_edge("frail", "treat")  # The doctor sees who is frail today.
episodes = crl.rollout(model, DOCTOR, episodes=1000)
records, asked = episodes.to_frame(hidden=False), {"horizon": 10, "actions": "treat"}
records.attrs.clear()  # A rollout says what its policy read, and real records do not.

for treat, plan in enumerate(["Never treating", "Always treating"]):
    print(f"{plan} is worth {crl.value(model, treat):.2f}.")
    print("  As if nothing were hidden:", crl.value_from_logs(records, treat, **asked))
    print("  With frailty logged:      ", crl.value_from_logs(episodes, treat, graph=graph, **asked))
    print("  Without it:               ", crl.bounds(records, treat, graph=graph, strength=2, **asked))

try:
    crl.value_from_logs(records, 1, graph=graph, **asked)
except crl.QueryError as refusal:
    print(refusal)
