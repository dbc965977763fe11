"""ARX structure selection: the orders, the delays and the feedthrough."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from mcesid.gaussian.candidates import Candidates
from mcesid.gaussian.design import Lags
from mcesid.gaussian.diagnostics import SIGNIFICANT_P
from mcesid.gaussian.free_run_validation import FreeRunScore, FreeRunValidator

_COARSE_ORDERS = 1, 2, 3, 4, 6, 8, 11, 15, 20
_COORDINATE_ROUNDS = 2  # of choosing the delay and then the orders


def grid_search_by_bic(candidates: Candidates) -> Lags:
    """The best at one step, with the same delay for all inputs unless the delays are given."""
    orders = range(1, candidates.max_order + 1)
    delays: Sequence[int | tuple[int, ...]] = candidates.delays or [candidates.widest.delay]
    grid = product(candidates.widest_structures(), orders, delays)
    return candidates.best_by_bic(
        replace(structure, na=na, delay=delay) for structure, na, delay in grid
    )


def best_predictor(candidates: Candidates) -> Lags:
    """The best at one step, with a delay for each input: a coordinate search on the BIC."""
    structures = candidates.widest_structures()
    orders = range(1, candidates.max_order + 1)
    lags = candidates.best_by_bic(
        replace(structure, na=na) for structure, na in product(structures, orders)
    )
    if not candidates.delays:
        return lags

    for _ in range(_COORDINATE_ROUNDS):
        lags = candidates.best_by_bic(
            replace(structure, na=lags.na, delay=delay)
            for structure, delay in product(structures, candidates.delays)
        )
        lags = _best_orders(candidates, lags)
    if lags.inputs > 1:
        lags = _best_separate_delays(candidates, lags)
        lags = _trim_input_lags(candidates, lags)
        lags = _best_orders(candidates, lags)
    return _drop_lucky_delays(candidates, lags)


def _with_delay(lags: Lags, input_index: int, delay: int) -> Lags:
    delays = list(lags.delays)
    delays[input_index] = delay
    return lags.with_delays(delays)


def _best_orders(candidates: Candidates, lags: Lags) -> Lags:
    """The best na and nb, at the same delays."""
    orders = range(1, candidates.max_order + 1)
    return candidates.best_by_bic(replace(lags, na=na, nb=candidates.max_order) for na in orders)


def _best_separate_delays(candidates: Candidates, lags: Lags) -> Lags:
    """The best delay for each input in turn, at the same na."""
    for input_index in range(lags.inputs):
        widest = replace(lags, nb=candidates.max_order)
        lags = candidates.best_by_bic(
            _with_delay(widest, input_index, delay) for delay in candidates.delays
        )
    return lags


def _trim_input_lags(candidates: Candidates, lags: Lags) -> Lags:
    """The inputs share nb, so it can shrink only if each gives up its first lag or its last."""
    while lags.nb > 1:
        shorter = replace(lags, nb=lags.nb - 1)
        for input_index, delay in enumerate(lags.delays):
            if delay + 1 in candidates.delays:
                later = _with_delay(shorter, input_index, delay + 1)
                shorter = min(shorter, later, key=candidates.bic)
        if candidates.bic(shorter) >= candidates.bic(lags):
            break
        lags = shorter
    return lags


def _drop_lucky_delays(candidates: Candidates, lags: Lags) -> Lags:
    """The best of many delays leads by luck, so it must pay for having been singled out."""
    selection_penalty = 2 * math.log(len(candidates.delays)) / len(candidates.rows)
    for input_index in range(lags.inputs):
        undelayed = _with_delay(lags, input_index, 0)
        if candidates.bic(undelayed) < candidates.bic(lags) + selection_penalty:
            lags = undelayed
    return lags


def choose_by_simulation(validator: FreeRunValidator, predictor: Lags) -> Lags:
    """The best predictor stands, unless a free run shows it to be worse than other lags."""
    candidates = validator.candidates
    # With no input a free run only decays.
    if not predictor.inputs or not validator.has_enough_rows:
        return predictor
    # In closed loop the inputs carry the noise, so a wrong model can run closer than the right
    # model, which for an unstable system runs away.
    if candidates.feedback_p() < SIGNIFICANT_P and candidates.is_adequate(predictor):
        return predictor

    challenger = _best_simulator(validator, predictor)
    gains_stability = validator.is_stable(challenger.lags) and not validator.is_stable(predictor)
    predictor_margin = 1 if gains_stability else validator.margin
    nrmse_to_beat = min(
        validator.score(predictor).nrmse * predictor_margin,
        validator.nrmse_of_mean() * validator.margin,
    )
    return challenger.lags if challenger.nrmse < nrmse_to_beat else predictor


def _best_simulator(validator: FreeRunValidator, predictor: Lags) -> FreeRunScore:
    """The best free run: from a coarse grid, and then refined in each delay, in na and in nb."""
    candidates = validator.candidates
    best = _best_on_coarse_grid(validator, predictor)
    if candidates.delays:
        for input_index, predictor_delay in enumerate(predictor.delays):
            # A longer delay than the predictor's would deny an effect that the logs show.
            rival = validator.best(
                validator.score(_with_delay(best.lags, input_index, delay))
                for delay in range(predictor_delay + 1)
            )
            if rival.nrmse < validator.margin * best.nrmse:
                best = rival
    orders = range(1, candidates.max_order + 1)
    best = validator.best(validator.score(replace(best.lags, na=na)) for na in orders)
    return validator.best(validator.scores(replace(best.lags, nb=candidates.max_order), orders))


def _best_on_coarse_grid(validator: FreeRunValidator, predictor: Lags) -> FreeRunScore:
    candidates = validator.candidates
    orders = [order for order in _COARSE_ORDERS if order < candidates.max_order]
    orders.append(candidates.max_order)
    delays = [candidates.widest.delay]
    if predictor.delay not in delays:
        delays.append(predictor.delay)
    scores: list[FreeRunScore] = []
    for structure, delay, na in product(candidates.widest_structures(), delays, orders):
        scores.extend(validator.scores(replace(structure, na=na, delay=delay), orders))
    return validator.best(scores)
