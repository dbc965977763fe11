"""The schema of a discrete model."""

import math
from dataclasses import asdict

import numpy as np
import pandas as pd

from mcesid.base.checks import number_in, require_squarable, whole_number
from mcesid.base.kernels import make_team
from mcesid.evaluation.diagnosis import MOST_COMPARED_STEPS
from mcesid.evaluation.memory_tests import Finding
from mcesid.formats.common import (
    Document,
    array_if_in,
    array_in,
    as_tuples,
    optional,
    probabilities_if_in,
    probabilities_in,
    read_axis,
    read_clock,
    read_label_list,
    read_matrix,
    read_reading,
    read_report,
    read_steps,
    write_axis,
    write_clock,
    write_matrix,
    write_reading,
    write_report,
)
from mcesid.logs.groups import EpisodeGroups
from mcesid.logs.segments import ENDED
from mcesid.spaces.space import Space
from mcesid.specs.reward_tables import SeparableReward
from mcesid.tabular.dynamics.storage import read_dynamics, write_dynamics
from mcesid.tabular.endings import EndingModel
from mcesid.tabular.evaluation.diagnosis import REMEDIES, CountedLogs, SavedTests
from mcesid.tabular.evaluation.saved_counts import (
    MAY_HAVE_ENDED,
    NO_STEP,
    SavedCounts,
    StepCounts,
    start_counts,
)
from mcesid.tabular.features.affinity import Similarity
from mcesid.tabular.features.classes import ClassAffinity
from mcesid.tabular.features.feature_map import FeatureMap
from mcesid.tabular.features.layouts import Layout
from mcesid.tabular.features.terms import Term
from mcesid.tabular.model_data import DiscreteData, FitSettings, Guarantee, LogSummary
from mcesid.tabular.unseen_steps import Gaps, UnseenSteps


def write_space(space: Space) -> Document:
    return {"axes": list(map(write_axis, space.axes)), "grid": space.grid, "columns": space.names}


def read_space(document: Document, role: str) -> Space:
    axes = tuple(map(read_axis, document["axes"]))
    names = tuple(map(str, document["columns"]))
    space = Space(role, axes, as_tuples(document.get("grid")), names=names)
    if math.prod(whole_number(size, "grid") for size in space.shape) != len(space):
        raise ValueError("the grid does not match the labels")
    return space


def _write_term(term: Term) -> Document:
    return {
        "name": term.name,
        "kind": term.kind,
        "design": write_matrix(term.design),
        "keys": term.keys,
        "next_attributes": term.next_attributes,
        "logged_only": term.logged_only,
        "automatic": term.is_automatic,
    }


def _read_term(document: Document) -> Term:
    return Term(
        document["name"],
        document["kind"],
        read_matrix(document["design"]),
        document.get("keys"),
        document.get("next_attributes"),
        bool(document["logged_only"]),
        bool(document.get("automatic")),
    )


def _write_features(features: FeatureMap) -> Document:
    return {
        "grid": features.shape,
        "terms": list(map(_write_term, features.terms)),
        "base_terms": list(map(_write_term, features.base_terms)),
    }


def _read_features(document: Document, layout: Layout) -> FeatureMap:
    terms, base_terms = (list(map(_read_term, document[key])) for key in ("terms", "base_terms"))
    return FeatureMap(layout, tuple(document["grid"]), terms, base_terms)


def _write_reward(reward: SeparableReward) -> Document:
    return {
        "for_row": reward.for_row,
        "on_arrival": reward.on_arrival,
        "on_ending": reward.on_ending,
    }


def _read_reward(document: Document, shape: tuple[int, int, int]) -> SeparableReward:
    return SeparableReward(
        array_in(document, "for_row", shape[:2]),
        array_in(document, "on_arrival", shape[:1]),
        array_if_in(document, "on_ending", shape),
    )


def _write_endings(endings: EndingModel) -> Document:
    by_action = {"chances": endings.by_action, "penalties": list(endings.penalties.items())}
    return {
        "survival": endings.survival,
        "outcome_shares": endings.outcome_shares,
        "ending_at_start": endings.at_start,
        "endings": by_action if endings.action_outcomes else None,
    }


def _read_endings(document: Document, shape: tuple[int, int, int]) -> EndingModel:
    states, actions, outcomes = shape
    by_action = np.zeros((states, actions, 0))
    penalties = {}
    if document.get("endings") is not None:
        by_action = array_in(document["endings"], "chances", shape)
        penalties = dict(document["endings"]["penalties"])
    if by_action.min(initial=0) < 0 or by_action.sum(axis=2).max() > 1 + 1e-8:
        raise ValueError("the endings are no probabilities")
    survival_rows = actions if len(document["survival"]) > 1 else 1
    survival = probabilities_in(document, "survival", (survival_rows, states))
    outcome_shares = probabilities_if_in(document, "outcome_shares", (states, outcomes))
    at_start = probabilities_if_in(document, "ending_at_start", (states,))
    return EndingModel(by_action, survival, outcome_shares, penalties, at_start)


