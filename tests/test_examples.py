import runpy
from pathlib import Path

import numpy as np
import pytest

from helpers import STANDARD_ERRORS

EXAMPLES = Path(__file__).parents[1] / "examples"


def result_of(name, *arguments):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](*arguments)


@pytest.mark.slow
def test_the_lake_is_planned_nearly_as_well_as_it_can_be(seed):
    # The share of the optimum has a mean of 0.987 and a deviation of 0.008 over seeds.
    assert result_of("plan_frozen_lake", seed) > 0.987 - STANDARD_ERRORS * 0.008


def test_the_heater_is_identified():
    model = result_of("tune_controller")
    assert (model.lags, model.delay) == ((1, 1), 2)
    assert (model.A.item(), model.B.item()) == pytest.approx((0.9, 0.08), abs=0.002)


def test_the_certificate_holds_and_beats_guessing(seed):
    loss, certificate = result_of("certify_policy", seed)
    assert loss < certificate < 0.9 * 10 * np.log2(3)


@pytest.mark.slow
def test_coaching_is_valued_despite_the_confounding(seed):
    forecast, truth = result_of("coach_patients", seed)
    standard_error = np.ptp(forecast.difference_interval) / 2 / 1.96
    assert abs(forecast.difference - truth) < STANDARD_ERRORS * standard_error
    assert standard_error < abs(truth) / 3
