"""Whether the state is enough: the held-out bits that are gained by also knowing something else.

Each step's result is put in one of a few classes, in several ways. The model's probabilities of
those classes are tilted by what the other folds show for steps with the same extra knowledge.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from mcesid.base.arrays import Bools, Floats, Ints, ratio, totals
from mcesid.logs.columns import combinations

NOT_ENOUGH = "The state is not enough to predict these logs"
CLASSES = 12  # for the moves; one more is for endings
LEAST_PROBABILITY = 1e-9
_FOLDS = 4
_PSEUDO_COUNT = 5.0  # results of each class that agree with the model
_FALSE_ALARMS = 0.01
_QUANTILES = 4  # the groups into which steps, totals and rewards are cut
_LARGEST_CHANGE = 2
_ROUNDING = 1e-9
_RESIDUAL_CUTS = -1.5, -0.5, 0.5, 1.5  # in standard deviations


@dataclass(frozen=True)
class Finding:
    knowing: str
    bits: float  # gained a transition
    standard_error: float
    is_found: bool


@dataclass(frozen=True)
class ClassPredictions:
    """A model's predictions of the tested steps, under one way to put results in classes."""

    probabilities: Floats  # [steps, classes]
    is_possible: Bools  # [steps, classes]: the step's class, or all that it may have had

    @property
    def log_likelihoods(self) -> Floats:
        return np.log(np.einsum("sc,sc->s", self.probabilities, self.is_possible))

    def tilted(self, keys: Ints, fold: Ints) -> "ClassPredictions":
        """Each probability times the ratio of seen to expected, for that key in the other folds."""
        steps, classes = self.probabilities.shape
        membership = sparse.csc_array(
            (np.ones(steps), keys * _FOLDS + fold, np.arange(steps + 1)),
            ((keys.max() + 1) * _FOLDS, steps),
        )

        def in_other_folds(values: Floats) -> Floats:
            by_fold = (membership @ values).reshape(-1, _FOLDS, classes)
            return by_fold.sum(axis=1, keepdims=True) - by_fold + _PSEUDO_COUNT

        seen = self.probabilities * self.is_possible
        seen /= seen.sum(axis=1, keepdims=True)
        ratios = in_other_folds(seen) / in_other_folds(self.probabilities)
        tilted = self.probabilities * ratios[keys, fold]
        return ClassPredictions(tilted / tilted.sum(axis=1, keepdims=True), self.is_possible)


@dataclass(frozen=True)
class StepContext:
    """What is known of each tested step. The codes count from 0."""

    unit: Ints  # its episode, or its block of a long one
    has_past: Bools  # whether the tested step before it is its episode's previous one
    step: Ints
    action: Ints
    source: Ints
    row: Ints  # what the model conditions on, as far as the logs can tell that apart

    def previous(self, codes: Ints) -> Ints:
        """One more than the step before's code, or 0 where there is none."""
        return np.where(self.has_past, np.roll(codes, 1) + 1, 0)

    def total_so_far(self, values: Floats | Ints) -> Floats:
        """The sum over the episode's earlier steps."""
        firsts = np.maximum.accumulate(np.where(self.has_past, 0, np.arange(len(values))))
        earlier = values.cumsum(dtype=np.float64) - values
        return earlier - earlier[firsts]


@dataclass(frozen=True)
class _Candidate:
    """One way of knowing more, with what it gained."""

    gain: float
    predictions: ClassPredictions
    keys: Ints
    row: Ints
    unit: Ints
    is_recalibrated: bool  # whether the model missed something in the rows as a whole


def class_of_change(position: Ints, source: Ints, reached: Ints) -> Ints:
    """From each level's position on an ordered scale."""
    change = position[reached] - position[source]
    return change.clip(-_LARGEST_CHANGE, _LARGEST_CHANGE) + _LARGEST_CHANGE


def reward_predictions(rewards: Floats, row: Ints) -> ClassPredictions:
    """Of how far each reward is from its row's mean, by quantile. NaN is a step that pays none."""
    is_paid = ~np.isnan(rewards)
    means = ratio(totals(row, np.nan_to_num(rewards), 0), totals(row, is_paid, 0))
    residuals = (rewards - means[row])[is_paid]
    # Rounding must not put equal rewards in different classes.
    residuals[np.abs(residuals) <= _ROUNDING * np.abs(rewards[is_paid]).max()] = 0
    classes = np.unique(_quantile_of(residuals), return_inverse=True)[1]
    shares = np.bincount(classes) / len(classes)
    is_possible = np.ones((len(rewards), len(shares)), dtype=bool)
    is_possible[is_paid] = np.eye(len(shares), dtype=bool)[classes]
    return ClassPredictions(np.tile(shares, (len(rewards), 1)), is_possible)


def _joint(*codes: Ints) -> Ints:
    return combinations(codes)[1]


