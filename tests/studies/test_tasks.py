import numpy as np
import pandas as pd
import pytest

from causal_rl.errors import QueryError
from causal_rl.studies.scores import judge, mean_return
from causal_rl.studies.tasks import car_from, make_task


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("mountain-car", -110),
        ("mountain-car-swing", -125),
        ("cartpole", 500),
        ("pendulum", -250),
        ("pendulum-gusts", -250),
        ("thermostat", -30),
        ("mountain-car-leak", -110),
    ],
)
def test_an_expert_does_well_and_reads_its_causes_alone(name, least):
    task = make_task(name, 10, seed=1)
    assert mean_return(task.env, task.expert, 10, seed=0) >= least
    seen = task.demonstrations.observations

    def reads(place):
        changed = seen.copy()
        changed[:, place] = np.random.default_rng(0).permutation(seen[:, place])
        return not np.array_equal([task.expert(row) for row in changed], [task.expert(row) for row in seen])

    assert {feature for place, feature in enumerate(task.features) if reads(place)} == set(task.causes)


@pytest.mark.parametrize(("features", "rows", "lags", "noise"), [(3, 300, 1, 0), (30, 1000, 3, 25)])
def test_the_car_follows_de_haans_protocol(features, rows, lags, noise):
    task = make_task("mountain-car", features, seed=2)
    assert task.demonstrations.observations.shape == (rows, features)
    assert (task.causes, task.needed) == (("position", "velocity"), ("velocity",))
    assert (len(task.confounders), len(task.noise)) == (lags, noise)
    assert task.demonstrations.observations[0, task.features.index("velocity")] != 0


def test_the_seed_sets_the_order_and_the_data():
    first, again, other = (make_task("cartpole", 12, seed, transitions=50) for seed in (0, 0, 1))
    assert first.features == again.features != other.features
    assert np.array_equal(first.demonstrations.observations, again.demonstrations.observations)


def test_a_fixed_start_keeps_the_tasks_order():
    task = make_task("mountain-car", 3, seed=4)
    observation, _ = car_from("mountain-car", {"position": 0.25, "velocity": 0.03}, 3, seed=4).reset(seed=0)
    seen = dict(zip(task.features, observation, strict=True))
    assert (seen["position"], seen["velocity"]) == pytest.approx((0.25, 0.03))


def test_a_mask_is_judged_by_the_known_causes():
    task = make_task("mountain-car", 7, seed=0, transitions=10)
    inclusion = pd.Series(0.1, task.features)
    inclusion[["velocity", "noise_0"]] = 0.9, 0.6
    assert judge(task, inclusion) == {
        "right": 1,
        "noise_kept": 0.5,
        "position_kept": 0,
        "called_in": 1,
        "causes_called_in": 1,
        "called_out": 5,
        "causes_called_out": 1,
    }
    inclusion["action_3"] = 0.6
    assert not judge(task, inclusion)["right"]
    assert not judge(task, pd.Series(0.5, task.features))["right"]


@pytest.mark.parametrize(("name", "message"), [("cart-pole", "Did you mean `cartpole`"), ("cartpole", "4 features")])
def test_a_bad_task_is_refused(name, message):
    with pytest.raises(QueryError, match=message):
        make_task(name, 4, seed=0)
