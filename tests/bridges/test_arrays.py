import numpy as np
import pytest
from scipy import sparse

import causal_rl as crl

_rng = np.random.default_rng(0)
MOVES = _rng.random((7, 3, 7)) * (_rng.random((7, 3, 7)) < 0.5) + np.eye(7)[6] / 9
MOVES /= MOVES.sum(-1, keepdims=True)
PRIZES = _rng.normal(size=MOVES.shape) * (_rng.random(MOVES.shape) < 0.7)
MEANS = (MOVES * PRIZES).sum(-1)
FORMS = [np.asarray, np.ndarray.tolist, sparse.coo_array, lambda array: sparse.csr_matrix(array.reshape(-1, 7))]


def optimal_q(discount, terminal):
    q = np.zeros(MEANS.shape)
    for _ in range(1000):
        q = MEANS + discount * MOVES @ q.max(1)
        q[terminal] = 0
    return q


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("by_successor", [False, True])
@pytest.mark.parametrize(("discount", "terminal"), [(0.8, []), (1, [2, 6])])
def test_every_layout_gives_the_same_model(form, by_successor, discount, terminal):
    model = crl.from_arrays(form(MOVES), form(PRIZES) if by_successor else MEANS, terminal=terminal, discount=discount)
    best, q = crl.solve(model), optimal_q(discount, terminal)
    assert best.q == pytest.approx(q, abs=1e-7)
    simulated = crl.value(model, best, method="simulate", episodes=500, engine="numpy")
    assert abs(simulated.mean - np.delete(q.max(1), terminal).mean()) < 4 * simulated.stderr


def test_a_reward_by_successor_is_the_one_that_is_paid():
    steps = crl.rollout(crl.from_arrays(MOVES, PRIZES), crl.Binomial(2, 0.5), episodes=100, horizon=9)
    assert np.array_equal(steps["reward"], PRIZES[steps["state"], steps["action"], steps["next_state"]])


@pytest.mark.parametrize("method", ["exact", "simulate"])
def test_a_terminal_start_earns_nothing_whatever_its_rows_say(method):
    moves, prizes = MOVES.copy(), np.ones((7, 3))
    moves[6], prizes[6] = np.nan, np.inf
    assert crl.value(crl.from_arrays(moves, prizes, initial=6, terminal=[6]), 0, method=method, episodes=9).mean == 0


def test_the_arrays_are_neither_changed_nor_shared():
    moves, prizes = sparse.csr_array(MOVES.reshape(-1, 7)), MEANS.copy()
    model = crl.from_arrays(moves, prizes, initial=np.eye(7)[1], terminal=[6])
    assert np.array_equal(moves.toarray(), MOVES.reshape(-1, 7))
    moves.data[:], prizes[:] = 0, 0
    assert crl.solve(model).value.mean == pytest.approx(optimal_q(1, [6])[1].max())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transitions": MOVES.transpose(1, 0, 2)}, r"transpose\(1, 0, 2\)"),
        ({"transitions": MOVES * 0.9}, r"transitions\[0, 0\] sums to 0\.9"),
        ({"transitions": MOVES * (np.arange(7) != 4)[:, None, None]}, r"transitions\[4, 0\].*`terminal`"),
        ({"transitions": -MOVES}, "negative"),
        ({"transitions": [[1], [1, 0]]}, "rectangular"),
        ({"rewards": MEANS.T}, r"`rewards` has shape \(3, 7\)"),
        ({"rewards": MEANS * np.nan}, r"rewards\[0, 0\] is nan"),
        ({"initial": [0.5, 0.5]}, "`initial` has shape"),
        ({"initial": np.ones(7)}, "`initial` sums to 7"),
        ({"initial": 7}, "`initial`.*0 to 6"),
        ({"terminal": [7]}, "`terminal` must list states from 0 to 6"),
    ],
)
def test_bad_arrays(changes, message):
    with pytest.raises(crl.ModelError, match=message):
        crl.from_arrays(**{"transitions": MOVES, "rewards": MEANS} | changes)
