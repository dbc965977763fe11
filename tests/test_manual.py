"""The manual's snippets and commands run, on simulated stand-ins for the files that they name."""

import re
import shlex
import shutil
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pandas as pd
import pytest
from minari.data_collector import EpisodeBuffer

import linear
from helpers import transitions
from mcesid.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

pytestmark = pytest.mark.filterwarnings("ignore:.*thin evidence:mcesid.McesidWarning")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    rows = []
    for bus in range(30):
        state = 0
        for _ in range(60):
            replace = int(rng.random() < (state - 45) / 10)
            rows.append((bus, state, replace))
            state = 0 if replace else state + rng.integers(3)
    pd.DataFrame(rows, columns=["bus", "state", "replace"]).to_csv("bus.csv", index=False)
    o, u = linear.run(rng)
    pd.DataFrame(np.column_stack([o[:-1], u]), columns=["level", "flow", "valve"]).to_csv("rig.csv")


def blocks(page):
    # Fewer replicates, to keep the tests quick.
    text = re.sub(r"(bootstrap[= ])200", r"\g<1>20", page.read_text(encoding="utf-8"))
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text.replace("\\\n", " "))


def run_page(page):
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for command in re.findall(r"(?m)^mcesid (.*)", code) if language == "sh" else ():
            assert main(shlex.split(command)) == 0, command
    return names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page):
    run_page(page)
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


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
