import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def result_of(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]()


def test_the_lake_is_planned_within_5_percent():
    assert result_of("plan_frozen_lake") > 0.95


def test_the_heater_is_identified():
    model = result_of("tune_controller")
    assert (model.lags, model.delay) == ((1, 1), 2)
    assert (model.A.item(), model.B.item()) == pytest.approx((0.9, 0.08), abs=0.002)


def test_the_certificate_holds_and_beats_guessing():
    loss, certificate = result_of("certify_policy")
    assert loss < certificate < 0.9 * 10 * np.log2(3)
