"""Running a manual's snippets, on simulated stand-ins for the files that they name."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import linear
from mcesid.cli.main import main

ROOT = Path(__file__).parents[1]


def write_files(rng):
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


def run_snippets(snippets, page):
    """The names that the Python blocks define."""
    names = {}
    for language, code in snippets:
        if language == "python":
            exec(compile(code, page, "exec"), names)
        else:
            assert main(shlex.split(code)) == 0, code
    return names
