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
    running = {name: options[name] for name in ("threads", "progress")}
    ours = fit(logs, **options)
    columns = ours._data.schema.variables
    actions = [column.name for column in columns if column.role == "action"]
    parents = {
        column.name: [column.name, *actions] for column in columns if column.role == "observation"
    }
    models = {
        "mcesid": ours,
        "each column alone": fit(logs, history=0, parents=parents, **running),
        "no interactions or history": fit(logs, history=0, interactions=0, **running),
    }
    team = make_team(options["threads"])
    return {
        name: step_losses(model._data, Panel(model._data.schema, test), team)
        for name, model in models.items()
    }
