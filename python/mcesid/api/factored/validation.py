"""A factored model's held-out losses, beside those of two simpler models of the same form."""

from typing import Any

from mcesid.api.factored.fit import fit
from mcesid.api.logs import Logs
from mcesid.base.arrays import Floats
from mcesid.base.kernels import make_team
from mcesid.factored.panel import Panel
from mcesid.factored.scoring import step_losses
from mcesid.logs.episodes import Episodes

FACTORED_OPTIONS = frozenset({"history", "interactions", "parents", "monotone"})


def factored_losses(train: Episodes, test: Episodes, options: dict[str, Any]) -> dict[str, Floats]:
    """Nats for each held-out step."""
    logs, running = Logs(train), {name: options[name] for name in ("threads", "progress")}
    ours = fit(logs, **options)
    variables = ours._data.schema.variables
    actions = [own.name for own in variables if own.role == "action"]
    alone = {own.name: [own.name, *actions] for own in variables if own.role == "observation"}
    models = {
        "mcesid": ours,
        "each column alone": fit(logs, history=0, parents=alone, **running),
        "no interactions or history": fit(logs, history=0, interactions=0, **running),
    }
    team = make_team(options["threads"])
    return {
        name: step_losses(own._data, Panel(own._data.schema, test), team)
        for name, own in models.items()
    }
