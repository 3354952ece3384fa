import numpy as np
import pytest

import causal_rl as crl
from causal_rl import envs


def test_a_drawn_graph_has_every_node_and_edge(shop):
    axes = shop.draw().axes[0]
    assert {text.get_text() for text in axes.texts} == set(shop.graph)
    assert len(axes.patches) == len(shop.graph.edges)
    with pytest.raises(crl.QueryError, match="fewer steps"):
        shop.draw(100)


def test_a_name_is_never_markup(counter):
    assert counter(**{r"$\nonsense$": 1}).draw(1)._repr_png_().startswith(b"\x89PNG")


def test_a_law_is_bars_or_a_histogram(shop):
    law = crl.distribution(shop, envs.restock, "sold")
    assert [bar.get_height() for bar in law.plot().axes[0].patches] == law.probabilities.tolist()
    bars = crl.distribution(envs.mountain_car(), 1, "position", episodes=500).plot().axes[0].patches
    assert sum(bar.get_height() * bar.get_width() for bar in bars) == pytest.approx(1)


def test_episodes_are_a_line_each(shop):
    episodes = crl.rollout(shop, envs.restock, episodes=5, horizon=4)
    assert [axes.get_ylabel() for axes in episodes.plot().axes] == ["stock", "season", "order", "reward"]
    lines = episodes.plot("sold", episodes=3).axes[0].lines
    assert np.array_equal([line.get_ydata() for line in lines], episodes["sold"].reshape(5, 4)[:3])


def test_a_solution_is_curves_or_a_map(shop):
    best = crl.solve(shop, horizon=3)
    assert np.array_equal(best.plot().axes[0].lines[1].get_ydata(), best.v[0, :, 1])
    best = crl.solve(envs.gridworld(4, 6))
    assert np.array_equal(best.plot().axes[0].collections[0].get_array(), best.v)
