"""What a factored fit finds, predicts and refuses."""

import _thread
import pickle
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from small_panels import ROW, echoes, logs_of, machines, wear_probability

import mcesid
from helpers import STANDARD_ERRORS
from mcesid import InputError, McesidWarning, factored
from mcesid.factored import active_set, search

SUMMATION_ORDER = 1e-14
ROUNDING = 1e-9
NOISE_BITS = 0.005
EXCESS_BITS = 0.03  # over the truth: some sixty parameters on 4,000 rows cost 0.01


def true_bits(frame):
    now, after = frame[frame.month < frame.month.max()], frame[frame.month > 0]
    up = wear_probability(now.load, now.work == "service") * (now.wear < 4)
    down = 0.2 * (now.wear > 0)
    move = after.wear.to_numpy() - now.wear
    noisy = 0.1 + 0.2 * after.wear.to_numpy()
    probabilities = np.select([move > 0, move < 0], [up, down], 1 - up - down)
    return -np.log2(probabilities * np.where(after["mode"] == "noisy", noisy, 1 - noisy)).mean()


def test_the_held_out_loss_is_near_the_true_one(rng):
    model = factored.fit(logs_of(machines(rng)))
    test = machines(rng, 2000)
    assert model.report.converged
    assert 0 < model.log_loss(logs_of(test)) - true_bits(test) < EXCESS_BITS


def test_long_logs_are_searched_on_a_sample_and_fitted_on_every_row(rng, monkeypatch):
    monkeypatch.setattr(search, "_SEARCHED_ROWS", 2000)
    model = factored.fit(logs_of(machines(rng, 4000)))
    test = machines(rng, 4000)
    assert model.report.converged
    assert model.log_loss(logs_of(test)) - true_bits(test) < EXCESS_BITS / 5


@pytest.mark.parametrize("small_seed", range(5))
def test_a_covariate_is_found_whichever_small_seed_simulated_it(small_seed):
    logs = logs_of(machines(np.random.default_rng(small_seed), 1000), observation=["wear"])
    predict = factored.fit(logs, history=0).predict
    row = {name: value for name, value in ROW.items() if name != "mode"}
    low, high = (predict(row | {"load": load})["wear"] for load in (-1.0, 1.0))
    assert np.abs(np.asarray(high) - np.asarray(low)).max() > 0.1  # half of the true effect


def test_the_loss_is_that_of_the_predictions(rng):
    frame = machines(rng, 60)
    model = factored.fit(logs_of(frame), history=0)
    now = frame[frame.month < 10].reset_index()
    after = frame[frame.month > 0].reset_index()
    wear = model.predict(now)["wear"]
    given_wear = model.predict(now.assign(next_wear=after.wear))
    probabilities = wear.to_numpy()[now.index, after.wear] * np.where(
        after["mode"] == "calm", given_wear["mode"].calm, given_wear["mode"].noisy
    )
    assert model.log_loss(logs_of(frame)) == pytest.approx(
        -np.log2(probabilities).mean(), abs=ROUNDING
    )
    summed = sum(
        wear[level] * model.predict(now.assign(next_wear=level))["mode"].calm for level in wear
    )
    np.testing.assert_allclose(model.predict(now)["mode"].calm, summed, atol=ROUNDING)


def test_effects_name_the_true_inputs_and_measure_their_information(rng):
    frame = machines(rng, 1500)
    bits = factored.fit(logs_of(frame)).effects().set_index(["column", "input"]).bits
    assert set(bits[bits > 0.005].index) == {
        *(("wear", name) for name in ("wear", "work", "load")),
        ("mode", "next_wear"),
        ("work", "load"),
    }
    information = 1 + 0.8 * np.log2(0.8) + 0.2 * np.log2(0.2)
    error = 2 * np.sqrt(0.16 / 15_000)
    assert bits["work", "load"] == pytest.approx(information, abs=STANDARD_ERRORS * error)


def cost_of_noise(rng):
    noise = [f"noise {index}" for index in range(10)]
    train, test = (
        frame.join(pd.DataFrame(rng.normal(size=(1000, 10)), columns=noise), on="unit")
        for frame in (machines(rng, 1000), machines(rng, 1000))
    )
    plain, noisy = (
        factored.fit(logs_of(train, covariates=covariates)).log_loss(
            logs_of(test, covariates=covariates)
        )
        for covariates in (["load"], ["load", *noise])
    )
    return noisy - plain


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*far outside the logged range")  # one of 50,000 draws may be
def test_noise_among_the_covariates_costs_nothing(rng):
    """A false term gets in by chance now and then, so the usual cost is judged."""
    assert np.median([cost_of_noise(rng) for _ in range(5)]) < NOISE_BITS


