"""LightGBM with a model for each column, by the same chain rule as a factored model.

Each column takes the best, on a fifth of the training episodes, of 6 or 24 leaves and of the level
or the move as its target. It is then refitted to all of them, for the best number of rounds.
"""

import itertools
from functools import partial
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd

_SETTINGS = {"learning_rate": 0.1, "lambda_l2": 10, "min_data_in_leaf": 30, "verbose": -1}
_LEAVES = 6, 24
_IDLE_ROUNDS = 10
_MOST_ROUNDS = 2000
_LEAST_PROBABILITY = 1e-6  # for a class that training never saw


class _Trial(NamedTuple):
    validation_loss: float
    settings: dict
    rounds: int
    codes: np.ndarray
    classes: pd.Index


def _transitions(panel):
    """A row a transition, with labels as categories, and `next_` and earlier columns."""
    columns = panel.columns
    frame = panel.frame.copy()
    observations = columns["observation"]
    action = columns["action"]
    for name, edges in columns.get("bins", {}).items():
        frame[name] = np.digitize(frame[name], edges[1:-1])
    names = [*observations, action, *columns["covariates"]]
    table = frame[names].apply(
        lambda column: column if column.dtype.kind in "iuf" else column.astype("category")
    )
    episodes = table.groupby(frame[columns["episode"]])
    parts = [episodes[observations].shift(-1).add_prefix("next_")]
    for lag in range(1, panel.history + 1):
        parts.append(episodes[[*observations, action]].shift(lag).add_suffix(f"_{lag}"))
    table = pd.concat([table, *parts], axis=1)
    return table[parts[0].notna().all(axis=1)]


def _loss(booster, classes, inputs, target):
    codes = classes.get_indexer(target)
    probabilities = booster.predict(inputs)[np.arange(len(target)), codes]
    probabilities[codes < 0] = 0
    return -np.log2(probabilities.clip(min=_LEAST_PROBABILITY)).mean()


def _try(inputs, target, is_validation, leaves, threads):
    codes, classes = pd.factorize(target)
    settings = _SETTINGS | {
        "objective": "multiclass",
        "num_class": len(classes),
        "num_leaves": leaves,
        "num_threads": threads,
    }
    training = lightgbm.Dataset(inputs[~is_validation], codes[~is_validation])
    booster = lightgbm.train(
        settings,
        training,
        _MOST_ROUNDS,
        [training.create_valid(inputs[is_validation], codes[is_validation])],
        callbacks=[lightgbm.early_stopping(_IDLE_ROUNDS, verbose=False)],
    )
    loss = booster.best_score["valid_0"]["multi_logloss"]
    return _Trial(loss, settings, booster.best_iteration, codes, classes)


def fit(panel, threads):
    """Gives a function for the held-out loss, in bits a transition."""
    table = _transitions(panel)
    observations = panel.columns["observation"]
    is_test = panel.is_test[table.index].to_numpy()
    episodes = pd.factorize(panel.frame[panel.columns["episode"]][table.index][~is_test])[0]
    is_validation = episodes % 5 == 0
    scorers = []
    for index, name in enumerate(observations):
        inputs = table.drop(columns=[f"next_{later}" for later in observations[index:]])
        targets = [table[f"next_{name}"].astype(object)]
        if table[name].dtype != "category":
            targets.append(table[f"next_{name}"] - table[name])
        train = inputs[~is_test]
        trials = [
            (_try(train, target[~is_test], is_validation, leaves, threads), target)
            for target, leaves in itertools.product(targets, _LEAVES)
        ]
        best, target = min(trials, key=lambda pair: pair[0].validation_loss)
        booster = lightgbm.train(best.settings, lightgbm.Dataset(train, best.codes), best.rounds)
        scorers.append(partial(_loss, booster, best.classes, inputs[is_test], target[is_test]))
    return lambda: sum(score() for score in scorers)
