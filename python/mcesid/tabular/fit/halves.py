"""Fitting a model again to a part of its logs, with its settings held."""

from dataclasses import replace

from mcesid.base.kernels import core
from mcesid.optimise.ridge import minimise
from mcesid.tabular.dynamics.markov import MarkovDynamics
from mcesid.tabular.endings import survival
from mcesid.tabular.fit.ending_chances import EndingsFit
from mcesid.tabular.fit.likelihood import Likelihood, as_loss
from mcesid.tabular.fit.refitting import settings_of
from mcesid.tabular.learnt_reward import learn_reward
from mcesid.tabular.model_data import ModelData
from mcesid.tabular.record import Record


def refitted(data: ModelData, record: Record, team: "core.Team") -> ModelData:
    settings, logged = settings_of(data)
    likelihood = Likelihood(settings.features, record.moves(), logged.policy, team)
    loss = as_loss(likelihood, likelihood.counts(record.moves().count), settings.lookahead)
    penalties = settings.penalties[settings.features.block_of_feature]
    solution = minimise(
        loss, penalties, data.theta, 0.01, 500, lambda: None, 1e-5 * record.count.sum()
    )
    potentials, w, _ = likelihood.look_ahead(solution.x, settings.lookahead)
    endings = (
        data.endings and EndingsFit(record, team).solved(record.count, data.endings.penalties)[0]
    )
    return replace(
        data,
        dynamics=MarkovDynamics(settings.features.layout, potentials, w[None].copy()),
        survival=survival(record, data.terminal, by_action=True),
        endings=endings,
        logged=replace(logged, reward=learn_reward(record)),
    )
