"""Reading simulated logs by each route, as far as the counts that a fit starts from.

`python bench/reading.py OTHER_PYTHON` takes turns with the mcesid that another interpreter has.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import mcesid
from apart import measure
from mcesid.logs.logs import transitions_of

ROWS = 2_000_000
EPISODE_LENGTH = 40
COLUMNS = {"observation": "state", "action": "action", "episode": "episode", "step": "step"}


def table():
    rng = np.random.default_rng(0)
    episode, step = np.divmod(np.arange(ROWS), EPISODE_LENGTH)
    action = rng.integers(4, size=ROWS)
    state = (action + rng.integers(-5, 4, ROWS)).cumsum() % 1000
    done = (step == EPISODE_LENGTH - 1) & (episode % 2 == 0)
    columns = {"episode": episode, "step": step, "state": state, "action": action, "done": done}
    return pd.DataFrame(
        columns | {"x": state % 30, "y": state // 30, "level": rng.normal(size=ROWS)}
    )


def routes(folder):
    frame = pd.read_parquet(folder / "logs.parquet")
    ended = frame.assign(action=frame.action.mask(frame.done))
    states = frame["state"].to_numpy().reshape(-1, EPISODE_LENGTH)
    actions = frame["action"].to_numpy().reshape(-1, EPISODE_LENGTH)
    from_frame = mcesid.Logs.from_frame
    return {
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


def reading(folder, name):
    read = routes(folder)[name]

    def read_and_count():
        return transitions_of(read()).visits()

    task = read if "real-valued" in name else read_and_count
    return task, lambda _: None


def main():
    pythons = [sys.executable, *sys.argv[1:]]
    print(f"Seconds for {ROWS:,} rows:", *pythons)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        table().to_parquet(folder / "logs.parquet")
        table()[list(COLUMNS.values())].to_csv(folder / "logs.csv", index=False)
        for name in routes(folder):
            readings = measure(reading, (folder, name), pythons=pythons, patience=5)
            print(f"{name:<22}", *(f"{measured.seconds:6.2f}" for measured in readings), flush=True)


if __name__ == "__main__":
    main()
