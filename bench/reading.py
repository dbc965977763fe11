"""Reading simulated logs by each route, as far as the counts that a fit starts from.

`python bench/reading.py OTHER_PYTHON` takes turns with the mcesid that another interpreter has.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import mcesid

ROWS, EPISODE, ROUNDS = 2_000_000, 40, 7
COLUMNS = {"observation": "state", "action": "action", "episode": "episode", "step": "step"}


def table():
    rng = np.random.default_rng(0)
    episode, step = np.divmod(np.arange(ROWS), EPISODE)
    action = rng.integers(4, size=ROWS)
    state = (action + rng.integers(-5, 4, ROWS)).cumsum() % 1000
    done = (step == EPISODE - 1) & (episode % 2 == 0)
    columns = {"episode": episode, "step": step, "state": state, "action": action, "done": done}
    return pd.DataFrame(
        columns | {"x": state % 30, "y": state // 30, "level": rng.normal(size=ROWS)}
    )


def seconds(folder):
    frame = pd.read_parquet(folder / "logs.parquet")
    ended = frame.assign(action=frame.action.mask(frame.done))
    states, actions = (frame[own].to_numpy().reshape(-1, EPISODE) for own in ("state", "action"))
    from_frame = mcesid.Logs.from_frame
    routes = {
        "CSV": lambda: mcesid.read_logs(folder / "logs.csv", **COLUMNS),
        "Parquet": lambda: mcesid.read_logs(folder / "logs.parquet", **COLUMNS),
        "Frame": lambda: from_frame(frame, **COLUMNS),
        "Frame, two columns": lambda: from_frame(frame, **COLUMNS | {"observation": ["x", "y"]}),
        "Frame, with endings": lambda: from_frame(
            ended, **COLUMNS, terminated="done", reward="level"
        ),
        "Frame, real-valued": lambda: from_frame(frame, **COLUMNS | {"observation": "level"}),
        "Arrays": lambda: mcesid.Logs.from_arrays(states, actions[:, :-1]),
        "By parts": lambda: mcesid.reduce_logs(folder / "logs.parquet", **COLUMNS),
    }
    found = {}
    for name, read in routes.items():
        began = time.perf_counter()
        logs = read()
        if "real" not in name:
            logs._record.visits()
        found[name] = time.perf_counter() - began
    return found


def main():
    if sys.argv[1:2] == ["--once"]:
        print(json.dumps(seconds(Path(sys.argv[2]))))
        return
    pythons, rounds = [sys.executable, *sys.argv[1:]], []
    with tempfile.TemporaryDirectory() as folder:
        table().to_parquet(Path(folder) / "logs.parquet")
        table()[list(COLUMNS.values())].to_csv(Path(folder) / "logs.csv", index=False)
        for _ in range(ROUNDS):
            commands = ([python, __file__, "--once", folder] for python in pythons)
            rounds.append([json.loads(subprocess.check_output(own)) for own in commands])
    print(f"Seconds for {ROWS:,} rows:", *pythons)
    for name in rounds[0][0]:
        medians = (statistics.median(own[i][name] for own in rounds) for i in range(len(pythons)))
        print(f"{name:<22}", *(f"{median:6.2f}" for median in medians))


if __name__ == "__main__":
    main()
