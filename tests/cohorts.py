"""Simulated people with a binary illness and a binary dose, whose risk the tests choose."""

import numpy as np
import pandas as pd
from scipy.special import expit

import mcesid

ROLES = {"episode": "person", "step": "month", "observation": "ill", "action": "dose"}
DEATHS = {"terminated": "died", "ending": "action", "reward": "deaths"}
TRUTH_PEOPLE = 100_000


def usual_dose(rng, ill, before):
    return rng.random(len(ill)) < expit(-1.5 + ill + 2 * before)


def cohort(rng, logit, people=3000, months=10, dosing=usual_dose):
    """`logit(ill=, dose=, doses=, month=)` is that of dying. Doses make illness less likely."""
    ill, dose, doses = rng.integers(2, size=people), np.zeros(people), np.zeros(people)
    is_alive, rows = np.ones(people, dtype=bool), []
    for month in range(months):
        dose = np.broadcast_to(dosing(rng, ill, dose), people).astype(int)
        died = rng.random(people) < expit(logit(ill=ill, dose=dose, doses=doses, month=month))
        row = {"person": range(people), "month": month, "ill": ill, "dose": dose, "died": died}
        rows.append(pd.DataFrame(row | {"deaths": 1 * died})[is_alive])
        is_alive = is_alive & ~died
        ill = 1 * (rng.random(people) < expit(-0.5 + 1.5 * ill - 0.5 * dose))
        doses = doses + dose
    return pd.concat(rows)


def cohort_logs(table, **roles):
    return mcesid.Logs.from_frame(table, **ROLES | DEATHS | roles)


def true_risk(logit, dose, months=10):
    table = cohort(np.random.default_rng(0), logit, TRUTH_PEOPLE, months, lambda *_: dose)
    return table.deaths.sum() / TRUTH_PEOPLE


def true_effect(logit, months=10):
    return true_risk(logit, 1, months) - true_risk(logit, 0, months)


def builds_up(ill, doses, **_):
    return -4.5 + 0.7 * ill + 0.25 * doses


def falls_with_time(ill, month, **_):
    return -2.5 + 0.7 * ill - 0.3 * month


def has_no_memory(ill, dose, **_):
    return -3.5 + ill - 0.5 * dose


def assert_effect_is_covered(forecast, truth, widest):
    """Twice a 95% interval misses once in 10,000 logs."""
    assert abs(forecast.difference - truth) <= np.ptp(forecast.difference_interval) <= widest
