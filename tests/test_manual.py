"""The manual's snippets and commands run."""

import gymnasium
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

from helpers import transitions
from manual import ROOT, broken_links, run_page

# The worked pages have tests of their own, which run them.
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*thin evidence:mcesid.McesidWarning"),
    pytest.mark.usefixtures("manual_files"),
    pytest.mark.slow,
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page):
    run_page(page)
    assert broken_links(page) == []


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_the_minari_recipe(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    steps = {"rewards": [0.0, 1.0], "terminations": [False, True], "truncations": [False, False]}
    dataset = minari.create_dataset_from_buffers(
        "walk-v0",
        [
            EpisodeBuffer(
                observations=np.array([5, 6, 7]), actions=np.array([-1, 0]), infos={}, **steps
            )
        ],
        observation_space=gymnasium.spaces.Discrete(4, start=5),
        action_space=gymnasium.spaces.Discrete(2, start=-1),
    )
    logs = run_page(ROOT / "docs/bridges.md")["logs_of"](dataset)
    assert (logs.states, transitions(logs)) == ([5, 6, 7, 8], [(5, -1, 6), (6, 0, 7)])
    assert logs.to_frame().terminated.tolist() == [False, False, True]