def _residual_level(context: StepContext, predictions: ClassPredictions) -> Ints:
    """How far the episode's earlier results were above or below what the model expected."""
    probabilities = predictions.probabilities
    scores = np.arange(probabilities.shape[1])
    means = probabilities @ scores
    residuals = predictions.is_possible.argmax(axis=1) - means
    variances = probabilities @ scores**2 - means**2
    deviations = np.sqrt(context.total_so_far(variances).clip(min=0) + 1e-6)
    return np.digitize(context.total_so_far(residuals) / deviations, _RESIDUAL_CUTS)


def _quantile_of(values: Floats | Ints) -> Ints:
    cuts = np.quantile(values, np.arange(1, _QUANTILES) / _QUANTILES)
    return np.digitize(values, cuts, right=True)


def _extra_knowledge(context: StepContext, predictions: ClassPredictions) -> dict[str, list[Ints]]:
    """For each kind of knowledge, keys that hold it, from the broadest to the finest."""
    broadest = {
        "previous state": context.previous(predictions.is_possible.argmax(axis=1)),
        "previous action": context.previous(context.action),
        "step number": _quantile_of(context.step),
        "half of the log": (2 * context.unit > context.unit.max()).astype(np.int64),
        "past residuals": _residual_level(context, predictions),
    }
    keys = {
        name: [codes, _joint(codes, context.action), _joint(codes, context.row)]
        for name, codes in broadest.items()
    }
    previous_source = context.previous(context.source)
    keys["previous state"] += [_joint(previous_source), _joint(previous_source, context.row)]
    is_unusual = context.action != np.bincount(context.action).argmax()
    totals_so_far = map(context.total_so_far, (1.0 * is_unusual, context.source))
    keys["running total"] = [
        joined
        for codes in map(_quantile_of, totals_so_far)
        for joined in (codes, _joint(codes, context.row))
    ]
    return keys


def _shuffled_within(keys: Ints, groups: Ints) -> Ints:
    shuffled = np.empty_like(keys)
    draws = np.random.default_rng(0).random(len(keys))
    shuffled[np.argsort(groups, kind="stable")] = keys[np.lexsort((draws, groups))]
    return shuffled


def _total_log_likelihood(predictions: ClassPredictions) -> float:
    return float(predictions.log_likelihoods.sum())


def find_memory(tests: Sequence[tuple[ClassPredictions, StepContext]]) -> list[Finding]:
    """Empty if the steps are too few to hold any out."""
    if not tests or tests[0][1].unit.max() < _FOLDS:
        return []
    trials = 0
    best: dict[str, _Candidate] = {}
    for predictions, context in tests:
        row, fold = _joint(context.row), context.unit % _FOLDS
        # What the model misses in a row as a whole is no sign of memory, so it is corrected first.
        recalibrated = max(predictions, predictions.tilted(row, fold), key=_total_log_likelihood)
        usual = _total_log_likelihood(recalibrated)
        for name, choices in _extra_knowledge(context, recalibrated).items():
            for keys in choices:
                trials += 1
                gain = _total_log_likelihood(recalibrated.tilted(keys, fold)) - usual
                if name not in best or gain > best[name].gain:
                    best[name] = _Candidate(
                        gain, recalibrated, keys, row, context.unit, recalibrated is not predictions
                    )
    return [_finding(name, candidate, trials) for name, candidate in best.items()]


def _finding(name: str, candidate: _Candidate, trials: int) -> Finding:
    predictions, unit = candidate.predictions, candidate.unit
    fold = unit % _FOLDS
    # Keys that are shuffled within each row gain only what the row itself would tell.
    shuffled = predictions.tilted(_shuffled_within(candidate.keys, candidate.row), fold)
    rival = max(predictions, shuffled, key=_total_log_likelihood)
    informed = predictions.tilted(candidate.keys, fold)
    gains = totals(unit, informed.log_likelihoods - rival.log_likelihoods, 0)
    gain = float(gains.sum())
    error = float(gains.std(ddof=1) * math.sqrt(len(gains)))
    to_bits = 1 / (len(unit) * math.log(2))
    # By Markov's inequality, a held-out likelihood ratio exceeds x by chance at most once in x.
    # That needs a model that is right. For another, Bonferroni's bound on the errors must serve.
    standard_errors = -ndtri(_FALSE_ALARMS / trials) if candidate.is_recalibrated else 2
    least_gain = max(math.log(trials / _FALSE_ALARMS), standard_errors * error)
    return Finding(name, gain * to_bits, error * to_bits, bool(gain > least_gain))


def memory_warnings(findings: Sequence[Finding], remedies: Mapping[str, str]) -> list[str]:
    found = [finding for finding in findings if finding.is_found]
    if not found:
        return []
    found.sort(key=lambda finding: -finding.bits)
    gains = ", ".join(
        f"the {finding.knowing} gains {finding.bits:.3f} (± {finding.standard_error:.3f})"
        for finding in found
    )
    return [
        f"{NOT_ENOUGH}: in bits a transition, also knowing "
        f"{gains}. Forecasts and their intervals assume that it is, and may be wrong. To mend "
        f"that, {remedies[found[0].knowing]}."
    ]
