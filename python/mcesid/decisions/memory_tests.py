"""Whether the state is enough: the held-out bits that are gained by also knowing something else.

Each step's result is put in one of a few classes, in several ways. The model's chances of those
classes are tilted by what the other folds show for steps with the same extra knowledge.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from mcesid.base.arrays import Bools, Floats, Ints, owners_of, totals
from mcesid.base.counting import distinct
from mcesid.base.kernels import core
from mcesid.decisions.experience import Experience
from mcesid.logs.columns import combinations
from mcesid.logs.folds import resampling_units
from mcesid.spaces.space import Space

_FOLDS = 4
CLASSES = 12  # for the moves; one more is for endings
MOST_AXES = 4
_MOST_STEPS, _MOST_ENTRIES = 100_000, 30_000_000
_IMAGINED = 5.0  # results of each class that agree with the model
_FALSE_ALARMS = 0.01
_PHASES = 4
REMEDIES = {
    "previous state": "add the previous state to the observation, or fit a model with history",
    "previous action": "add the previous action to the observation, since it acts with a delay",
    "step number": "add the step or the age to the observation",
    "half of the log": "fit to the later part of the logs, since the system drifts",
    "past residuals": "add what sets the episodes apart to the observation",
}


@dataclass(frozen=True)
class Finding:
    knowing: str
    bits: float  # gained a transition
    standard_error: float
    is_found: bool


@dataclass(frozen=True)
class View:
    """One way to put results in classes."""

    chances: Floats  # [steps, classes]
    is_possible: Bools  # [steps, classes]: the step's class, or all that it may have had


@dataclass(frozen=True)
class Tested:
    """What is known of each tested step. The codes count from 0."""

    unit: Ints
    has_past: Bools  # whether the tested step before it is its episode's previous one
    step: Ints
    action: Ints
    source: Ints
    row: Ints  # what the model conditions on, as far as the logs can tell that apart


def _sample(experience: Experience) -> tuple[Ints, Ints]:
    """The steps to test on, which are whole runs where they can be, and the unit of each."""
    record = experience.record
    pieces, units = resampling_units(record)
    unit = np.arange(len(record.segment)) if units is None else units[pieces.segment]
    lengths = experience.data.dynamics.layout.support.lengths
    affordable = _MOST_STEPS
    if lengths[experience.visits > 0].sum() > _MOST_ENTRIES:
        affordable = min(affordable, int(_MOST_ENTRIES / lengths.mean()) + 1)
    stride = -(-len(unit) // affordable)
    steps = np.flatnonzero(unit % stride == 0)[:affordable]
    return steps, distinct(unit[steps])[1]


def _classifiers(states: Space, arrivals: Floats) -> list[Callable[[Ints, Ints], Ints]]:
    """Functions from a state and a next state to a class: each axis's change, and its level."""
    found: list[Callable[[Ints, Ints], Ints]] = []
    for axis, position in list(enumerate(np.unravel_index(np.arange(len(states)), states.shape)))[
        :MOST_AXES
    ]:
        ranks = np.argsort(np.argsort(-totals(position, arrivals, 0), kind="stable"))
        if states.grid is not None or states.axes[axis].is_ordered:
            found.append(partial(change, position))
        if len(ranks) <= CLASSES:
            ranks = np.arange(len(ranks))
        found.append(partial(_level, np.minimum(ranks, CLASSES - 1)[position]))
    return found


def change(position: Ints, source: Ints, reached: Ints) -> Ints:
    return (position[reached] - position[source]).clip(-2, 2) + 2


def _level(levels: Ints, _: Ints, reached: Ints) -> Ints:
    return levels[reached]