@pytest.mark.slow
def test_noise_is_not_used_to_tell_long_episodes_apart(rng):
    """Each player has a hidden liking for staying put, which a fixed number could memorise."""
    players = 150
    steps = 200
    noise = [f"noise {index}" for index in range(5)]

    def games():
        stays = rng.random((players, steps)) < rng.beta(2, 4, (players, 1))
        moves = np.where(stays, 0, rng.integers(1, 3, stays.shape)).cumsum(axis=1) % 3
        table = {"player": np.arange(players).repeat(steps), "move": np.take([*"abc"], moves.flat)}
        numbers = pd.DataFrame(rng.random((players, len(noise))), columns=noise)
        return pd.DataFrame(table).join(numbers, on="player")

    def bits(frames, covariates):
        columns = {"episode": "player", "observation": "move", "covariates": covariates}
        known, held_out = (mcesid.Logs.from_frame(frame, **columns) for frame in frames)
        return factored.fit(known, history=1).log_loss(held_out)

    # About one log in ten lets a false term in by chance, so the median is judged.
    trials = [(games(), games()) for _ in range(7)]
    assert np.median([bits(frames, noise) - bits(frames, []) for frames in trials]) < NOISE_BITS


def test_relabelling_changes_no_prediction(rng):
    frame = machines(rng, 150)
    names = {"calm": "z", "noisy": "a", "run": "y", "service": "b", "north": "x", "west": "c"}
    first = factored.fit(logs_of(frame)).predict(frame)
    second = factored.fit(logs_of(frame.replace(names))).predict(frame.replace(names))
    for column, probabilities in first.items():
        relabelled = probabilities.rename(columns=names)
        np.testing.assert_allclose(relabelled, second[column][relabelled.columns], atol=ROUNDING)


def test_history_is_found_and_can_be_limited(rng):
    train, test = echoes(rng), echoes(rng)
    model = factored.fit(train)
    forgetful = factored.fit(train, history=0)
    assert model.history >= 1
    assert forgetful.history == 0
    assert model.log_loss(test) < 0.6 < 0.99 < forgetful.log_loss(test)
    row = {"signal": 0, "push": 0, "signal[-1]": 0, "push[-1]": 1}
    assert model.predict(row)["signal"].at[0, 1] == pytest.approx(0.9, abs=0.05)


def test_an_interaction_with_no_main_effect_is_found(rng):
    a, b = rng.integers(2, size=(2, 3000))
    table = {"a": a, "b": b, "x": np.roll(a ^ b ^ (rng.random(3000) < 0.1), 1)}
    logs = mcesid.Logs.from_frame(table, observation="x", covariates=["a", "b"])
    losses = [
        factored.fit(logs, 0, interactions).log_loss(logs)
        for interactions in ("auto", [("a", "b")], 0)
    ]
    assert max(losses[:2]) < 0.55 < 0.98 < losses[2]


def test_parents_limit_the_inputs(rng):
    model = factored.fit(logs_of(machines(rng)), 0, parents={"wear": ["wear", "work"], "mode": []})
    effects = model.effects()
    assert set(effects.input[effects.column != "work"]) == {"wear", "work"}


@pytest.mark.parametrize("sign", [1, -1])
def test_a_direction_holds_even_against_the_logs(rng, sign):
    model = factored.fit(logs_of(machines(rng)), monotone={("wear", "load"): sign})
    probabilities = model.predict(ROW | {"load": np.linspace(-1, 1, 9)})["wear"]
    at_most = probabilities.to_numpy().cumsum(axis=1)
    assert (sign * np.diff(at_most, axis=0)).max() < ROUNDING
    assert sign < 0 or at_most[0, 2] - at_most[-1, 2] > 0.05


def test_counts_weigh_as_repeated_rows_do(rng):
    table = {"from": [0, 0, 1, 1], "to": [0, 1, 0, 1], "times": [9000, 1000, 3000, 7000]}
    logs = mcesid.Logs.from_frame(table, observation="from", next_observation="to", count="times")
    found = factored.fit(logs).predict({"from": [0, 1]})["from"][1]
    np.testing.assert_allclose(found, [0.1, 0.7], atol=0.005)


def test_a_saved_model_answers_alike(rng, tmp_path):
    frame = machines(rng, 100)
    frame.loc[frame.unit < 10, "load"] = np.nan
    frame.to_csv(tmp_path / "logs.csv")
    model = factored.fit(logs_of(frame))
    model.save(tmp_path / "model.mcesid")
    for other in (mcesid.load(tmp_path / "model.mcesid"), pickle.loads(pickle.dumps(model))):
        assert other.summary() == model.summary()
        loss = other.log_loss(other.read_logs(tmp_path / "logs.csv"))
        assert loss == model.log_loss(logs_of(frame))
        assert loss == pytest.approx(model.report.log_loss, rel=SUMMATION_ORDER)
        pd.testing.assert_frame_equal(other.effects(), model.effects())
        question = {"horizon": 4, "reward": lambda wear: wear, "logs": logs_of(frame)}
        assert (
            other.what_if("logged", **question).value == model.what_if("logged", **question).value
        )


