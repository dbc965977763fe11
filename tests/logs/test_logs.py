"""Tables and arrays to episodes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mcesid
from helpers import random_logs, transitions, written
from mcesid import InputError, Logs
from mcesid.logs.grouping import divided, part_of
from mcesid.logs.logs import episodes_of

SAME_FIT = 1e-9
STEPPED = {"observation": "s", "action": "a", "episode": "e", "step": "t"}


def test_episodes_of_any_length_in_any_order(rng):
    observed = [rng.integers(4, size=length + 1) for length in (1, 3, 50, 0, 7, 9)]
    taken = [rng.integers(2, size=len(episode) - 1) for episode in observed]
    logs = Logs.from_arrays(observed, taken)
    backward = Logs.from_arrays(observed[::-1], taken[::-1])
    expected = [
        (int(o[t]), int(a[t]), int(o[t + 1]))
        for o, a in zip(observed, taken, strict=True)
        for t in range(len(a))
    ]
    assert transitions(logs) == sorted(expected, key=str)
    assert logs.n_episodes == 6
    matrices = [mcesid.fit(either).transition_matrix() for either in (logs, backward)]
    assert_allclose(*matrices, atol=SAME_FIT)


@pytest.mark.parametrize("as_time", [False, "stamps", "text"])
def test_shuffled_rows_are_sorted_by_step(rng, as_time):
    logs = random_logs(rng, horizon=12)
    frame = logs.to_frame().sample(frac=1, random_state=0)
    if as_time:
        frame["step"] = pd.Timestamp("2020-01-25") + pd.to_timedelta(frame.step, "D")
    if as_time == "text":
        frame["step"] = frame.step.astype(str)
    columns = {name: name for name in ("observation", "action", "episode", "step")}
    assert transitions(Logs.from_frame(frame, **columns)) == transitions(logs)


def test_interleaved_episodes():
    frame = {"e": list("abab"), "s": [0, 2, 1, 3]}
    assert transitions(Logs.from_frame(frame, observation="s", episode="e")) == [
        (0, 0, 1),
        (2, 0, 3),
    ]


def test_a_repeated_step_is_named():
    frame = {"e": ["x"] * 3, "t": [4, 5, 5], "s": [0, 1, 2], "a": [0] * 3}
    with pytest.raises(InputError, match="repeated in episode 'x', step 5"):
        Logs.from_frame(frame, **STEPPED)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"s": [0, 1, np.nan, 3, 4]}, [(0, 0, 1), (3, 0, 4)]),
        ({"s": ["0", "1", "", "3", "4"]}, [("0", 0, "1"), ("3", 0, "4")]),
        ({"a": [0, None, 0, 0, None]}, [(0, 0, 1), (2, 0, 3), (3, 0, 4)]),
    ],
)
def test_a_step_with_an_empty_cell_is_no_known_transition(change, expected):
    frame = {"e": [0] * 5, "t": range(5), "s": range(5), "a": [0] * 5} | change
    logs = Logs.from_frame(frame, **STEPPED)
    assert transitions(logs) == expected


def test_missing_lists_labels_with_no_value():
    logs = Logs.from_frame({"s": ["a", "b", "?", "a", "a"]}, observation="s", missing=["?"])
    assert transitions(logs) == [("a", 0, "a"), ("a", 0, "b")]


def test_several_columns_make_a_grid():
    logs = Logs.from_frame({"x": [0, 1, 1], "y": ["u", "u", "v"]}, observation=["x", "y"])
    assert logs.states == [(0, "u"), (0, "v"), (1, "u"), (1, "v")]
    assert mcesid.fit(logs).predict((0, "u")).argmax() == 2


def test_bins():
    def observed(**keywords):
        logs = Logs.from_frame({"x": [-5.0, 0.5, 1.5, 95.0]}, observation="x", **keywords)
        return logs.to_frame().observation.tolist()

    assert observed(bins={"x": [0, 1, 2, 3]}) == [0.5, 0.5, 1.5, 2.5]
    assert observed(bins=2) == [20, 20, 20, 70]
    assert observed(bins=2, bin_labels="numbers") == [0, 0, 0, 1]


def test_real_values_point_to_bins_and_the_gaussian_fit(rng):
    with pytest.raises(InputError, match=r"bins.*[Gg]aussian"):
        mcesid.fit(Logs.from_arrays(rng.normal(size=(3, 20)), np.zeros((3, 19))), family="discrete")


def test_integers_span_their_range_unless_they_are_ids():
    assert Logs.from_arrays([[0, 5, 9]]).states == list(range(10))
    assert Logs.from_arrays([[10115, 80331, 20095]]).states == [10115, 20095, 80331]


def test_counted_transitions_fit_like_the_rows_they_count():
    counted = pd.DataFrame({"s": [0, 0, 1, 1], "n": [0, 1, 0, 1], "times": [5, 3, 1, 7]})
    columns = {"observation": "s", "next_observation": "n"}
    logs = Logs.from_frame(counted, count="times", **columns)
    rows = Logs.from_frame(counted.loc[counted.index.repeat(counted.times)], **columns)
    assert logs.n_transitions == rows.n_transitions == 16
    fits = [mcesid.fit(either, lookahead=1, penalty=1.0) for either in (logs, rows)]
    assert_allclose(*(model.transition_matrix() for model in fits), atol=SAME_FIT)


def test_split_keeps_episodes_whole(rng):
    logs = random_logs(rng, episodes=40)
    train, test = logs.split(0.25, seed=1)
    assert (train.n_episodes, test.n_episodes) == (30, 10)
    assert sorted(train.episodes + test.episodes) == logs.episodes
    assert test.states == logs.states
    assert logs.split(0.25, seed=2)[1].episodes != test.episodes


def test_a_single_episode_splits_by_time():
    train, test = Logs.from_arrays([list(range(9))]).split(0.25)
    assert transitions(test) == [(6, 0, 7), (7, 0, 8)]
    assert train.n_transitions == 6


def test_select():
    logs = Logs.from_arrays([[0, 1], [1, 2], [2, 3]], logged_by=["x", "y", "x"])
    assert transitions(logs.select(logged_by="x")) == [(0, 0, 1), (2, 0, 3)]
    assert logs.select(episodes=[1]).states == logs.states
    with pytest.raises(InputError, match="no logging policy 'z'"):
        logs.select(logged_by=["z"])


def test_mismatched_arrays():
    with pytest.raises(InputError, match="Episode 1 has 3 observations and 3 actions"):
        Logs.from_arrays([[0, 1], [0, 1, 2]], [[0], [0, 0, 0]])


def test_equal_episodes_are_split_at_random():
    logs = mcesid.Logs.from_arrays(np.tile([[0, 0], [0, 1]], (1000, 1)))
    _, test = logs.split(0.5)
    assert 450 < transitions(test).count((0, 0, 1)) < 550


@pytest.mark.parametrize(
    ("keywords", "need"),
    [
        ({"missing": {"s": [0, 1]}}, "an observation"),
        ({"missing": [0, 1], "state_space": 3}, "an observation"),
        ({"next_observation": "to", "count": "zero"}, "a count or weight above 0"),
    ],
)
def test_logs_with_no_usable_row_are_refused(keywords, need, tmp_path):
    frame = pd.DataFrame({"s": [0, 1], "to": [1, 0], "zero": 0})
    message = f"no usable row: one needs .*{need}.* Fill those in"
    with pytest.raises(InputError, match=message):
        Logs.from_frame(frame, observation="s", **keywords)
    with pytest.raises(InputError, match=message):
        mcesid.reduce_logs(written(frame, tmp_path, 2), observation="s", **keywords)


@pytest.mark.parametrize("action_space", [None, 2])
def test_logs_of_first_observations_alone_hold_no_transition(action_space, rng):
    frame = pd.DataFrame({"e": [0, 1], "t": 0, "s": [0, 1], "a": np.nan})
    logs = Logs.from_frame(frame, **STEPPED, action_space=action_space)
    assert logs.states == [0, 1]
    for use in (mcesid.fit, mcesid.fit(random_logs(rng)).log_loss):
        with pytest.raises(InputError, match="no transition"):
            use(logs)


@pytest.mark.parametrize("episode", ["site", ["site", "unit"], ["unit", "site"]])
def test_counted_episodes_are_grouped_by_the_names_in_the_table(rng, episode):
    frame = pd.DataFrame({"site": ["north"] * 20 + ["south"] * 10, "n": [2] * 20 + [3] * 10})
    frame = frame.assign(unit=7, s=rng.integers(3, size=30))
    logs = Logs.from_frame(frame, observation="s", episode=episode, count="n")
    whole, groups = divided(episodes_of(logs), "site")
    counts = {site: part_of(whole, segments).transitions for site, segments in groups.items()}
    assert counts == {"north": 2 * 19, "south": 3 * 9}