def _write_logged(logged: LogSummary) -> Document:
    return {
        "episodes": logged.episodes,
        "visits": logged.visits,
        "policy": logged.policy,
        "policies": list(logged.policies.items()),
        "reward": optional(_write_reward, logged.reward),
        "reading": optional(write_reading, logged.reading),
        "start_known": logged.is_start_known,
        "clock": optional(write_clock, logged.clock),
        "longest_episode": logged.longest_episode,
        "final_step": logged.final_step,
        "pooled": logged.is_pooled,
        "shared_reward": optional(_write_reward, logged.shared_reward),
    }


def _read_logged(document: Document, shape: tuple[int, int, int]) -> LogSummary:
    return LogSummary(
        episodes=document["episodes"],
        visits=array_in(document, "visits", shape[:2]),
        policy=probabilities_in(document, "policy", shape[:2]),
        policies={as_tuples(name): policy for name, policy in document["policies"]},
        reward=optional(_read_reward, document.get("reward"), shape),
        reading=optional(read_reading, document.get("reading")),
        is_start_known=bool(document.get("start_known", True)),
        clock=optional(read_clock, document.get("clock")),
        longest_episode=read_steps(document, "longest_episode"),
        final_step=read_steps(document, "final_step"),
        is_pooled=bool(document.get("pooled")),
        shared_reward=optional(_read_reward, document.get("shared_reward"), shape),
    )


def _write_similarity(similarity: Similarity) -> Document:
    return {
        "attributes": similarity.attributes,
        "position_penalty": similarity.position_penalty,
        "bilinear_penalty": similarity.bilinear_penalty,
    }


def _read_similarity(document: Document, states: int) -> Similarity:
    return Similarity(
        array_in(document, "attributes", (states, None)),
        float(document["position_penalty"]),
        float(document["bilinear_penalty"]),
    )


def _write_settings(settings: FitSettings) -> Document:
    return {
        "features": _write_features(settings.features),
        "penalties": settings.penalties,
        "lookahead": settings.lookahead,
        "logger_given": settings.is_logging_policy_given,
        "target": settings.target,
        "similarity": optional(_write_similarity, settings.similarity),
        "class_penalties": settings.class_penalties,
    }


def _read_settings(document: Document, layout: Layout) -> FitSettings:
    features = _read_features(document["features"], layout)
    return FitSettings(
        features,
        array_in(document, "penalties", (len(features.terms),)),
        document["lookahead"],
        document["logger_given"],
        document.get("target"),
        optional(_read_similarity, document.get("similarity"), layout.support.states),
        array_if_in(document, "class_penalties", (None,)),
    )


def _write_guarantee(guarantee: Guarantee) -> Document:
    features = guarantee.features
    return {
        "features": _write_features(features) if isinstance(features, FeatureMap) else features,
        "entropy": guarantee.entropy,
        "certificate": guarantee.certificate,
        "guessing": guarantee.guessing,
    }


def _read_guarantee(document: Document, layout: Layout) -> Guarantee:
    features = document["features"]
    return Guarantee(
        _read_features(features, layout) if isinstance(features, dict) else features,
        document["entropy"],
        document.get("certificate"),
        document["guessing"],
    )


def required_by(data: DiscreteData, logs: CountedLogs | None) -> list[str]:
    """The optional fields without which a reader would give wrong answers."""
    required = [] if logs is None or logs.counts.unseen is None else ["unseen"]
    affinity = data.dynamics.layout.affinity
    if isinstance(affinity, ClassAffinity):
        required.append("classes")
    elif affinity or (data.settings and data.settings.similarity):
        required.append("affinity")
    return required


def _write_unseen(unseen: UnseenSteps) -> Document:
    return unseen.gaps._asdict() | {"keys": unseen.keys, "probabilities": unseen.probabilities}


def _read_unseen(document: Document, data: DiscreteData) -> UnseenSteps:
    states, actions = len(data.states), len(data.actions)
    counts = array_in(document, "counts", (None,))
    law = probabilities_in(document, "probabilities", (None,))
    rows, periods, reached = (
        array_in(document, name, counts.shape, np.int64) for name in Gaps._fields[:3]
    )
    keys = array_in(document, "keys", law.shape, np.int64)
    is_listed = (np.diff(keys, prepend=-1, append=states**2 * actions) > 0).all()
    if not is_listed or counts.min() <= 0 or law.min() <= 0:
        raise ValueError("the unseen steps are no law")
    unseen = UnseenSteps(states, actions, Gaps(rows, periods, reached, counts), keys, law)
    unseen.fill(law, make_team())  # which checks the gaps
    return unseen


def _write_step_counts(counts: StepCounts) -> Document:
    groups = counts.groups and {
        "shares": write_matrix(counts.groups.shares),
        "reward_excess": counts.groups.reward_excess,
    }
    return vars(counts) | {"groups": groups}


def _read_groups(document: Document, segments: int) -> EpisodeGroups:
    shares = read_matrix(document["shares"])
    if shares.shape[0] != segments:
        raise ValueError("the groups do not match the counts")
    return EpisodeGroups(shares, array_in(document, "reward_excess", shares.shape[1:]))


