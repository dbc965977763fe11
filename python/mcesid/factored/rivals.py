"""A factored model's held-out losses, beside those of two simpler models of the same form."""

from typing import Any

from mcesid.base.arrays import Floats
from mcesid.base.kernels import make_team
from mcesid.factored.model import fit
from mcesid.factored.panel import Panel
from mcesid.factored.scoring import step_losses
from mcesid.logs.episodes import Episodes
from mcesid.logs.logs import Logs, episodes_of


def prepare_folds(logs: Logs, options: dict[str, Any]) -> tuple[Episodes, dict[str, Any]]:
    return episodes_of(logs), options


def held_out_losses(options: dict[str, Any], train: Episodes, test: Episodes) -> dict[str, Floats]:
    """Nats for each held-out step, by method."""
    logs = Logs(train)
    full_model = fit(logs, **options)
    columns = full_model._data.schema.variables
    actions = [column.name for column in columns if column.role == "action"]
    self_and_actions = {
        column.name: [column.name, *actions] for column in columns if column.role == "observation"
    }
    run_options = {name: options[name] for name in ("threads", "progress")}
    models = {
        "mcesid": full_model,
        "each column alone": fit(logs, history=0, parents=self_and_actions, **run_options),
        "no interactions or history": fit(logs, history=0, interactions=0, **run_options),
    }
    team = make_team(options["threads"])
    return {
        name: step_losses(model._data, Panel(model._data.schema, test), team)
        for name, model in models.items()
    }
