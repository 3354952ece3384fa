import numpy as np
import pytest
from gymnasium.spaces import Discrete

import causal_rl as crl
from causal_rl import envs
from causal_rl.plots import plot_tables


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


def test_episodes_show_their_final_state_their_sensors_and_who_is_left(counter):
    model = counter(lamp=crl.Bernoulli(0.5), terminated=crl.Bernoulli(0.4), observe=["lamp"])
    episodes = crl.rollout(model, 1, episodes=50, horizon=6)
    panels = episodes.plot(episodes=3).axes
    assert [axes.get_ylabel() for axes in panels] == ["x", "lamp", "a", "reward", "still running"]
    assert [line.get_ydata()[-1] for line in panels[0].lines] == episodes.lengths[:3].tolist()
    assert panels[-1].lines[0].get_ydata() == pytest.approx([np.mean(episodes.lengths > step) for step in range(7)])


def test_a_counterfactual_counts_the_draws_that_have_ended(counter):
    model = counter(terminated=crl.Bernoulli(lambda a: 0.75 * (a == 2)), discount=1, horizon=4)
    result = crl.counterfactual(model, 1, crl.rollout(model, 1), do=crl.Do({"a": 2}, at=crl.ALWAYS))
    x, a, reward, running = (axes.lines[1].get_ydata() for axes in result.plot().axes)
    lengths = result.trajectories.query("world == 'counterfactual'").groupby("episode").size()
    assert running[:3] == pytest.approx([1, 1 / 4, 1 / 16], abs=0.12)
    assert x == pytest.approx([2 * np.minimum(lengths, step).mean() for step in range(len(x))])
    assert reward.sum() == pytest.approx((lengths * (lengths - 1)).mean())
    assert len(a) == np.sum(200 * running >= 20) < 4


def test_a_constant_action_has_one_colour():
    bar = plot_tables({"a": np.zeros((4, 4))}, {"x": range(4), "y": range(4)}).axes[1]
    assert [tick for tick in bar.get_yticks() if bar.get_ylim()[0] <= tick <= bar.get_ylim()[1]] == [0]


def test_a_confounded_policy_has_its_edges(counter):
    model, policy = counter(mood=crl.Bernoulli(0.5)), lambda mood: mood
    assert list(model.graph.predecessors("a")) == ["x"]
    assert list(model.graph_under(policy).predecessors("a")) == ["mood"]
    assert list(model.unroll(2, policy=policy).predecessors("a_1")) == ["mood_1"]
    assert len(model.draw(policy=1).axes[0].patches) == len(model.graph.edges) - 1
    remembers = crl.Policy(lambda last: last, {"last": Discrete(2)}, {"last": 0}, {"next_last": policy})
    assert {("last", "a"), ("mood", "next_last")} <= set(model.graph_under(remembers).edges)
