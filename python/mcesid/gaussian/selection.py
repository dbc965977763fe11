"""Choosing the orders, the delays and the feedthrough."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from mcesid.base.arrays import Bools, Floats
from mcesid.gaussian.candidates import Candidates
from mcesid.gaussian.design import Lags
from mcesid.gaussian.excitation import ROUNDING
from mcesid.gaussian.least_squares import VARIANCE_FLOOR
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import grows, poles_of, run_free

MOST_LAGS = {"simulation": 20, "bic": 10}
_COARSE_ORDERS = 1, 2, 3, 4, 6, 8, 11, 15, 20
# Among models that are all right, the best free run leads by a share of about this over its rows.
_CHANCE_LEAD = 20


@dataclass(frozen=True)
class Trial:
    """A model of the early rows, and its free run over the late ones."""

    lags: Lags
    miss: float  # one less the fit, averaged over the outputs


@dataclass(frozen=True)
class Simulator:
    candidates: Candidates

    @cached_property
    def _late(self) -> tuple[Floats, Bools]:
        """The wide z of the late rows, with dead rows that keep each run from the one before."""
        own = self.candidates
        rows, channel = own.rows[own.cut :], own.widest.channel
        z = own.widest.gather(own.signals.values, rows) - own.units.centre[channel]
        places = np.cumsum(np.minimum(np.diff(rows, prepend=rows[0]), own.most + 1))
        spaced = np.zeros((places[-1] + 1, z.shape[1] + 1), order="F")
        spaced[places, :-1], spaced[places, -1] = z / own.units.scale[channel], 1.0
        return spaced, spaced[:, -1] == 1

    @cached_property
    def _observed(self) -> Floats:
        z, is_live = self._late
        return z[is_live, -1 - self.candidates.widest.outputs : -1]

    @cached_property
    def _variation(self) -> Floats:
        return len(self._observed) * self._observed.var(axis=0).clip(min=VARIANCE_FLOOR)

    @property
    def margin(self) -> float:
        """A miss must be below this share of another to be better by more than chance."""
        return 1 - _CHANCE_LEAD / len(self._observed)

    def _miss(self, gaps: Floats) -> float:
        miss = float(np.sqrt((gaps**2).sum(axis=0) / self._variation).mean())
        return max(miss, ROUNDING) if math.isfinite(miss) else math.inf

    def _autoregression(self, lags: Lags, weights: Floats) -> Floats:
        return weights[self.candidates.intercept :][: lags.na * lags.outputs].T

    def trials(self, widest: Lags, counts: Sequence[int]) -> Iterator[Trial]:
        """With each of these nb."""
        own, (z, is_live) = self.candidates, self._late
        z = z[:, own.columns(widest)]
        for nb, weights in zip(counts, own.weights(own.early_root, widest, counts), strict=True):
            errors = z[:, -widest.outputs :] - z[:, : len(weights)] @ weights
            with np.errstate(over="ignore", invalid="ignore"):
                gaps = run_free(self._autoregression(widest, weights)[None], errors, is_live)
                miss = self._miss(gaps)
            yield Trial(replace(widest, nb=nb), miss)

    def trial(self, lags: Lags) -> Trial:
        return next(self.trials(lags, [lags.nb]))

    def miss_of_mean(self) -> float:
        """Of giving the early rows' mean whatever the input."""
        root = self.candidates.early_root
        constant, new = root[:, -1], root[:, -1 - self.candidates.widest.outputs : -1]
        return self._miss(self._observed - constant @ new / (constant @ constant))

    def is_stable(self, lags: Lags) -> bool:
        """When fitted to all the rows, as the final model is."""
        weights = next(self.candidates.weights(self.candidates.root, lags, [lags.nb]))
        return not grows(poles_of(self._autoregression(lags, weights)))

    def best(self, trials: Iterable[Trial]) -> Trial:
        """An unstable model must beat the best stable one by more than chance."""
        ranked = sorted(trials, key=lambda trial: trial.miss)
        close = (trial for trial in ranked if trial.miss * self.margin <= ranked[0].miss)
        return next((trial for trial in close if self.is_stable(trial.lags)), ranked[0])


def _with_delay(lags: Lags, index: int, delay: int) -> Lags:
    return lags.with_delays([*lags.delays[:index], delay, *lags.delays[index + 1 :]])


def _by_criterion(candidates: Candidates) -> Lags:
    """The best at one step, with one delay for all inputs unless they are given."""
    delays: Sequence[int | tuple[int, ...]] = candidates.delays or [candidates.widest.delay]
    return candidates.best_by_criterion(
        replace(shape, na=na, delay=delay)
        for shape, na, delay in product(candidates.shapes(), range(1, candidates.most + 1), delays)
    )


