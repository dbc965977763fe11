"""The closed loop of a system and a controller. cpp/linear/loop.cpp takes its steps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mcesid.base.arrays import AnyArray, Floats
from mcesid.base.checks import require_memory
from mcesid.base.errors import InputError
from mcesid.base.kernels import core, make_team
from mcesid.gaussian.initial_state import SystemStart
from mcesid.gaussian.loop_setup import LoopSetup
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.signals import Signals
from mcesid.gaussian.system import System

OVERFLOW = "The run overflows, since the loop is unstable. Shorten the horizon, or change the gain."
_ILL_POSED = (
    "The controller and the feedthrough form a loop within one step, which may have no single "
    "solution. Lower the controller's gain, or delay it by a step."
)
# For the Jacobi iteration that solves an algebraic loop under saturation.
_MAX_CONTRACTION_RATE = 0.9
_JACOBI_TOLERANCE = 1e-10


@dataclass(frozen=True)
class _AlgebraicLoops:
    """With feedthrough an action changes the error that it answers. Each stage has such a loop."""

    solvers: Floats  # the inverse of the return difference, I + D_controller D_plant
    crosstalk: Floats  # how an input's saturation moves the others; NaN where it is ill-posed

    @classmethod
    def of(cls, system: System, setup: LoopSetup) -> "_AlgebraicLoops":
        gain = setup.controller.D
        identity = np.eye(len(gain))
        return_difference = identity + gain @ system.realisation.direct[..., : len(gain)]
        if (np.linalg.slogdet(return_difference).sign == 0).any():
            raise InputError(_ILL_POSED)
        diagonal = return_difference.diagonal(0, 1, 2)[..., None]
        crosstalk = return_difference / np.where(diagonal > 0, diagonal, np.nan) - identity
        return cls(np.asarray(np.linalg.inv(return_difference), dtype=np.float64), crosstalk)

    def jacobi_sweeps(self) -> int:
        """How many the first stage's crosstalk needs to settle."""
        crosstalk = self.crosstalk[0]
        if np.isnan(crosstalk).any():
            raise InputError(_ILL_POSED)
        if not crosstalk.any():
            return 0
        rate = np.abs(np.linalg.eigvals(np.abs(crosstalk))).max()
        if rate > _MAX_CONTRACTION_RATE:
            raise InputError(_ILL_POSED)
        if rate == 0:  # nilpotent, so each sweep settles another input
            return len(crosstalk)
        return math.ceil(math.log(_JACOBI_TOLERANCE) / math.log(rate))


def closed_loops(system: System, setup: LoopSetup) -> Iterator[core.ClosedLoop]:
    """One for each drawn system, or a single one through the stages of a horizon."""
    controller, realisation = setup.controller, system.realisation
    actions, outputs = controller.D.shape
    algebraic = _AlgebraicLoops.of(system, setup)
    sweeps = 0
    limits = np.outer([-np.inf, np.inf], np.ones(actions))
    if setup.limits is not None:
        sweeps = _AlgebraicLoops.of(setup.system, setup).jacobi_sweeps()
        limits = setup.limits

    # A gain on the model's state reads the same lags of any system that has more.
    entry_of = dict(zip(system.lags.state.terms, realisation.lag_entries, strict=True))
    state_gain = np.zeros((actions, realisation.states))
    state_gain[:, [entry_of[term] for term in setup.system.lags.state.terms]] = (
        controller.state_gain
    )
    on_outputs, on_actions, on_measured = np.hsplit(
        controller.from_row, [outputs, outputs + actions]
    )
    direct_outputs, _, direct_measured = np.hsplit(controller.on_row, [outputs, outputs + actions])
    matrices = (
        controller.A,
        on_outputs - controller.B,
        on_actions,
        controller.C,
        direct_outputs - controller.D,
        state_gain,
        controller.noise_root,
        controller.integrated_inputs,
    )
    measured = setup.disturbances[:, actions:]
    given_actions = (
        setup.feedforward + setup.reference @ controller.D.T + measured @ direct_measured.T
    )
    given_drive = setup.reference @ controller.B.T + measured @ on_measured.T
    memory_mean, memory_root = controller.first_memory(setup.start.history)

    def loop(stage: int, start: SystemStart) -> core.ClosedLoop:
        given = given_actions + start.exogenous[:actions] * controller.adds_to_input
        root = np.zeros((realisation.states + len(memory_mean), start.root.shape[1]))
        root[: realisation.states] = start.root
        root[realisation.states :, : memory_root.shape[1]] = memory_root
        return core.ClosedLoop(
            realisation.kernel(np.s_[:] if system.horizon else np.s_[stage : stage + 1]),
            core.LoopController(*matrices, given, given_drive, setup.disturbances, limits),
            algebraic.solvers[stage],
            algebraic.crosstalk[stage],
            sweeps,
            np.append(start.mean, memory_mean),
            root,
        )

    return map(loop, range(1 if system.horizon else system.stages), setup.start.starts(system))


def loop_moments(setup: LoopSetup, pairs: int = 0, seed: int = 0) -> tuple[Floats, Floats]:
    """The mean and covariance of each row's [observation, action], over antithetic pairs of runs.

    With no pairs they are exact where no limit is reached, and the mean is the run with no noise.
    """
    return next(closed_loops(setup.system, setup)).moments(pairs, seed, make_team(1))


def loop_poles(setup: LoopSetup) -> AnyArray:
    """Those of any noise filter are left out, since no controller moves them."""
    system = setup.system
    transition = next(closed_loops(system, setup)).transition()
    entries = np.append(
        system.realisation.lag_entries, np.arange(system.realisation.states, len(transition))
    )
    return np.linalg.eigvals(transition[np.ix_(entries, entries)])


def simulate(data: GaussianData, setup: LoopSetup, episodes: int, seed: int) -> Signals:
    rows = setup.steps + 1
    channels = len(data.channels.names)
    require_memory(
        8 * episodes * rows * (2 * channels + 8),
        f"Simulating {episodes:,} episodes of {setup.steps:,} steps",
        "Simulate fewer at a time, or use what_if, which does not sample.",
    )
    runs = next(closed_loops(data.system, setup)).episodes(episodes, seed, make_team(1))
    if not np.isfinite(runs).all():
        raise InputError(OVERFLOW)
    measured = setup.disturbances[:, len(data.channels.inputs) :]
    values = np.hstack([runs.reshape(episodes * rows, -1), np.tile(measured, (episodes, 1))])
    signals = Signals.whole(data.channels, values, np.full(episodes, rows))
    if data.system.lags.feedthrough:
        return signals
    # The last action reaches no observation, so it does not count as logged.
    return replace(signals, is_imputed=signals.position == setup.steps)
