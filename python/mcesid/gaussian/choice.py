"""The automatic choice between the best ARX lags and a low-order plant with its own noise."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.gaussian.box_jenkins import LikelihoodSettings
from mcesid.gaussian.candidates import Candidates
from mcesid.gaussian.constancy import constancy_p
from mcesid.gaussian.design import MIN_ROWS_PER_COLUMN, Lags
from mcesid.gaussian.diagnostics import DECISIVE_P, SIGNIFICANT_P
from mcesid.gaussian.free_run_validation import FreeRunValidator
from mcesid.gaussian.low_order import LowOrderModel
from mcesid.gaussian.regression import plain_least_squares
from mcesid.gaussian.selection import best_predictor, choose_by_simulation, grid_search_by_bic
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import System
from mcesid.gaussian.uncertainty import UncertainSystem

ORDER_LIMITS = {"simulation": 20, "bic": 10}  # for each way to select
_MOST_PAIRS = 24  # of an output and an input, for a low-order plant to be sought unless it must be
_LEAST_FREE_SHARE = 0.5  # of an input's movement. With less, it counts as controlled
_STRONG_EVIDENCE = 6  # a lead in the BIC, which is odds of 20 to 1
_MOST_REGRESSORS = 600  # so that logs with very many channels get fewer lags
# These bound the time of a search that only checks the logs, or lags that were given.
_CHECKED_ROWS = 20_000
_CHECKED_REGRESSORS = 200

Structure = Lags | LowOrderModel


@dataclass(frozen=True)
class ModelChoice:
    """`smallest` has na = nb = 1, any given delays, and any feedthrough."""

    signals: Signals
    smallest: Lags
    are_delays_given: bool
    intercept: bool
    select: str
    allows_low_order: bool
    team: core.Team
    on_progress: ProgressCallback
    most_regressors: int = _MOST_REGRESSORS

    @cached_property
    def _candidates(self) -> Candidates:
        affordable = max(self.most_regressors // len(self.signals.channels.names), 2)
        order_limit = min(affordable, ORDER_LIMITS[self.select])
        return Candidates.of(
            self.signals, self.smallest, self.intercept, order_limit, self.are_delays_given
        )

    @cached_property
    def _arx_predictor(self) -> Lags:
        self.on_progress("choosing the lags")
        search = grid_search_by_bic if self.select == "bic" else best_predictor
        return search(self._candidates)

    @cached_property
    def _arx_system(self) -> System:
        return plain_least_squares(self.signals, self._arx_predictor, self.intercept).system

    @cached_property
    def _low_order(self) -> LowOrderModel | None:
        lags, signals = self.smallest, self.signals
        if not self.allows_low_order or not lags.inputs or np.ptp(signals.weight):
            return None
        arx, has_feedback = None, False
        if signals.is_mostly_complete:
            if lags.outputs * lags.inputs > _MOST_PAIRS:
                return None
            arx, has_feedback = self._arx_system, self._candidates.feedback_p() < SIGNIFICANT_P
        settings = LikelihoodSettings(
            self.intercept, self.intercept and not has_feedback, self.team
        )
        return LowOrderModel.search(
            signals, lags, settings, self.are_delays_given, arx, self.on_progress
        )

    def _bic(self, system: System, size: int) -> float:
        """On the rows that every candidate can predict."""
        rows = self._candidates.rows
        losses = system.losses(self.signals)[rows]
        return 2 * float(np.nanmean(losses)) * len(rows) + size * math.log(len(rows))

    @cached_property
    def _contenders(self) -> list[Structure]:
        """The best at one step by the BIC, and then the other kind of model if it comes close."""
        low_order = self._low_order
        if low_order is None:
            return [self._arx_predictor]
        if not self.signals.is_mostly_complete:
            return [low_order]
        lags = self._arx_predictor
        lead = self._bic(self._arx_system, lags.outputs * (lags.regressors + self.intercept))
        lead -= self._bic(low_order.estimate.system, low_order.size)
        ranked: list[Structure] = [low_order, lags] if lead > 0 else [lags, low_order]
        return ranked if abs(lead) < _STRONG_EVIDENCE else ranked[:1]

    @property
    def predictor(self) -> Structure:
        return self._contenders[0]

    def chosen(self) -> tuple[Structure, list[str]]:
        """Also any advice. The best predictor stands, unless a free run shows it to be wrong."""
        predictor = self.predictor
        if self.select == "bic" or not self.signals.is_mostly_complete:
            return predictor, []
        # Where it holds, the likelihood is the better judge, since a free run rewards lucky drift.
        validity_p = self._validity_p(predictor)
        if validity_p > SIGNIFICANT_P:
            return predictor, []
        validator = FreeRunValidator(self._candidates)
        # Until it is refuted, a low-order plant need only run closer than the mean does.
        is_unrefuted = validity_p > DECISIVE_P
        if (
            isinstance(predictor, LowOrderModel)
            and is_unrefuted
            and self._runs_well(predictor, validator)
        ):
            return predictor, []
        lags = choose_by_simulation(validator, self._arx_predictor)
        if lags is self._arx_predictor:
            return predictor, []
        if validator.is_stable(self._arx_predictor) or not validator.is_stable(lags):
            return lags, []
        return lags, [
            "These lags simulate best, but those that predict one step best give a pole beyond 1. "
            'If the system integrates, or was held steady by a controller, use select="bic".'
        ]

    def _validity_p(self, predictor: Structure) -> float:
        """The test that it holds throughout the logs."""
        if isinstance(predictor, LowOrderModel):
            return constancy_p(predictor.linearised())
        is_adequate = self._candidates.is_adequate(predictor)
        return constancy_p(self._candidates.linearised(predictor)) if is_adequate else 0.0

    def _runs_well(self, model: LowOrderModel, validator: FreeRunValidator) -> bool:
        early = model.refitted(self.signals.head(self._candidates.validation_rows[0] + 1))
        return early is not None and validator.nrmse_of(early.estimate.system) < 1

    def feedthrough_p(self) -> float:
        """The test that a row's inputs add nothing to a long ARX model of that row's outputs."""
        check = replace(
            self.for_given_lags(),
            smallest=replace(self.smallest, delay=0, feedthrough=True),
            are_delays_given=True,
            intercept=True,
            select="bic",
        )
        needed_rows = MIN_ROWS_PER_COLUMN * len(check.smallest.channel)
        if len(check.smallest.rows(check.signals)) < needed_rows:
            return 1.0
        return check._candidates.feedthrough_p()

    def for_given_lags(self) -> "ModelChoice":
        """A cheaper search, over any delays, for a predictor to hold such lags against."""
        return replace(
            self,
            signals=self.signals.head(self.signals.departures()[0] + _CHECKED_ROWS),
            smallest=replace(self.smallest, delay=0),
            are_delays_given=False,
            select="simulation",
            most_regressors=_CHECKED_REGRESSORS,
            allows_low_order=True,
        )

    @cached_property
    def _free_shares(self) -> Floats:
        """For each input, the share of its movement that did not answer the outputs."""
        uncontrolled = np.ones(self.smallest.inputs)
        if not self.smallest.inputs or not self.signals.is_mostly_complete:
            return uncontrolled
        candidates = self._candidates
        if any(self.smallest.delays):  # a controller answers at once
            candidates = replace(self, smallest=replace(self.smallest, delay=0))._candidates
        return candidates.free_shares() if candidates.feedback_p() < DECISIVE_P else uncontrolled

    @property
    def controlled_inputs(self) -> list[str]:
        """Those that moved mostly in answer to the outputs.

        Many plants then make nearly the same closed loop, and the simplest need not be the true
        one.
        """
        return list(
            compress(self.signals.channels.exogenous, self._free_shares < _LEAST_FREE_SHARE)
        )

    @property
    def is_unexcited(self) -> bool:
        """Whether an input's free movement is worth fewer rows than there are lags to try."""
        if not self.controlled_inputs:
            return False
        widest = self._candidates.widest
        return bool(self._free_shares.min() * len(self._candidates.rows) < widest.na + widest.nb)

    def rival_of(self, structure: Structure) -> UncertainSystem | None:
        """The best predictor, or else a close second, laid out so that it has these lags too.

        If a controller made most of the inputs' movement, it is the model that assumes least.
        """
        lags = structure.lags if isinstance(structure, LowOrderModel) else structure
        predictor = next((rival for rival in self._contenders if rival is not structure), None)
        if self.controlled_inputs:
            predictor = self._candidates.widest
        if isinstance(predictor, LowOrderModel):
            return predictor.estimate_for(predictor.lags.covering(lags))
        if predictor is None or (structure is lags and set(predictor.terms) <= set(lags.terms)):
            return None
        estimate = plain_least_squares(self.signals, predictor, self.intercept)
        longer = predictor.covering(lags)
        coefficients = predictor.padded(estimate.system.coefficients, longer)
        changes = predictor.padded(estimate.uncertainty.changes, longer)
        return UncertainSystem(
            replace(estimate.system, lags=longer, coefficients=coefficients),
            replace(estimate.uncertainty, changes=changes),
        )
