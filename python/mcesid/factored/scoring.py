"""The loss of logs under a model."""

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.kernels import core
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import FactoredData
from mcesid.factored.panel import Panel


def step_losses(data: FactoredData, panel: Panel, team: "core.Team") -> Floats:
    """Nats for each step, over its ending and every observation column."""
    schema = data.schema
    nats = np.zeros(len(panel.logs.segment))
    for variable, factor in data.dynamics.items():
        steps = panel.steps_of(variable)
        nats[steps.indices] -= factor.log_likelihoods(steps, team)
    # A column that never changed is scored by the rule of succession, so that no loss is infinite.
    change_probability = 1 / (data.transitions + 2)
    for variable in schema.with_role("observation"):
        levels = schema.variables[variable].levels
        if variable not in data.factors and levels > 1:
            steps = panel.steps_of(variable)
            stays = steps.read(schema.target(variable)) == steps.read(Input(variable))
            nats[steps.indices] -= np.log(
                np.where(stays, 1 - change_probability, change_probability / (levels - 1))
            )
    return nats
