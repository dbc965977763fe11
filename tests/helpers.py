"""Small systems and logs that several test files use."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd

import mcesid
from mcesid.logs.logs import complete_cases, transitions_of
from mcesid.tabular.endings import ending_codes
from mcesid.tabular.fitting.ending_fit import fit_survival
from mcesid.tabular.learnt_reward import LoggedRewards
from reference import random_policy

FIXTURES = Path(__file__).parent / "fixtures"
INPUTS = Path(__file__).parent / "inputs"  # simulated files that are easy to misread
STANDARD_ERRORS = 4.5  # exceeded by chance about once in 100,000 checks


def transitions(logs):
    """Every logged (observation, action, next observation), in a fixed order."""
    rows = complete_cases(logs).to_frame()
    seen = rows.observation.tolist()
    triples = zip(seen[:-1], rows.action.tolist()[:-1], seen[1:], strict=True)
    return sorted((triple for triple in triples if pd.isna(triple[1]) is not True), key=str)


def random_system(rng, states=5, actions=2, **options):
    return mcesid.DiscreteModel.from_matrix(random_policy(rng, states, actions, states), **options)


def random_logs(rng, states=5, actions=2, episodes=30, horizon=8):
    policy = random_policy(rng, states, actions)
    system = random_system(rng, states, actions)
    return system.simulate(policy, horizon=horizon, episodes=episodes, seed=seed_from(rng))


def ring_logs(states, episodes, rng):
    """A walk on a ring, which action 1 pushes forward."""
    actions = rng.integers(2, size=(episodes, 20))
    moves = np.column_stack(
        [rng.integers(states, size=episodes), actions + rng.integers(-1, 2, actions.shape)]
    )
    return mcesid.Logs.from_arrays(moves.cumsum(axis=1) % states, actions, state_space=states)


def run_python(program, *arguments, **options):
    """The output of a program in a new process, which must succeed."""
    command = [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def facts(logs):
    """All that an enumerated model learns from the complete steps of logs."""
    logged = transitions_of(complete_cases(logs))
    keys = (logged.row * (len(logs.states) + 1) + logged.next + 1) * 9 + ending_codes(logged)
    keys, entry = np.unique(keys, return_inverse=True)
    found = [
        keys,
        np.bincount(entry, logged.count),
        logged.initial(),
        logged.visits(logged.count * logged.logged_by[logged.segment]),
        fit_survival(logged, np.zeros(len(logs.states), dtype=bool), by_action=True),
    ]
    if (paid := LoggedRewards.of(logged)) is not None:
        found.append(np.bincount(paid.row, paid.count * paid.reward).round(6))
    counts = logs.n_episodes, logs.n_transitions, logged.is_start_known
    ended = np.flatnonzero(logged.terminated & (logged.lengths > 0))
    by_outcome = (
        pd.Series(logged.weight[ended])
        .groupby(np.array(logged.outcomes or [""])[logged.outcome[ended]])
        .sum()
    )
    return (
        logs.states,
        logs.actions,
        by_outcome.to_dict(),
        counts,
        [array.tolist() for array in found],
    )


def written(frame, folder, parts):
    for index, part in enumerate(np.array_split(np.arange(len(frame)), parts)):
        frame.iloc[part].to_parquet(folder / f"part.{index}.parquet", row_group_size=50)
    return folder


def counts_of(logs):
    """[S, A, S]."""
    logged = transitions_of(logs)
    counts = np.zeros((len(logs.states), len(logs.actions), len(logs.states)))
    np.add.at(counts, (logged.source, logged.action, logged.next), logged.count)
    return counts


def without_logs(model):
    """The same model, which answers from its parameters alone."""
    return type(model)(model._data)


def seed_from(rng):
    return int(rng.integers(2**31))
