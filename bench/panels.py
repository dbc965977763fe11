"""The public panels that factored models are measured on, split into training and test rows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import mcesid


@dataclass
class Panel:
    frame: pd.DataFrame
    is_test: pd.Series
    columns: dict
    history: int = 0

    def logs(self, is_test):
        return mcesid.Logs.from_frame(self.frame[self.is_test == is_test], **self.columns)


def credit(folder, history=0):
    frame = pd.read_csv(Path(folder, "credit/credit.csv"))
    columns = {
        "episode": "customer",
        "step": "month",
        "observation": ["status", "use"],
        "action": "payment",
        "covariates": ["limit", "age", "education"],
    }
    return Panel(frame, frame.customer % 4 == 0, columns, history)


def bridges(folder):
    frame = pd.read_csv(Path(folder, "bridges/bridges.csv"))
    columns = {
        "episode": "bridge",
        "step": "year",
        "observation": ["bci"],
        "action": "work",
        "covariates": ["year", "gap", "built", "spans", "length"],
        "bins": {"bci": np.append(0, np.arange(50, 101, 2.5))},
        "gaps": "join",
    }
    return Panel(frame, frame.bridge % 4 == 0, columns)


def rock_paper_scissors(folder):
    frame = pd.read_csv(Path(folder, "rps/rps.csv"))
    frame = frame[frame.human_move.isin(["rock", "paper", "scissors"])]
    columns = {
        "episode": "game",
        "step": "round_index",
        "observation": ["human_move"],
        "action": "bot_move",
        "covariates": ["bot_strategy", "round_index"],
        "gaps": "join",
    }
    return Panel(frame, frame.game.isin(frame.game.unique()[::4]), columns, history=2)


def all_panels(folder):
    return {
        "credit": credit(folder),
        "credit, one earlier step": credit(folder, history=1),
        "bridges": bridges(folder),
        "rock-paper-scissors, two earlier steps": rock_paper_scissors(folder),
    }
