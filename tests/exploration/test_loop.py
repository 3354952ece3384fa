from causal_rl.exploration.loop import Episode, Parts, Schedule, play, run


class Corridor:
    """The action is added to the position, and the new position is the reward."""

    def __init__(self, end=100, time_limit=100):
        self.end, self.time_limit = end, time_limit
        self.reset()

    def reset(self):
        self.position = self.steps = 0
        return 0, {}

    def step(self, action):
        self.position, self.steps = self.position + action, self.steps + 1
        return self.position, self.position, self.position >= self.end, self.steps >= self.time_limit, {}


def walker(seen, arrived=lambda position: position == 3):
    return Parts(execute=lambda position, elapsed: 10, steer=lambda position: 1, arrived=arrived, learn=seen.append)


def test_the_return_counts_from_the_switch():
    seen = []
    episode = play(Corridor(end=20), walker(seen), Schedule(), Episode(0))
    assert (episode.targeted, episode.executed, episode.total, episode.over) == (3, 2, 13 + 23, True)
    assert [step.targeting for step in seen] == [True, True, True, False, False]
    assert (seen[-1].terminated, seen[-1].truncated) == (True, False)


def test_targeting_gives_up_and_a_horizon_cuts_without_terminating():
    seen = []
    play(Corridor(), walker(seen), Schedule(patience=1, horizon=2), Episode(0))
    assert [step.action for step in seen] == [1, 10, 10]
    assert (seen[-1].terminated, seen[-1].truncated) == (False, True)


def test_a_fresh_horizon_outlasts_the_time_limit_only_after_targeting():
    fresh = Schedule(horizon=4, fresh_horizon=True)
    assert play(Corridor(time_limit=2), walker([]), fresh, Episode(0)).executed == 4
    assert play(Corridor(time_limit=2), Parts(lambda position, elapsed: 1), fresh, Episode(0)).executed == 2
    assert play(Corridor(time_limit=2), walker([]), Schedule(horizon=4), Episode(0)).targeting


def test_retargeting_alternates_the_phases():
    seen = []
    explorer = walker(seen, arrived=lambda position: position % 2 == 1)
    play(Corridor(), explorer, Schedule(horizon=1, retarget=True), Episode(0), budget=3)
    assert [(step.action, step.truncated) for step in seen] == [(1, False), (10, False), (10, False)]


def test_a_run_in_pieces_is_the_same_run():
    whole, pieces = [], []
    run(Corridor(end=20), walker(whole), Schedule(), Episode(0), 12)
    env, episode = Corridor(end=20), Episode(0)
    for budget in (2, 3, 0, 7):
        episode = run(env, walker(pieces), Schedule(), episode, budget)
    assert whole == pieces
    assert [step.observation for step in whole] == [0, 1, 2, 3, 13] * 2 + [0, 1]
