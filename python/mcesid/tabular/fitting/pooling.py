"""Partial pooling: each group's model is the fit to all the groups, and a correction of its own.

How large corrections may be is learnt from all the groups together, as in empirical Bayes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln

from mcesid.base.arrays import Floats, ratio
from mcesid.base.checks import is_auto
from mcesid.base.kernels import core, make_team
from mcesid.logs.folds import held_out_shares
from mcesid.logs.grouping import joined
from mcesid.logs.logs import Logs, transitions_of, without_reward
from mcesid.logs.transitions import Transitions
from mcesid.tabular.endings import EndingModel, ending_codes, with_outcomes
from mcesid.tabular.features.automatic import drift_term
from mcesid.tabular.features.blocks import Block
from mcesid.tabular.features.feature_map import compile_terms, make_feature_map
from mcesid.tabular.features.terms import Term
from mcesid.tabular.fitting.ending_fit import arrivals_and_endings
from mcesid.tabular.fitting.fit import fit
from mcesid.tabular.fitting.folds import ENOUGH_HELD_OUT, FOLDS
from mcesid.tabular.fitting.refitting import refitted
from mcesid.tabular.fitting.shared_reward import learn_shared_reward
from mcesid.tabular.fitting.sweeps import (
    SweptFold,
    SweptLikelihood,
    fit_swept_folds,
    has_swept_features,
)
from mcesid.tabular.fitting.validation import penalty_bounds
from mcesid.tabular.learnt_reward import learn_reward
from mcesid.tabular.model import DiscreteModel
from mcesid.tabular.model_data import DiscreteData
from mcesid.tabular.preparation import feature_context

# What describes a group's own logs or features, and not how the shared model is made.
_GROUP_KEYWORDS = "features", "logging_policy", "target", "max_iterations", "tolerance", "seed"
# Groups often differ in how fast they move, which one weight can hold.
_CORRECTIONS = "auto", Block(drift_term)
# For a block that none of the held-out groups has.
_UNTUNED_PENALTY = 1.0
# Of the prior on relative risks. Its shape counts as so many logged endings.
_LEAST_SHAPE, _MOST_SHAPE = 0.5, 1e4
_MOST_MEAN_RISK = 100


class Pool:
    """The shared model and the priors on corrections.

    It pickles, so that other processes can fit groups.
    """

    def __init__(
        self,
        whole: Logs,
        groups: Sequence[Logs],
        options: dict[str, Any],
        on_progress: Callable[[], None],
    ) -> None:
        """`options` are keywords of `fit`."""
        self._shared = shared = fit(whole, **options)._data
        self._options = {name: options[name] for name in _GROUP_KEYWORDS if name in options}
        parts = [_aligned(shared, transitions_of(group)) for group in groups]
        team = make_team(options.get("threads"))
        self._reward = learn_shared_reward(_aligned(shared, transitions_of(whole)), shared, team)
        self._penalties = None
        if is_auto(options.get("features", "auto")):
            self._options["features"] = _CORRECTIONS
            self._penalties = _tuned_penalties(shared, parts, options["seed"], team, on_progress)
        observed, expected = np.stack([_ending_counts(shared, part) for part in parts], axis=1)
        self._risk_priors = np.transpose(list(map(_risk_prior, observed.T, expected.T)))

    def fit(self, logs: Logs, threads: int | None) -> DiscreteModel:
        shared = self._shared
        data = fit(
            # The group's reward is learnt after, with the shared one as its prior.
            without_reward(logs),
            base=DiscreteModel(shared),
            terminal=shared.terminal,
            lookahead=0,
            penalty=self._penalties or "auto",
            threads=threads,
            progress=False,
            **self._options,
        )._data
        assert data.logged is not None
        transitions = _aligned(shared, transitions_of(logs))
        observed, expected = _ending_counts(shared, transitions)
        shapes, rates = self._risk_priors
        risks = (shapes + observed) / (rates + expected)  # the posterior means
        reward = learn_reward(transitions, shared, self._reward, make_team(threads))
        pooled = replace(
            data,
            outcomes=shared.outcomes,
            endings=replace(_with_risks(shared.endings, risks), at_start=data.endings.at_start),
            logged=replace(data.logged, reward=reward, is_pooled=True, shared_reward=self._reward),
        )
        return DiscreteModel(pooled, logs)


def _aligned(shared: DiscreteData, transitions: Transitions) -> Transitions:
    transitions = transitions.in_spaces(shared.states, shared.actions).stopped_at(shared.terminal)
    return with_outcomes(transitions, shared.outcomes)


class _Penalties(dict[str, float]):
    """By block. It claims every name, since a group may have blocks that were not tuned."""

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> float:
        return _UNTUNED_PENALTY


def _tuned_penalties(
    shared: DiscreteData,
    parts: list[Transitions],
    seed: int,
    team: "core.Team",
    on_progress: Callable[[], None],
) -> dict[str, float] | None:
    """For all the corrections, on a held-out part of each of enough groups. None if that fails."""
    held_out_by_group: dict[int, Floats] = {}
    held_out_count = 0.0
    for group in np.random.default_rng(seed).permutation(len(parts)):
        part = parts[group]
        if held_out_count >= ENOUGH_HELD_OUT or not part.is_move.any():
            continue
        # The first fold, unless the group is too small to have any.
        for shares in held_out_shares(part, FOLDS, seed)[:1]:
            held_out_by_group[group] = shares
            held_out_count += shares @ part.count
    if not held_out_by_group:
        return None
    training = list(parts)
    for group, shares in held_out_by_group.items():
        training[group] = parts[group].weighted_subset(1.0 - shares)
    base = refitted(shared, joined(training), team, on_progress)

    problems = {}
    for group in held_out_by_group:
        context, base_terms = feature_context(base, "auto", base, parts[group])
        terms = {term.name: term for term in compile_terms(_CORRECTIONS, context)}
        problems[group] = context, base_terms, terms
    blocks = {name: term for *_, terms in problems.values() for name, term in terms.items()}
    no_keys = np.zeros(0, dtype=np.int64)
    folds = []
    for group, (context, base_terms, terms) in problems.items():
        on_progress()
        all_terms = [terms.get(name) or Term.of_logged(name, "link", no_keys) for name in blocks]
        features = make_feature_map(all_terms, base_terms, context)
        if not has_swept_features(features):
            return None
        moves = context.transitions
        shares = held_out_by_group[group][parts[group].is_move]
        assert moves is not None
        likelihood = SweptLikelihood(features, moves, features.layout.affinity)
        counts = (moves.entry_totals(moves.count * share) for share in (1.0 - shares, shares))
        folds.append(SweptFold(likelihood, *counts))
    initial = np.ones(len(blocks))
    bounds = penalty_bounds(list(blocks.values()), initial)
    penalties, _, _ = fit_swept_folds(
        folds, initial, bounds, team.threads, make_team(1), on_progress
    )
    return _Penalties(zip(blocks, penalties.tolist(), strict=True))


def _ending_counts(shared: DiscreteData, transitions: Transitions) -> Floats:
    """[2, ways]: the endings that were logged, and that the shared model expects.

    The ways are each outcome of an action, and then ending on arrival.
    """
    endings = shared.endings
    ways = endings.action_outcomes
    counts = np.zeros((2, ways + 1))
    counts[0, :ways] = np.bincount(ending_codes(transitions), transitions.count, ways + 1)[1:]
    counts[1, :ways] = transitions.visits().ravel() @ endings.by_row
    arrivals, ended = arrivals_and_endings(transitions, shared.terminal)
    counts[:, ways] = ended.sum(), (arrivals * (1 - endings.survival)).sum()
    return counts


def _risk_prior(observed: Floats, expected: Floats) -> tuple[float, float]:
    """The shape and rate of the gamma distribution of the groups' relative risks of one ending.

    They maximise the marginal likelihood. Moments would give too little weight to the risky groups,
    whose episodes are short.
    """
    if not observed.any() or not expected.any():
        return _MOST_SHAPE, _MOST_SHAPE

    def loss(log_parameters: Floats) -> float:
        shape, mean = np.exp(log_parameters)
        rate = shape / mean
        posterior = gammaln(shape + observed) - (shape + observed) * np.log(rate + expected)
        prior = gammaln(shape) - shape * np.log(rate)
        return float((prior - posterior).sum())

    bounds = np.log([(_LEAST_SHAPE, _MOST_SHAPE), (1 / _MOST_MEAN_RISK, _MOST_MEAN_RISK)])
    shape, mean = np.exp(minimize(loss, np.zeros(2), method="Powell", bounds=bounds).x)
    return shape, shape / mean


def _with_risks(endings: EndingModel, risks: Floats) -> EndingModel:
    """The odds of each way of ending are multiplied, so that probabilities stay below 1."""
    by_action = endings.by_action * risks[:-1]
    by_action /= (endings.going_on + by_action.sum(axis=2))[..., None]
    ending = (1 - endings.survival) * risks[-1]
    return replace(
        endings, by_action=by_action, survival=ratio(endings.survival, endings.survival + ending)
    )