def test_a_fit_that_is_cut_short_says_so(rng, monkeypatch):
    monkeypatch.setattr(active_set, "_MAX_FINAL_ITERATIONS", 0)
    monkeypatch.setattr(active_set, "_FINAL_TOLERANCE", 0.0)
    with pytest.warns(McesidWarning, match="did not converge"):
        assert "NOT CONVERGED" in factored.fit(logs_of(machines(rng, 50))).summary()


@pytest.fixture
def ctrl_c_is_heard():
    """A shell starts a background job with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c_is_heard")
def test_an_interrupt_stops_the_factors_that_run_side_by_side(rng, monkeypatch):
    def endless(self):
        while True:
            self._on_progress()

    monkeypatch.setattr(search.Search, "run", endless)
    logs = logs_of(machines(rng, 30))
    before = threading.active_count()
    timer = threading.Timer(0.3, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        factored.fit(logs, threads=2)
    timer.join()
    assert threading.active_count() <= before + 1  # the progress line may keep a monitor


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"history": -1}, "history must be"),
        ({"interactions": "all"}, "interactions must be"),
        ({"interactions": [("wear", "lod")]}, "'lod'.*Choose from"),
        ({"parents": {"load": ["wear"]}}, "'load', which it cannot use"),
        ({"parents": ["wear"]}, "parents must map"),
        ({"monotone": {("wear", "site"): 1}}, "'site' is not one"),
        ({"monotone": {("wear", "load"): 2}}, r"\+1 or -1"),
        ({"monotone": {("wear", "load"): 1}, "parents": {"wear": ["wear"]}}, "in both"),
    ],
)
def test_bad_options_are_refused(rng, options, message):
    with pytest.raises(InputError, match=message):
        factored.fit(logs_of(machines(rng, 30)), **options)


@pytest.mark.parametrize("as_id", [lambda unit: unit, lambda unit: unit + 1000, "unit {}".format])
def test_an_id_is_refused_as_a_covariate(rng, as_id):
    frame = machines(rng, 40)
    with pytest.raises(InputError, match="'name' looks like an id"):
        factored.fit(logs_of(frame.assign(name=frame.unit.map(as_id)), covariates="name"))


def test_bad_rows_are_refused_and_far_ones_warn(rng):
    frame = machines(rng)
    model = factored.fit(logs_of(frame))
    for row, message in [
        (ROW | {"site": "east"}, "'east' for 'site', a level never seen"),
        (ROW | {"load": "high"}, "holds numbers"),
        (ROW | {"colour": 1}, "no column 'colour'"),
        (ROW | {"wear": None}, "no value for 'wear'"),
        ({"wear": 1, "mode": "calm"}, "also needs 'work', 'load'"),
        (ROW | {"wear": [1, 2], "load": [0, 0, 0]}, "same number of rows"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(row)
    with pytest.raises(InputError, match="never seen"):
        model.log_loss(logs_of(frame.replace({"west": "east"})))
    with pytest.raises(InputError, match="lack the model's column 'site'"):
        model.log_loss(logs_of(frame, covariates=["load", "age"]))
    with pytest.warns(McesidWarning, match="'load' reaches 50, far outside"):
        model.predict(ROW | {"load": 50})
    with pytest.raises(InputError, match="factored"):
        mcesid.fit(logs_of(frame), family="discrete")


@pytest.mark.parametrize("mark", [1.0, "yes"])
def test_the_odds_ratio_of_a_ticked_box_is_against_an_empty_one(rng, mark):
    people, steps = 400, 6
    is_ticked = (rng.random(people) < 0.5).repeat(steps)
    frame = pd.DataFrame({"person": np.arange(people).repeat(steps)})
    frame["smoker"] = pd.Series(mark, frame.index).where(is_ticked)
    frame["cough"] = (rng.random(len(frame)) < np.where(is_ticked, 0.75, 0.25)).astype(int)
    logs = mcesid.Logs.from_frame(
        frame, episode="person", observation="cough", covariates=["smoker"]
    )
    row = factored.fit(logs).effects(intervals=True).set_index("input").loc["smoker"]
    assert row.comparing.endswith(" against (empty)")
    standard_error = np.log(row.upper / row.odds_ratio) / 1.96
    true_odds_ratio = (0.75 / 0.25) ** 2
    assert abs(np.log(row.odds_ratio / true_odds_ratio)) < STANDARD_ERRORS * standard_error
    assert row.lower > 1
