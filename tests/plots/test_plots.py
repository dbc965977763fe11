import io
from html.parser import HTMLParser

import numpy as np
import pytest

import linear
import mcesid
from helpers import STANDARD_ERRORS, random_system, ring_logs, seed_from
from mcesid import plots

HOSTILE = ["=1+1", "<b>", r"$\bad{$", "_x", "日本"]
ROUNDING = 1e-12


def tags_and_text(path):
    tags = []
    texts = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(path.read_text(encoding="utf-8"))
    return tags, "".join(texts)


@pytest.mark.slow
def test_a_page_is_self_contained_and_labels_stay_text(rng, tmp_path):
    truth = random_system(rng, state_space=HOSTILE, action_space=["<script>", "$"])
    logs = truth.simulate(np.full((5, 2), 0.5), horizon=5)
    model = mcesid.fit(logs)
    forecast = model.what_if("logged", horizon=5, reward=np.ones(5), baseline="logged")
    plots.report(model, tmp_path / "page.html", logs=logs, forecast=forecast, title="<i>")
    tags, text = tags_and_text(tmp_path / "page.html")
    assert not {"b", "i", "script", "link"} & {tag for tag, _ in tags}
    assert [attributes["src"][:10] for tag, attributes in tags if tag == "img"] == [
        "data:image"
    ] * 8
    assert all(label in text for label in ("<b>", "<script>", "=1+1", "日本"))


@pytest.mark.slow
def test_a_gaussian_page_and_its_bands(rng, tmp_path):
    logs = linear.logs_of(linear.run(rng))
    model = mcesid.gaussian.fit(logs)
    forecast = model.what_if(np.ones(20))
    plots.report(model, tmp_path / "page.html", logs=logs, forecast=forecast)
    assert [tag for tag, _ in tags_and_text(tmp_path / "page.html")[0]].count("img") == 7
    np.testing.assert_array_equal(
        plots.forecast(forecast).axes[1].lines[0].get_ydata(), forecast.mean[:, 1]
    )


def test_the_true_system_is_calibrated_and_another_is_not(rng):
    truth = random_system(rng)
    other = random_system(rng)
    logs = truth.simulate(np.full((5, 2), 0.5), episodes=2000, seed=seed_from(rng))

    def largest_error(model):
        predicted, observed, cases = model._charts().reliability(logs)
        assert cases.sum() == 5 * logs.n_transitions
        deviations = np.sqrt(predicted * (1 - predicted) * cases)
        return (abs(observed - predicted) * cases / deviations.clip(min=1)).max()

    assert largest_error(truth) < STANDARD_ERRORS < largest_error(other)


@pytest.mark.slow
def test_a_large_space_is_drawn_in_blocks(rng):
    logs = ring_logs(5000, 100, rng)
    model = mcesid.fit(logs, mcesid.features.displacement(2), lookahead=0)
    figure = plots.transitions(model)
    figure.savefig(io.BytesIO())
    image = figure.axes[0].images[0].get_array()
    block = len(model.states) // len(image)  # each is drawn from its first state
    with pytest.warns(mcesid.McesidWarning, match="never show"):
        rows = model.predict(list(model.states[::block]), 0)
    expected = rows.reshape(len(rows), -1, block).sum(axis=2)
    np.testing.assert_allclose(image.T, np.clip(expected, image.min(), None), atol=ROUNDING)
    assert np.nansum(plots.evidence(model).axes[0].images[0].get_array()) == pytest.approx(
        logs.n_transitions
    )
