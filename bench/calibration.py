"""Whether 95% intervals hold, on systems that are drawn at random.

Each system is logged a few times. A default fit of each log gives a policy's value and its
difference from a baseline's. The columns are:

- bias: the mean error, in standard errors, with the sign turned so that shrinking is negative;
- width: the median over systems of the interval's width, as a multiple of the ideal one, which is
  3.92 times the root mean squared error;
- silently wrong: answers with no warning whose error is over 1.5 times the interval's reach.

Logs that never show the deciding event are counted apart.
"""

import argparse
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import chi

import mcesid
from calibration_systems import KINDS, System

FAR = 1.5  # times the distance from the estimate to the interval's end


def answers_of(system: System, rng: np.random.Generator) -> list[dict[str, Any]]:
    logs, shows_event = system.logs(rng)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = mcesid.fit(logs, threads=1)
        forecast = model.what_if(**system.question(), threads=1)
        answers = {
            "value": (forecast.value, *forecast.interval),
            "difference": (forecast.difference, *forecast.difference_interval),
        }
    facts = {
        "family": getattr(forecast, "answered_by", model.family),
        "shows_event": shows_event,
        "warning": str(caught[0].message)[:60] if caught else "",
    }
    return [
        facts | {"question": name, "estimate": estimate, "lower": lower, "upper": upper}
        for name, (estimate, lower, upper) in answers.items()
    ]


def records_of(task: tuple[str, int], seed: int, logs: int) -> list[dict[str, Any]]:
    kind, index = task
    rng = np.random.default_rng([seed, list(KINDS).index(kind), index])
    system = KINDS[kind](rng)
    truths = dict(zip(("value", "difference"), system.truth(), strict=True))
    return [
        {"kind": kind, "system": index, "truth": truths[answer["question"]]} | answer
        for _ in range(logs)
        for answer in answers_of(system, rng)
    ]


def width_of(records: pd.DataFrame) -> float:
    """A root mean square of a few errors is typically too small, by the median of a chi."""
    count = len(records)
    deviation = np.sqrt(((records.estimate - records.truth) ** 2).sum()) / chi.median(count)
    return float((records.upper - records.lower).median() / (3.92 * deviation))


def figures_of(records: pd.DataFrame) -> "pd.Series[float]":
    errors = records.estimate - records.truth
    reach = np.where(errors > 0, records.estimate - records.lower, records.upper - records.estimate)
    scores = errors / ((records.upper - records.lower) / 3.92)
    systems = records.groupby(["kind", "system", "question"])
    return pd.Series(
        {
            "answers": len(records),
            "bias": (scores * np.sign(records.truth)).mean(),
            "coverage, %": 100 * (errors.abs() <= reach).mean(),
            "width": np.median([width_of(answers) for _, answers in systems]),
            "warned, %": 100 * (records.warning != "").mean(),
            "silently wrong, %": 100
            * ((errors.abs() > FAR * reach) & (records.warning == "")).mean(),
        }
    )


def report(records: pd.DataFrame) -> None:
    shown, apart = records[records.shows_event], records[~records.shows_event]
    by_kind = {kind: figures_of(part) for kind, part in shown.groupby("kind", sort=False)}
    print(pd.DataFrame(by_kind | {"all": figures_of(shown)}).T.round(2).to_string())
    apart = apart[apart.question == "value"]
    print(f"{len(apart)} logs never show the event, and {sum(apart.warning != '')} of them warn.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--systems", type=int, default=50, help="of each kind")
    parser.add_argument("--logs", type=int, default=2, help="of each system")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", help="a CSV file for every answer")
    options = parser.parse_args()
    tasks = [(kind, index) for kind in options.kinds for index in range(options.systems)]
    with ProcessPoolExecutor() as pool:
        results = pool.map(partial(records_of, seed=options.seed, logs=options.logs), tasks)
        records = pd.DataFrame([record for result in results for record in result])
    if options.output:
        records.to_csv(options.output, index=False)
    report(records)


if __name__ == "__main__":
    main()
