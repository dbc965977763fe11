"""Forecast a policy, and compare it with another."""

import argparse

import mcesid
from mcesid.base.errors import InputError
from mcesid.cli import linear, options, questions
from mcesid.decisions.evidence import readable

_EVIDENCE_ROWS, _JSON_EVIDENCE_ROWS = 5, 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    questions.add_question(parser)


def run(arguments: argparse.Namespace) -> options.Result:
    model = mcesid.load(arguments.model)
    has_choice = len(model.inputs) > 0 if hasattr(model, "inputs") else len(model.actions) > 1
    if arguments.policy is None and has_choice:
        raise InputError("Give the policy to forecast: --policy TABLE, or --policy logged.")
    logs = questions.logs_for(model, arguments.logs)
    forecast = questions.ask(arguments, model, logs)
    if isinstance(forecast, mcesid.gaussian.Forecast):
        return linear.forecast_result(forecast)
    names_with_reward = "value", "interval", "difference", "difference_interval"
    fields = {
        name: getattr(forecast, name) if forecast._has_value else None for name in names_with_reward
    }
    fields["model_value"] = forecast._value
    evidence = forecast.evidence
    shown = evidence.head(_EVIDENCE_ROWS)
    if isinstance(forecast, mcesid.Forecast):
        shown = readable(shown, model._data).head(
            _EVIDENCE_ROWS * (model.logging_policy is not None)
        )
    else:
        names = "episodes", "monte_carlo_error", "difference_monte_carlo_error"
        fields |= {name: getattr(forecast, name) for name in names}
    table = shown.to_string(index=False, float_format="{:,.4g}".format)
    text = forecast.summary() + f"\n\nThinnest evidence\n{table}" * (len(shown) > 0)
    return options.Result(
        text,
        fields
        | {
            "unfinished": forecast.unfinished,
            "endings": forecast.endings.reset_index(),
            "evidence": evidence.head(_JSON_EVIDENCE_ROWS),
        },
    )
