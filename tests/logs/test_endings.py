"""Which rows end episodes, and what the last rows of the others show."""

import numpy as np
import pandas as pd
import pytest

import mcesid
from everyday import DEATHS, ward
from helpers import INPUTS, facts, transitions, written
from mcesid import InputError, Logs, McesidWarning

EXACT = 1e-9
NAMED = {"episode": "e", "observation": "s", "action": "a", "terminated": "done"}


def table(*episodes):
    """Each episode is a list of (state, action, done, reward)."""
    rows = [
        (name, t, *row) for name, episode in enumerate(episodes) for t, row in enumerate(episode)
    ]
    return pd.DataFrame(rows, columns=["e", "t", "s", "a", "done", "r"])


def walks(rng, episodes=300):
    """To the goal at state 3, whose row has a filled action, as many logging tools write it."""
    rows = []
    for _ in range(episodes):
        rows.append([(0, rng.integers(2), False, 0)])
        while rows[-1][-1][0] < 3:
            state = rows[-1][-1][0] + rng.integers(2)
            rows[-1].append((state, rng.integers(2), state == 3, 1.0 * (state == 3)))
    return table(*rows)


def test_gymnasiums_rows_teach_the_optimal_policy():
    columns = {"observation": 0, "action": 1, "reward": 2, "terminated": 3, "truncated": 4}
    logs = mcesid.read_logs(INPUTS / "gym_rows.csv", **columns)
    assert logs.n_episodes == 682
    model = mcesid.fit(logs)
    assert model.initial[0] == 1
    down, right = 1, 2
    route = {0: down, 4: down, 8: right, 9: down, 13: right, 14: right}
    assert model.what_if(route, otherwise="logged", horizon=20).value == pytest.approx(1, abs=0.02)


def test_an_action_that_only_ends_episodes_is_kept():
    frame = table(*[[(0, "run", False, 0), (1, "punt", True, 3)]] * 30)
    logs = Logs.from_frame(frame, reward="r", **NAMED)
    assert (logs.actions, logs.n_transitions) == (["punt", "run"], 60)
    assert logs.to_frame().reward.tolist()[:2] == [0, 3]
    assert Logs.from_frame(frame, ending="state", **NAMED).actions == ["run"]


@pytest.mark.parametrize("filler", [None, 0, -1, "none"])
def test_a_last_observation_is_still_read_as_one(rng, filler):
    frame = walks(rng, 20)
    frame["a"] = frame.a.astype(object).mask(frame.done, filler)
    logs = Logs.from_frame(frame, reward="r", **NAMED)
    assert facts(logs) == facts(Logs.from_frame(frame, reward="r", ending="state", **NAMED))
    assert (logs.actions, mcesid.fit(logs, penalty=1.0).terminal) == ([0, 1], [3])


def test_the_reward_on_the_last_row_of_a_cut_off_episode_is_learnt():
    frame = table(
        *[
            [(0, 0, False, 1), (0, 1, False, 1), (1, 0, False, 7)],
            [(1, 1, False, 7), (0, None, False, None)],
        ]
        * 9
    )
    frame.loc[frame.e % 2 == 1, "r"] = np.nan
    model = mcesid.fit(Logs.from_frame(frame, reward="r", **NAMED), penalty=1.0)
    with pytest.warns(McesidWarning, match="thin evidence"):
        assert model.what_if(0, horizon=1, initial=1).value == pytest.approx(7, abs=1e-6)


@pytest.mark.parametrize("omitted", [(), ("step",), ("step", "episode")], ids=str)
@pytest.mark.slow
def test_an_ending_that_is_logged_twice_changes_nothing(rng, tmp_path, omitted):
    frame = walks(rng)
    twice = frame.loc[np.sort(np.append(frame.index, frame.index[frame.done][7]))]
    columns = {k: v for k, v in (NAMED | {"step": "t", "reward": "r"}).items() if k not in omitted}
    for read, source in (
        (Logs.from_frame, twice),
        (mcesid.reduce_logs, written(twice, tmp_path, 9)),
    ):
        assert facts(read(source, **columns)) == facts(Logs.from_frame(frame, **columns))


