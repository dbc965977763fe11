"""LightGBM with a model for each column, by the same chain rule as a factored model.

Each column takes the best, on a fifth of the training episodes, of 6 or 24 leaves and of the level
or the move as its target. It is then refitted to all of them, for the best number of rounds.
"""

import itertools

import lightgbm
import numpy as np
import pandas as pd

_SETTINGS = {"learning_rate": 0.1, "lambda_l2": 10, "min_data_in_leaf": 30, "verbose": -1}
_LEAVES, _IDLE_ROUNDS, _MOST_ROUNDS = (6, 24), 10, 2000
_LEAST_PROBABILITY = 1e-6  # for a class that training never saw


def _transitions(panel):
    """A row a transition, with labels as categories, and `next_` and earlier columns."""
    columns, frame = panel.columns, panel.frame.copy()
    observations, action = columns["observation"], columns["action"]
    for name, edges in columns.get("bins", {}).items():
        frame[name] = np.digitize(frame[name], edges[1:-1])
    names = [*observations, action, *columns["covariates"]]
    table = frame[names].apply(
        lambda own: own if own.dtype.kind in "iuf" else own.astype("category")
    )
    episodes = table.groupby(frame[columns["episode"]])
    parts = [episodes[observations].shift(-1).add_prefix("next_")]
    for lag in range(1, panel.history + 1):
        parts.append(episodes[[*observations, action]].shift(lag).add_suffix(f"_{lag}"))
    table = pd.concat([table, *parts], axis=1)
    return table[parts[0].notna().all(axis=1)]


def _loss(booster, classes, inputs, target):
    chances, places = booster.predict(inputs), classes.get_indexer(target)
    found = chances[np.arange(len(target)), places] * (places >= 0)
    return -np.log2(found.clip(min=_LEAST_PROBABILITY)).mean()


def fit(panel, threads):
    """Gives a function for the held-out loss, in bits a transition."""
    table, observations = _transitions(panel), panel.columns["observation"]
    is_test = panel.is_test[table.index].to_numpy()
    episodes = pd.factorize(panel.frame[panel.columns["episode"]][table.index][~is_test])[0]
    is_check, scorers = episodes % 5 == 0, []
    for place, name in enumerate(observations):
        inputs = table.drop(columns=[f"next_{own}" for own in observations[place:]])
        targets = [table[f"next_{name}"].astype(object)]
        if table[name].dtype != "category":
            targets.append(table[f"next_{name}"] - table[name])
        train, trials = inputs[~is_test], []
        for target, leaves in itertools.product(targets, _LEAVES):
            codes, classes = pd.factorize(target[~is_test])
            settings = _SETTINGS | {
                "objective": "multiclass",
                "num_class": len(classes),
                "num_leaves": leaves,
                "num_threads": threads,
            }
            known = lightgbm.Dataset(train[~is_check], codes[~is_check])
            booster = lightgbm.train(
                settings,
                known,
                _MOST_ROUNDS,
                [known.create_valid(train[is_check], codes[is_check])],
                callbacks=[lightgbm.early_stopping(_IDLE_ROUNDS, verbose=False)],
            )
            score = booster.best_score["valid_0"]["multi_logloss"]
            trials.append((score, settings, booster.best_iteration, codes, classes, target))
        _, settings, rounds, codes, classes, target = min(trials, key=lambda own: own[0])
        booster = lightgbm.train(settings, lightgbm.Dataset(train, codes), rounds)
        scorers.append((booster, classes, inputs[is_test], target[is_test]))
    return lambda: sum(_loss(*own) for own in scorers)