def _read_step_counts(document: Document, data: DiscreteData, policies: int) -> StepCounts:
    states = len(data.states)
    size = len(document["count"])
    limits = {
        "state": (0, states),
        "action": (0, len(data.actions)),
        "next": (NO_STEP, states),
        "ending": (MAY_HAVE_ENDED, 1 + len(data.outcomes or [ENDED])),
        "logged_by": (0, policies),
    }
    codes = {name: array_in(document, name, (size,), np.int64) for name in limits}
    for name, (least, end) in limits.items():
        if not ((codes[name] >= least) & (codes[name] < end)).all():
            raise ValueError(f"the counts' {name} is out of range")
    count = array_in(document, "count", (size,))
    starts = array_in(document, "starts", (states,))
    if count.min(initial=0) < 0 or starts.min() < 0:
        raise ValueError("a count is negative")
    mean_reward = array_in(document, "mean_reward", (size,))
    require_squarable(mean_reward, "The logged reward")
    return StepCounts(
        **codes,
        count=count,
        rewarded=array_in(document, "rewarded", (size,)),
        mean_reward=mean_reward,
        reward_scatter=float(document["reward_scatter"]),
        ending_scatter=optional(float, document.get("ending_scatter")),
        starts=starts,
        variance_inflation=number_in(document.get("variance_inflation", 1), "inflation", 1),
        groups=optional(_read_groups, document.get("groups"), size + np.count_nonzero(starts)),
    )


def _write_tests(tests: SavedTests) -> Document:
    return {
        "findings": list(map(asdict, tests.findings)),
        "logged_means": tests.logged_means.to_dict("list"),
    }


def _read_tests(document: Document) -> SavedTests:
    findings = [
        Finding(
            row["knowing"], float(row["bits"]), float(row["standard_error"]), bool(row["is_found"])
        )
        for row in document["findings"]
    ]
    types = {"step": np.int64, "quantity": str, "logged": float, "standard_error": float}
    means = pd.DataFrame(document["logged_means"])[list(types)].astype(types)
    is_known = {finding.knowing for finding in findings} <= set(REMEDIES)
    if not is_known or not means.step.between(0, MOST_COMPARED_STEPS).all():
        raise ValueError("the diagnosis is not of this program's tests")
    return SavedTests(findings, means)


def _write_counts(logs: CountedLogs) -> Document:
    transitions = logs.counts.transitions
    return {
        "parts": list(map(_write_step_counts, logs.saved_parts)),
        "starts": start_counts(transitions),
        "logged_by": transitions.logged_by_names,
        "unseen": optional(_write_unseen, logs.counts.unseen),
        "diagnosis": optional(_write_tests, logs.tests_to_save(make_team())),
    }


def _read_counts(document: Document, data: DiscreteData) -> CountedLogs:
    names = list(map(as_tuples, document["logged_by"]))
    parts = [_read_step_counts(part, data, len(names)) for part in document["parts"]]
    starts = array_in(document, "starts", (len(data.states),))
    unseen = optional(_read_unseen, document.get("unseen"), data)
    counts = SavedCounts.of_parts(data, parts, starts, names, unseen)
    counts.transitions.require_within(data.dynamics.layout.support)
    return CountedLogs(counts, optional(_read_tests, document.get("diagnosis")))


def write_discrete(data: DiscreteData, logs: CountedLogs | None) -> Document:
    return {
        "states": write_space(data.states),
        "actions": write_space(data.actions),
        "terminal": data.terminal,
        "initial": data.initial,
        "dynamics": write_dynamics(data.dynamics),
        "theta": data.theta,
        "report": write_report(data.report),
        "logged": optional(_write_logged, data.logged),
        "counts": optional(_write_counts, logs),
        "settings": optional(_write_settings, data.settings),
        "guarantee": optional(_write_guarantee, data.guarantee),
        "outcomes": data.outcomes,
        **_write_endings(data.endings),
    }


def read_discrete(document: Document) -> tuple[DiscreteData, CountedLogs | None]:
    states = read_space(document["states"], "state")
    actions = read_space(document["actions"], "action")
    outcomes = optional(read_label_list, document.get("outcomes"))
    shape = len(states), len(actions), len(outcomes or [ENDED])
    terminal = array_in(document, "terminal", shape[:1], bool)
    initial = array_in(document, "initial", shape[:1])
    if initial.min() < 0 or abs(initial.sum() - 1) > 1e-8:
        raise ValueError("initial is no distribution")
    dynamics = read_dynamics(document["dynamics"], terminal, len(actions))
    data = DiscreteData(
        states=states,
        actions=actions,
        terminal=terminal,
        outcomes=optional(list, outcomes),
        dynamics=dynamics,
        initial=initial,
        endings=_read_endings(document, shape),
        theta=document["theta"],
        report=read_report(document["report"]),
        logged=optional(_read_logged, document.get("logged"), shape),
        settings=optional(_read_settings, document.get("settings"), dynamics.layout),
        guarantee=optional(_read_guarantee, document.get("guarantee"), dynamics.layout),
    )
    return data, optional(_read_counts, document.get("counts"), data)