def _views(experience: Experience, steps: Ints, team: "core.Team") -> list[View]:
    data, size, actions = experience.data, len(experience.data.states), len(experience.data.actions)
    rows, place = distinct(experience.record.row[steps])
    results = experience.step_results[steps]
    classifiers = _classifiers(
        data.states, totals(results[results >= 0] % size, np.ones((results >= 0).sum()), size)
    )
    chances = np.zeros((len(classifiers), len(rows), CLASSES + 1))
    batch = max(2_000_000 // int(data.dynamics.layout.support.lengths.max()), 1)
    for first in range(0, len(rows), batch):
        own = rows[first : first + batch]
        starts, reached, moving = data.dynamics.rows(0, own, team)
        owner = owners_of(np.diff(starts))
        moving = moving * data.survival[(own % actions % len(data.survival))[owner], reached]
        source = (own // actions)[owner]
        for table, classify in zip(chances, classifiers, strict=True):
            keys = owner * (CLASSES + 1) + classify(source, reached)
            table[first : first + batch] = totals(keys, moving, len(own) * (CLASSES + 1)).reshape(
                len(own), -1
            )
    if data.endings is not None:
        chances *= data.endings.going_on.ravel()[rows, None]
    chances[..., -1] = 1 - chances.sum(axis=2)
    views = []
    for table, classify in zip(chances.clip(min=1e-9), classifiers, strict=True):
        classes = np.where(
            results >= size, CLASSES, classify(rows[place] // actions, results % size)
        )
        is_possible = np.eye(CLASSES + 1, dtype=bool)[classes]
        is_possible[results < 0] = np.arange(CLASSES + 1) < CLASSES
        is_used = is_possible[results >= 0].any(axis=0) | (table.max(axis=0) > 1e-6)
        is_used[0] = True
        views.append(View(table[:, is_used][place], is_possible[:, is_used]))
    return views


def _tilted(view: View, keys: Ints, fold: Ints) -> View:
    """With each class's chance times the ratio of seen to expected, for that key in other folds."""
    cells = sparse.csc_array(
        (np.ones(len(keys)), keys * _FOLDS + fold, np.arange(len(keys) + 1)),
        ((keys.max() + 1) * _FOLDS, len(keys)),
    )
    seen = view.chances * view.is_possible
    seen /= seen.sum(axis=1, keepdims=True)
    found, expected = (
        own.sum(axis=1, keepdims=True) - own + _IMAGINED
        for own in (
            (cells @ values).reshape(-1, _FOLDS, seen.shape[1]) for values in (seen, view.chances)
        )
    )
    chances = view.chances * (found / expected)[keys, fold]
    return View(chances / chances.sum(axis=1, keepdims=True), view.is_possible)


def _logs(view: View) -> Floats:
    return np.log(np.einsum("sc,sc->s", view.chances, view.is_possible))


def _pairs(*codes: Ints) -> Ints:
    return combinations(codes)[1]


def _extras(tested: Tested, view: View) -> dict[str, list[Ints]]:
    """For each kind of knowledge, keys that hold it, from the broadest to the finest."""
    row, action, step = tested.row, tested.action, tested.step
    unit, has_past = tested.unit, tested.has_past

    def before(values: Ints) -> Ints:
        return np.where(has_past, np.roll(values, 1) + 1, 0)

    classes, scores = view.is_possible.argmax(axis=1), np.arange(view.chances.shape[1])
    mean = view.chances @ scores
    residuals = np.stack([classes - mean, view.chances @ scores**2 - mean**2])
    earlier = residuals.cumsum(axis=1) - residuals
    earlier -= earlier[:, np.maximum.accumulate(np.arange(len(step)) * ~has_past)]
    standing = np.digitize(
        earlier[0] / np.sqrt(earlier[1].clip(min=0) + 1e-6), [-1.5, -0.5, 0.5, 1.5]
    )
    known = {
        "previous state": before(classes),
        "previous action": before(action),
        "step number": np.digitize(
            step, np.quantile(step, np.arange(1, _PHASES) / _PHASES), right=True
        ),
        "half of the log": (2 * unit > unit.max()).astype(np.int64),
        "past residuals": standing,
    }
    keys = {name: [own, _pairs(own, action), _pairs(own, row)] for name, own in known.items()}
    source = before(tested.source)
    keys["previous state"] += [_pairs(source), _pairs(source, row)]
    return keys


def _shuffled_within(keys: Ints, groups: Ints) -> Ints:
    shuffled = np.empty_like(keys)
    draws = np.random.default_rng(0).random(len(keys))
    shuffled[np.argsort(groups, kind="stable")] = keys[np.lexsort((draws, groups))]
    return shuffled


def _findings(experience: Experience, team: "core.Team") -> list[Finding]:
    """Empty for logs that keep no episodes, or too few steps to hold any out."""
    record = experience.record
    if record.is_aggregated or (record.weight != 1).any() or not record.is_start_known:
        return []
    steps, unit = _sample(experience)
    has_past = np.append(False, np.diff(steps) == 1) & (record.position[steps] > 0)
    known = record.step[steps], record.action[steps], record.source[steps], record.row[steps]
    tested = Tested(unit, has_past, *known)
    return findings_in([(view, tested) for view in _views(experience, steps, team)])


def findings_in(views: Sequence[tuple[View, Tested]]) -> list[Finding]:
    """From views of the same steps. Empty if those are too few to hold any out."""
    if not views or (unit := views[0][1].unit).max() < _FOLDS:
        return []
    fold, trials = unit % _FOLDS, 0
    best: dict[str, tuple[float, View, Ints, Ints]] = {}
    for view, tested in views:
        row = _pairs(tested.row)
        # What the model misses in a row as a whole is no sign of memory, so that is mended first.
        base = max(view, _tilted(view, row, fold), key=lambda own: _logs(own).sum())
        usual = _logs(base).sum()
        for name, choices in _extras(tested, base).items():
            for keys in choices:
                gain, trials = _logs(_tilted(base, keys, fold)).sum() - usual, trials + 1
                if name not in best or gain > best[name][0]:
                    best[name] = gain, base, keys, row
    # By Markov's inequality, a held-out likelihood ratio exceeds x by chance at most once in x.
    enough, to_bits = math.log(trials / _FALSE_ALARMS), 1 / (len(unit) * math.log(2))
    findings = []
    for name, (_, base, keys, row) in best.items():
        # Keys that are shuffled within each row gain only what the row itself would tell.
        rival = max(
            _logs(base), _logs(_tilted(base, _shuffled_within(keys, row), fold)), key=np.sum
        )
        gains = totals(unit, _logs(_tilted(base, keys, fold)) - rival, 0)
        gain, error = float(gains.sum()), float(gains.std(ddof=1) * math.sqrt(len(gains)))
        findings.append(
            Finding(name, gain * to_bits, error * to_bits, gain > max(enough, 2 * error))
        )
    return findings


def warnings_of(findings: Sequence[Finding], remedies: Mapping[str, str] = REMEDIES) -> list[str]:
    found = sorted((own for own in findings if own.is_found), key=lambda own: -own.bits)
    if not found:
        return []
    gains = ", ".join(
        f"the {own.knowing} gains {own.bits:.3f} (± {own.standard_error:.3f})" for own in found
    )
    return [
        "The state is not enough to predict these logs: in bits a transition, also knowing "
        f"{gains}. Forecasts and their intervals assume that it is, and may be wrong. To mend "
        f"that, {remedies[found[0].knowing]}."
    ]


_found: WeakKeyDictionary[Experience, list[Finding]] = WeakKeyDictionary()


def findings_for(experience: Experience, team: "core.Team") -> list[Finding]:
    """Worked out once, however many questions are asked of the same model and logs."""
    if experience not in _found:
        _found[experience] = _findings(experience, team)
    return _found[experience]
