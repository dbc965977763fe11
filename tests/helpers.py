"""Small systems and logs that several test files use."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd

import mcesid
from reference import random_policy

FIXTURES = Path(__file__).parent / "fixtures"


def transitions(logs):
    """Every logged (observation, action, next observation), in a fixed order."""
    rows = logs.to_frame()
    seen = rows.observation.tolist()
    triples = zip(seen[:-1], rows.action.tolist()[:-1], seen[1:], strict=True)
    return sorted((triple for triple in triples if pd.isna(triple[1]) is not True), key=str)


def random_system(rng, states=5, actions=2, **options):
    return mcesid.DiscreteModel.from_matrix(random_policy(rng, states, actions, states), **options)


def random_logs(rng, states=5, actions=2, episodes=30, horizon=8):
    policy = random_policy(rng, states, actions)
    return random_system(rng, states, actions).simulate(policy, horizon=horizon, episodes=episodes)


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
