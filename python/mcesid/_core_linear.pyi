"""The kernels of the Gaussian family. cpp/linear/ explains each."""

from mcesid._core_baseline import Team
from mcesid.base.arrays import Bools, Floats, Ints

class LinearSystem:
    def __init__(
        self,
        states: int,
        noisy_states: int,
        rows: Ints,
        columns: Ints,
        values: Floats,
        direct: Floats,
        /,
    ) -> None: ...
    def filter(
        self,
        readings: Floats,
        bounds: Ints,
        states: Floats,
        prior_mean: Floats,
        prior_covariance: Floats,
        kept_rows: Ints,
        team: Team,
        /,
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """The predictions, their log densities, the kept rows' states, and the last covariance."""

    def free_responses(
        self, readings: Floats, bounds: Ints, states: Floats, first_steps: Ints, team: Team, /
    ) -> Floats: ...

class LoopController:
    def __init__(
        self,
        transition: Floats,
        from_observation: Floats,
        from_action: Floats,
        readout: Floats,
        direct: Floats,
        state_gain: Floats,
        noise_root: Floats,
        integrated_actions: Ints,
        given_actions: Floats,
        given_drive: Floats,
        disturbances: Floats,
        limits: Floats,
        /,
    ) -> None: ...

class ClosedLoop:
    def __init__(
        self,
        system: LinearSystem,
        controller: LoopController,
        solver: Floats,
        crosstalk: Floats,
        sweeps: int,
        start_mean: Floats,
        start_root: Floats,
        /,
    ) -> None: ...
    def transition(self) -> Floats: ...
    def moments(self, pairs: int, seed: int, team: Team, /) -> tuple[Floats, Floats]:
        """Exact if there are no pairs of runs to sample."""

    def episodes(self, episodes: int, seed: int, team: Team, /) -> Floats: ...

def inverse_filtered(
    autoregression: Floats, residuals: Floats, is_predicted: Bools, /
) -> Floats: ...
def box_jenkins_errors(
    readings: Floats,
    inputs: Floats,
    starts: Ints,
    order: int,
    taps: int,
    parameters: Floats,
    delays: Ints,
    starts_at_rest: bool,
    has_trend: bool,
    is_restricted: bool,
    team: Team,
    /,
) -> tuple[Floats, Floats]: ...
def excursions(
    series: Floats, starts: Ints, least_jump: float, longest: int, /
) -> list[tuple[int, int]]: ...
