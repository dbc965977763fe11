"""The public figures. Each model says what a figure shows of it, or why it has none."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mcesid.base.errors import InputError
from mcesid.evaluation.charts import ModelCharts
from mcesid.evaluation.curves import curves_chart
from mcesid.evaluation.estimates import NO_STEPS
from mcesid.evaluation.forecast import Forecast
from mcesid.evaluation.model import Model
from mcesid.evaluation.sensitivity import Sensitivity
from mcesid.logs.logs import Logs
from mcesid.plots.drawing import draw

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def require_model(model: object) -> None:
    if not isinstance(model, Model):
        raise InputError(f"Expected a model, not {type(model).__name__}. Use one from mcesid.fit.")


def _charts_of(model: Model[Any, Any]) -> ModelCharts:
    require_model(model)
    return model._charts()


def forecast(result: Forecast[Any]) -> "Figure":
    """Where the system will be at each step. The bands are its own randomness.

    Args:
        result: What `what_if` gave, for a model of any family.
    """
    if not isinstance(result, Forecast):
        raise InputError(f"Expected the result of what_if, not {type(result).__name__}.")
    if result._steps is None:
        raise InputError(NO_STEPS)
    return draw(result._chart())


def curves(results: Forecast[Any] | Mapping[str, Forecast[Any]]) -> "Figure":
    """The expected total so far with its 95% interval, beside what the logs did.

    Args:
        results: What `what_if` gave, which is drawn with any baseline; or several, by name.
    """
    forecasts = results if isinstance(results, Mapping) else {"": results}
    if not forecasts or not all(isinstance(result, Forecast) for result in forecasts.values()):
        raise InputError("Expected the result of what_if, or a mapping from names to such results.")
    if isinstance(results, Forecast):
        return draw(results._curve_chart())
    return draw(curves_chart({str(name): result.curve for name, result in forecasts.items()}))


def sensitivity(bounds: Sensitivity) -> "Figure":
    """The bounds on a difference against gamma, with the break-even and its yardstick.

    Args:
        bounds: What a forecast's `sensitivity` gave.
    """
    if not isinstance(bounds, Sensitivity):
        raise InputError(f"Expected the result of sensitivity, not {type(bounds).__name__}.")
    return draw(bounds._chart())


def transitions(model: Model[Any, Any]) -> "Figure":
    """T(next | state) for the most used actions. A large space is shown in blocks of states.

    Args:
        model: A discrete model; or a factored one, whose columns are shown one by one.
    """
    return draw(_charts_of(model).transitions())


def evidence(model: Model[Any, Any], forecast: Forecast[Any] | None = None) -> "Figure":
    """How often each pair was logged, above how often a forecast uses it. White is never.

    Args:
        model: A discrete model; or a factored one, for which the actions' shares are shown.
        forecast: What the same model's `what_if` gave.
    """
    return draw(_charts_of(model).evidence(forecast))


def calibration(model: Model[Any, Any], logs: Logs | None = None) -> "Figure":
    """How often next states came about, against the probability that the model gave them.

    Args:
        model: A discrete or a factored model.
        logs: Held-out logs, since those that it was fitted to, which are the default, flatter it.
    """
    return draw(_charts_of(model).calibration(logs))


def effects(model: Model[Any, Any], column: str | None = None) -> "Figure":
    """What the strongest inputs do: the mean prediction if every logged step had each value.

    Args:
        model: A factored model.
        column: The column whose inputs to show; by default, any observation's or the ending's.
    """
    return draw(_charts_of(model).effects(column))


def free_run(model: Model[Any, Any], logs: Logs | None = None) -> "Figure":
    """The first outputs, beside the model's response to the logged inputs alone.

    Args:
        model: A Gaussian model.
        logs: The logs to simulate; by default, those that it was fitted to.
    """
    return draw(_charts_of(model).free_run(logs))


def residuals(model: Model[Any, Any], logs: Logs | None = None) -> "Figure":
    """The residuals' correlation with their own past and with the inputs, in a 99% band.

    Args:
        model: A Gaussian model.
        logs: The logs to test on; by default, those that it was fitted to.
    """
    return draw(_charts_of(model).residuals(logs))


def convergence(model: Model[Any, Any]) -> "Figure":
    """The objective, and the measure that is held to the tolerance, at each final iteration.

    Args:
        model: A fitted model. A factored one shows the column that took the most iterations.
    """
    return draw(_charts_of(model).convergence())