def test_rows_after_an_event_are_not_more_events():
    frame = table(
        [(0, 0, False, 0), (1, 0, True, 1), (0, 1, True, 1)], [(1, 1, False, 0), (0, 0, False, 0)]
    )
    logs = Logs.from_frame(frame, ending="action", **NAMED)
    assert logs.to_frame().terminated.tolist() == [False, True, False, False]


@pytest.mark.parametrize("ending", ["state", "action"])
def test_an_episode_that_resumes_is_refused(ending):
    frame = table([(0, 0, False, 0), (1, 0, True, 1), (0, 1, False, 0), (1, 1, True, 1)])
    with pytest.raises(InputError, match=r"goes on after its ending in episode 0.*episode="):
        Logs.from_frame(frame, ending=ending, **NAMED)


def test_an_action_that_may_only_fill_the_last_rows_is_refused(rng):
    frame = ward(rng, 200)
    with pytest.raises(InputError, match=r'all have the same action.*ending="action"'):
        Logs.from_frame(frame.assign(drug=frame.drug * (1 - frame.died)), **DEATHS)


def test_a_row_that_is_paid_is_a_step_with_no_action_too(rng):
    frame = ward(rng, 200)
    logs = Logs.from_frame(frame, **DEATHS | {"action": None})
    assert logs.to_frame().reward.sum() == frame.died.sum()


def test_a_level_that_none_leaves_is_refused_in_a_factored_model(rng):
    frame = walks(rng, 200).assign(site=lambda rows: rows.e % 2)
    columns = NAMED | {"covariates": "site", "terminated": None}
    with pytest.raises(InputError, match=r"'s' is 3, and none goes on.*terminated="):
        mcesid.fit(Logs.from_frame(frame, **columns))
    assert mcesid.fit(Logs.from_frame(frame, **columns, truncated="done")).family == "factored"


def test_a_dead_end_that_few_of_many_episodes_reach_is_no_ending(rng):
    words = rng.integers(150, size=(600, 40))
    words[:5, 20] = 150
    episodes = [*words[:5, :21], *words[5:]]
    assert mcesid.fit(Logs.from_arrays(episodes), lookahead=0, penalty=1.0).terminal == []


def test_a_flag_on_every_row_marks_the_episode(rng):
    frame = walks(rng, 20).assign(done=lambda rows: rows.done & (rows.e % 2 == 0))
    whole = frame.assign(done=frame.groupby("e").done.transform("any"))
    for ending in ("state", "action"):
        flagged_throughout = Logs.from_frame(whole, ending=ending, **NAMED)
        flagged_at_end = Logs.from_frame(frame, ending=ending, **NAMED)
        assert facts(flagged_throughout) == facts(flagged_at_end)


def test_truncation_cuts_without_ending():
    frame = {"s": [0, 1, 2, 0, 1], "cut": [0, 0, 1, 0, 0]}
    logs = Logs.from_frame(frame, observation="s", truncated="cut")
    assert (transitions(logs), logs.n_episodes) == ([(0, 0, 1), (0, 0, 1), (1, 0, 2)], 2)
    assert not logs.to_frame().terminated.any()


def test_a_state_that_every_episode_stops_in_names_terminal():
    logs = mcesid.read_logs(INPUTS / "journeys.csv", episode="visit", observation="page")
    with pytest.raises(InputError, match=r"none leaves: 'end'.*terminal="):
        mcesid.fit(logs, penalty=1.0)
    assert mcesid.fit(logs, terminal="end", penalty=1.0).what_if(horizon=500).endings[
        "end"
    ] == pytest.approx(1)


@pytest.fixture
def moves(rng):
    frame = walks(rng, 40)
    return frame.assign(n=frame.s.shift(-1), done=frame.done.shift(-1), times=1)[~frame.done]


