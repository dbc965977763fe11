"""Counting 100 million simulated rows of Parquet, whose episodes span the files."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import mcesid
from apart import measure
from mcesid.logs.logs import transitions_of

FILES = 50
ROWS_A_FILE = 2_000_000
EPISODE_LENGTH = 37
STATES = 1000
COLUMNS = {"observation": "state", "action": "action", "episode": "episode", "step": "step"}


def write(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for index in range(FILES):
        episode, step = np.divmod(index * ROWS_A_FILE + np.arange(ROWS_A_FILE), EPISODE_LENGTH)
        action = rng.integers(4, size=ROWS_A_FILE)
        state = (action + rng.integers(-5, 4, ROWS_A_FILE)).cumsum() % STATES
        pd.DataFrame(
            {"episode": episode, "step": step, "state": state, "action": action}
        ).to_parquet(folder / f"part.{index}.parquet")


def reducing(folder: Path):
    return lambda: mcesid.reduce_logs(folder, **COLUMNS), str


def entries_and_counts(logs: mcesid.Logs):
    transitions = transitions_of(logs)
    return transitions.entries[0], np.bincount(transitions.entries[1], transitions.count)


def compare(files: list[Path]) -> str:
    whole = mcesid.Logs.from_frame(pd.concat(map(pd.read_parquet, files)), **COLUMNS)
    by_parts = mcesid.reduce_logs(files, **COLUMNS)
    np.testing.assert_equal(entries_and_counts(whole), entries_and_counts(by_parts))
    return f"{len(files)} files give exactly the counts of the in-memory path."


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(folder)
        [result] = measure(reducing, (folder,))
        print(f"{result.summary}: {result.seconds:.0f} s, with a peak of {result.gigabytes:.2f} GB")
        print(compare([folder / f"part.{index}.parquet" for index in range(3)]))


if __name__ == "__main__":
    main()
