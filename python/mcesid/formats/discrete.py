"""The schema of a discrete model."""

from mcesid.formats.common import (
    Document,
    array_if_in,
    array_in,
    as_tuples,
    optional,
    read_label_list,
    read_matrix,
    read_reading,
    read_report,
    write_labels,
    write_matrix,
    write_reading,
    write_report,
)
from mcesid.formats.dynamics import read_dynamics, write_dynamics
from mcesid.logs.segments import ENDED
from mcesid.spaces.space import Axis, Space
from mcesid.specs.reward_tables import SeparableReward
from mcesid.tabular.endings import ActionEndings
from mcesid.tabular.features.affinity import Similarity
from mcesid.tabular.features.feature_map import FeatureMap
from mcesid.tabular.features.layouts import Layout
from mcesid.tabular.features.terms import Term
from mcesid.tabular.model_data import FitSettings, Guarantee, LogSummary, ModelData


def _write_space(space: Space) -> Document:
    axes = [
        {
            "labels": write_labels(axis.labels),
            "ordered": axis.is_ordered,
            "edges": axis.edges,
            "bin_labels": axis.bin_labels,
        }
        for axis in space.axes
    ]
    return {"axes": axes, "grid": space.grid, "columns": space.names}


def _read_space(document: Document, role: str) -> Space:
    axes = tuple(
        Axis(
            read_label_list(axis["labels"]),
            axis["ordered"],
            axis.get("edges"),
            axis.get("bin_labels"),
        )
        for axis in document["axes"]
    )
    return Space(role, axes, as_tuples(document.get("grid")), names=tuple(document["columns"]))


def _write_term(term: Term) -> Document:
    return {
        "name": term.name,
        "kind": term.kind,
        "design": write_matrix(term.design),
        "keys": term.keys,
        "next_attributes": term.next_attributes,
        "logged_only": term.logged_only,
    }


def _read_term(document: Document) -> Term:
    return Term(
        document["name"],
        document["kind"],
        read_matrix(document["design"]),
        document.get("keys"),
        document.get("next_attributes"),
        document["logged_only"],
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


def _write_endings(endings: ActionEndings) -> Document:
    return {"chances": endings.chances, "penalties": list(endings.penalties.items())}


def _read_endings(document: Document, shape: tuple[int, int, int]) -> ActionEndings:
    chances = array_in(document, "chances", shape)
    if chances.min() < 0 or chances.sum(axis=2).max() > 1 + 1e-8:
        raise ValueError("the chances of ending are no probabilities")
    return ActionEndings(chances, dict(document["penalties"]))


def _write_logged(logged: LogSummary) -> Document:
    return {
        "episodes": logged.episodes,
        "visits": logged.visits,
        "policy": logged.policy,
        "policies": list(logged.policies.items()),
        "reward": optional(_write_reward, logged.reward),
        "reading": optional(write_reading, logged.reading),
        "start_known": logged.is_start_known,
    }


def _read_logged(document: Document, shape: tuple[int, int, int]) -> LogSummary:
    return LogSummary(
        episodes=document["episodes"],
        visits=array_in(document, "visits", shape[:2]),
        policy=array_in(document, "policy", shape[:2]),
        policies={as_tuples(name): policy for name, policy in document["policies"]},
        reward=optional(_read_reward, document.get("reward"), shape),
        reading=optional(read_reading, document.get("reading")),
        is_start_known=bool(document.get("start_known", True)),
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


def required_by(data: ModelData) -> list[str]:
    """The optional fields without which a reader would give wrong answers."""
    return ["affinity"] if data.settings and data.settings.similarity else []


def write_discrete(data: ModelData) -> Document:
    return {
        "states": _write_space(data.states),
        "actions": _write_space(data.actions),
        "terminal": data.terminal,
        "initial": data.initial,
        "survival": data.survival,
        "dynamics": write_dynamics(data.dynamics),
        "theta": data.theta,
        "report": write_report(data.report),
        "logged": optional(_write_logged, data.logged),
        "settings": optional(_write_settings, data.settings),
        "guarantee": optional(_write_guarantee, data.guarantee),
        "outcomes": data.outcomes,
        "outcome_shares": data.outcome_shares,
        "endings": optional(_write_endings, data.endings),
    }


def read_discrete(document: Document) -> ModelData:
    states, actions = (_read_space(document[f"{role}s"], role) for role in ("state", "action"))
    outcomes = optional(read_label_list, document.get("outcomes"))
    shape = len(states), len(actions), len(outcomes or [ENDED])
    terminal = array_in(document, "terminal", shape[:1], bool)
    initial = array_in(document, "initial", shape[:1])
    if initial.min() < 0 or abs(initial.sum() - 1) > 1e-8:
        raise ValueError("initial is no distribution")
    survival_rows = shape[1] if len(document["survival"]) > 1 else 1
    dynamics = read_dynamics(document["dynamics"], terminal, len(actions))
    return ModelData(
        states=states,
        actions=actions,
        terminal=terminal,
        dynamics=dynamics,
        initial=initial,
        survival=array_in(document, "survival", (survival_rows, shape[0])),
        outcomes=optional(list, outcomes),
        outcome_shares=array_if_in(document, "outcome_shares", shape[::2]),
        endings=optional(_read_endings, document.get("endings"), shape),
        theta=document["theta"],
        report=read_report(document["report"]),
        logged=optional(_read_logged, document.get("logged"), shape),
        settings=optional(_read_settings, document.get("settings"), dynamics.layout),
        guarantee=optional(_read_guarantee, document.get("guarantee"), dynamics.layout),
    )