def test_a_count_of_ones_changes_nothing(moves, tmp_path):
    columns = NAMED | {"step": "t", "next_observation": "n"}
    expected = facts(Logs.from_frame(moves, **columns))
    assert facts(Logs.from_frame(moves, count="times", **columns)) == expected
    assert (
        facts(mcesid.reduce_logs(written(moves, tmp_path, 4), count="times", **columns)) == expected
    )


@pytest.mark.filterwarnings("ignore:A gain over current practice")
def test_shuffled_transitions_have_no_known_start(moves):
    columns = {"observation": "s", "action": "a", "next_observation": "n", "terminated": "done"}
    ordered, shuffled = (
        mcesid.fit(Logs.from_frame(frame, **columns), penalty=1.0)
        for frame in (moves, moves.sample(frac=1, random_state=0))
    )
    assert ordered.what_if("logged", horizon=1).occupancy[0, 0] == 1
    for ask in (shuffled.what_if, shuffled.simulate):
        with pytest.raises(InputError, match=r"start is unknown.*initial="):
            ask("logged", horizon=1)
    with pytest.raises(InputError, match="initial="):
        shuffled.plan(reward=[0, 0, 0, 1])
    assert shuffled.plan(reward=[0, 0, 0, 1], caution=0, initial=0).value == pytest.approx(1)
    assert shuffled.what_if("logged", horizon=1, initial=0).warnings == []


def test_a_whole_transition_with_no_next_state_is_an_ending(moves):
    frame = moves.assign(n=moves.n.mask(moves.done.astype(bool)))
    logs = Logs.from_frame(frame, next_observation="n", **NAMED)
    assert (logs.states, logs.n_transitions) == ([0, 1, 2], len(frame))


@pytest.mark.filterwarnings("ignore::mcesid.McesidWarning")
@pytest.mark.parametrize("trial", range(30))
@pytest.mark.slow
def test_any_table_gives_the_same_counts_by_parts(rng, tmp_path, trial):
    rng = rng.spawn(trial + 1)[-1]
    size = 120
    frame = pd.DataFrame(
        {
            "e": np.sort(rng.integers(12, size=size)),
            "t": rng.choice([1, 4], size, p=[0.9, 0.1]).cumsum(),
            "s": rng.integers(3, size=size),
            "n": rng.integers(3, size=size),
            "a": np.where(rng.random(size) < 0.1, None, rng.choice(["x", "y"], size)),
            "r": rng.normal(size=size),
            "done": rng.random(size) < 0.2,
            "cut": rng.random(size) < 0.1,
            "how": rng.choice(["won", "lost"], size),
        }
    )
    optional = {"episode": "e", "step": "t", "truncated": "cut", "outcome": "how"}
    columns = {role: name for role, name in optional.items() if rng.random() < 0.6}
    if "episode" in columns:  # nothing may follow an ending
        frame["done"] &= frame.e != frame.e.shift(-1)
    if trial % 3 == 0:
        columns["next_observation"] = "n"
        frame["a"] = frame.a.fillna("x")
    columns |= {"observation": "s", "action": "a", "reward": "r", "terminated": "done"}
    columns["ending"] = ["auto", "state", "action"][rng.integers(3)]
    reduced = mcesid.reduce_logs(written(frame, tmp_path, rng.integers(1, 14)), **columns)
    assert facts(reduced) == facts(Logs.from_frame(frame, **columns))


def test_truncated_may_be_the_column_at_position_0():
    frame = pd.DataFrame({"cut": [0, 0, 1] * 2, "step": [0, 1, 2] * 2, "s": [0, 1, 2, 2, 1, 0]})
    rows = Logs.from_frame(frame, observation="s", truncated=0).to_frame()
    assert rows["episode"].tolist() == [0, 0, 0, 1, 1, 1]
    assert rows["observation"].tolist() == [0, 1, 2, 2, 1, 0]
