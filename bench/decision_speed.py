"""What a checked forecast and a plan cost, on a simulated queue of a million states."""

import argparse
import warnings

import mcesid
from apart import peak_gigabytes
from systems import tandem_queue, without_logs
from tables import print_header, print_row
from timing import by_turns

STEPS = 64


def timed(title, task):
    [(seconds, result)] = by_turns(task, rounds=1)
    print_row(title, f"{seconds:.2f}", f"{peak_gigabytes():.1f}")
    return result


def checked_forecast(model, policy, question):
    """Reads the parts that are computed only on demand."""
    forecast = model.what_if(policy, **question)
    return forecast.value, forecast.interval, forecast.model_value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1000, help="each queue's capacity")
    side = parser.parse_args().side
    warnings.simplefilter("ignore", mcesid.McesidWarning)
    logs = tandem_queue(side, side**2 // 10, 100)
    question = {"horizon": STEPS, "reward": lambda state, fast: state[0] + 2 * state[1] + fast}
    print_header("Task", "Seconds", "Peak GB so far")
    model = timed("Fit", lambda: mcesid.fit(logs))
    timed("Plain forecast", lambda: without_logs(model).what_if(3, **question).model_value)
    timed("First checked forecast", lambda: checked_forecast(model, 3, question))
    timed("Its value alone", lambda: model.what_if(2, **question).value)
    timed("Next checked forecast", lambda: checked_forecast(model, 2, question))
    plan = timed("Plan", lambda: model.plan(minimise=True, **question))
    timed("Its held-out value", lambda: plan.value)


if __name__ == "__main__":
    main()