def _trimmed(candidates: Candidates, lags: Lags) -> Lags:
    """The inputs share nb, so it can shrink only if each gives up its first lag or its last."""
    while lags.nb > 1:
        shorter = replace(lags, nb=lags.nb - 1)
        for index, delay in enumerate(lags.delays):
            if delay + 1 in candidates.delays:
                later = _with_delay(shorter, index, delay + 1)
                shorter = min(shorter, later, key=candidates.criterion)
        if candidates.criterion(shorter) >= candidates.criterion(lags):
            break
        lags = shorter
    return lags


def _best_predictor(candidates: Candidates) -> Lags:
    """The best at one step, found a choice at a time, with a delay for each input."""
    best, shapes, delays = candidates.best_by_criterion, candidates.shapes(), candidates.delays
    most, orders = candidates.most, range(1, candidates.most + 1)
    lags = best(replace(shape, na=na) for shape in shapes for na in orders)
    for _ in range(2 if delays else 0):
        lags = best(replace(shape, na=lags.na, delay=own) for shape in shapes for own in delays)
        lags = best(replace(lags, na=na, nb=most) for na in orders)
    if lags.inputs > 1 and delays:
        for index in range(lags.inputs):
            lags = best(_with_delay(replace(lags, nb=most), index, own) for own in delays)
        lags = _trimmed(candidates, lags)
        lags = best(replace(lags, na=na, nb=most) for na in orders)
    # The best of many delays leads by luck, so one must pay for having been singled out.
    for index in range(lags.inputs if delays else 0):
        prompt, price = (
            _with_delay(lags, index, 0),
            2 * math.log(len(delays)) / len(candidates.rows),
        )
        if candidates.criterion(prompt) < candidates.criterion(lags) + price:
            lags = prompt
    return lags


def _best_simulator(simulator: Simulator, predictor: Lags) -> Trial:
    """No delay is longer than the predictor's, which would deny an effect that the logs show."""
    candidates, best, most = simulator.candidates, simulator.best, simulator.candidates.most
    coarse, every = [own for own in _COARSE_ORDERS if own < most] + [most], range(1, most + 1)
    starts = dict.fromkeys([candidates.widest.delay, predictor.delay])
    found = best(
        trial
        for shape, delay, na in product(candidates.shapes(), starts, coarse)
        for trial in simulator.trials(replace(shape, na=na, delay=delay), coarse)
    )
    for index, longest in enumerate(predictor.delays if candidates.delays else ()):
        options = (_with_delay(found.lags, index, own) for own in range(longest + 1))
        other = best(map(simulator.trial, options))
        found = other if other.miss < simulator.margin * found.miss else found
    found = best(simulator.trial(replace(found.lags, na=na)) for na in every)
    return best(simulator.trials(replace(found.lags, nb=most), every))


def by_simulation(simulator: Simulator) -> tuple[Lags, Lags]:
    """The choice, and the best predictor, which stands unless a free run shows it to be worse."""
    candidates = simulator.candidates
    predictor = _best_predictor(candidates)
    # With no input a free run only decays. Under feedback the inputs carry the noise, so a wrong
    # model can run closer than the right one, which for an unstable system runs away.
    if (
        not predictor.inputs
        or len(candidates.rows) - candidates.cut <= _CHANCE_LEAD
        or (candidates.has_feedback() and candidates.is_adequate(predictor))
    ):
        return predictor, predictor
    found = _best_simulator(simulator, predictor)
    steadies = simulator.is_stable(found.lags) and not simulator.is_stable(predictor)
    bar = min(
        simulator.trial(predictor).miss * (1 if steadies else simulator.margin),
        simulator.miss_of_mean() * simulator.margin,
    )
    return found.lags if found.miss < bar else predictor, predictor


def choose_lags(
    signals: Signals, least: Lags, intercept: bool, select: str, has_own_delays: bool
) -> tuple[Lags, list[str]]:
    """With any notes. `least` has one lag of each kind, any given delays, and any feedthrough."""
    candidates = Candidates.of(signals, least, intercept, MOST_LAGS[select], has_own_delays)
    if select == "bic":
        return _by_criterion(candidates), []
    simulator = Simulator(candidates)
    chosen, predictor = by_simulation(simulator)
    if simulator.is_stable(predictor) or not simulator.is_stable(chosen):
        return chosen, []
    return chosen, [
        "These lags simulate best, but those that predict one step best give a pole beyond 1. If "
        'the system integrates, or was held steady by a controller, use select="bic".'
    ]
