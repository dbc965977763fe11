"""Opening a saved model of any family."""

from typing import Any

import numpy as np

from mcesid.api.discrete import DiscreteModel
from mcesid.api.factored.model import FactoredModel
from mcesid.api.gaussian.model import GaussianModel
from mcesid.base.errors import holding_warnings
from mcesid.base.files import PathLike
from mcesid.decisions.what_if import WhatIf, as_course
from mcesid.factored.model_data import FactoredData
from mcesid.formats.documents import AnyData, open_model
from mcesid.gaussian.model_data import GaussianData
from mcesid.tabular.model_data import ModelData


def _tried_discrete(data: ModelData) -> DiscreteModel:
    """One step of each kind of use builds every operator, so that damage shows now."""
    states, actions = len(data.states), len(data.actions)
    model, uniform = DiscreteModel(data), np.full((states, actions), 1 / actions)
    WhatIf([as_course(data, uniform, None, 1, "")], None, 1, 1.0, None, None).of_model(data)
    step = model.simulate(uniform, horizon=1, episodes=1, initial=data.initial, progress=False)
    if step.n_transitions:
        model.log_loss(step)
    return model


def _tried_gaussian(data: GaussianData) -> GaussianModel:
    model = GaussianModel(data)
    model.log_loss(model.simulate("logged", horizon=data.system.lags.memory, episodes=1))
    return model


def _tried_factored(data: FactoredData) -> FactoredModel:
    model = FactoredModel(data)
    with holding_warnings():
        model.simulate("logged", horizon=2, episodes=1, progress=False)
    return model


def _tried(data: AnyData) -> DiscreteModel | FactoredModel | GaussianModel:
    model: DiscreteModel | FactoredModel | GaussianModel
    if isinstance(data, FactoredData):
        model = _tried_factored(data)
    else:
        model = _tried_discrete(data) if isinstance(data, ModelData) else _tried_gaussian(data)
    model.summary()  # reads every label and figure
    return model


def load(path: PathLike) -> Any:
    """The DiscreteModel, FactoredModel or GaussianModel that `save` wrote.

    No code in the file is run.

    Args:
        path: A file from this release or any earlier one.
    """
    return open_model(path, _tried)
