"""The prior with which the Kalman filter of a fitted noise model begins each record."""

from dataclasses import replace

import numpy as np

from mcesid.base.arrays import Floats, triangle_of
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import NoiseFilter, System

_SAMPLED_STATES = 5000  # evenly spaced, whose spread makes the prior
_DOUBLINGS = 10  # of the steps for which the noise has run, as in cpp/linear/box_jenkins.cpp


def with_noise_filter(
    plant: System, polynomials: Floats, signals: Signals, trending: list[int]
) -> System:
    """The prior is the spread of the states in the logs, which a first, vaguer prior estimates.

    `trending` lists the outputs whose noise has a straight line in it.
    """
    responses = _responses(plant, signals)
    noise_spreads = np.nanstd(signals.observations - responses.observations, axis=0)
    vague = _vague_filter(plant, polynomials, responses, np.nanmean(signals.observations, axis=0))
    lines = [
        spread * _line_states(plant, polynomials, signals, output)
        for output, spread in enumerate(noise_spreads)
    ]
    trends = sum(lines[output] @ lines[output].T for output in trending)
    vague = replace(vague, prior_covariance=vague.prior_covariance + trends)
    system = replace(plant, noise_filter=vague)
    origins = system.origins(signals)
    filtered = system.filtered_logs(signals, origins[:: len(origins) // _SAMPLED_STATES + 1])
    states = filtered.states[:, : len(vague.prior_mean)]
    covariance = np.cov(states.T, ddof=0) + filtered.covariance
    # One record shows too little of how the outputs' states go together.
    output_of = np.arange(len(covariance)) % plant.lags.outputs
    covariance *= output_of == output_of[:, None]
    # Other logs may lie at another level, which must not be read as a sign of a slope.
    for output in np.flatnonzero(polynomials[0, 0].any(axis=1)):
        covariance += np.outer(lines[output][:, 0], lines[output][:, 0])
    return replace(plant, noise_filter=NoiseFilter(polynomials, states.mean(axis=0), covariance))


def _responses(plant: System, signals: Signals) -> Signals:
    """The logs as the plant alone would make them, from rest at each segment's first reading."""
    values = signals.values.copy()
    outputs = values[:, : plant.lags.outputs]
    outputs[:] = signals.held().observations[np.arange(len(values)) - signals.position]
    responses = Signals.whole(signals.channels, values, signals.lengths)
    simulated = plant.free_run(responses)
    np.copyto(outputs, simulated, where=~np.isnan(simulated))
    return responses


def _vague_filter(
    plant: System, polynomials: Floats, responses: Signals, level: Floats
) -> NoiseFilter:
    """Its prior is the spread about that level which the inputs cause, plus the noise's."""
    lags, realisation = plant.lags, replace(plant.realisation, filters=polynomials)
    noisy = realisation.noisy_states
    states = realisation.states_at(responses.values, plant.origins(responses))
    mean = np.pad(np.tile(level, lags.na), (0, noisy - lags.output_regressors))
    deviations = np.nan_to_num(states[:, :noisy]) - mean
    from_inputs = deviations.T @ deviations / len(deviations)

    matrices = realisation.state_space()
    power, root = matrices.transition[:noisy, :noisy], matrices.loading[:noisy]
    for _ in range(_DOUBLINGS):
        root = triangle_of(root.T, root.T @ power.T).T
        power = power @ power
    return NoiseFilter(polynomials, mean, from_inputs + root @ root.T)


def _line_states(plant: System, polynomials: Floats, signals: Signals, output: int) -> Floats:
    """[states, 2]: of noise that stays at 1, and of noise that rises by 1 over a record."""
    lags, order = plant.lags, polynomials.shape[-1]
    times = np.arange(1 - lags.na, order + 1) / signals.lengths.max()
    autoregression = plant.coefficients[0, output, output : lags.output_regressors : lags.outputs]
    states = np.zeros((lags.na + order, lags.outputs, 2))
    for column, line in enumerate((times**0, times)):
        # The filter's state is the coming noise, less what the noise in between accounts for.
        coming = np.convolve(line, np.append(1, -autoregression), "valid")
        foreseen = np.convolve(coming, np.append(1, -polynomials[0, 0, output]))[:order]
        states[:, output, column] = np.append(line[lags.na - 1 :: -1], foreseen)
    return states.reshape(-1, 2)
