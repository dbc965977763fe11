"""How a fit went."""

from dataclasses import dataclass, field

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.pickling import Fields
from mcesid.base.wording import counted


@dataclass(frozen=True)
class Solution:
    """What a solver found, and why it stopped."""

    x: Floats
    converged: bool
    reason: str
    trace: Floats  # [iterations + 1, 2]: the objective, and the measure that is held to tolerance

    @classmethod
    def judged(
        cls,
        x: Floats,
        trace: list[tuple[float, float]],
        measure: str,
        tolerance: float,
        max_iterations: int,
    ) -> "Solution":
        error = trace[-1][1]
        if error <= tolerance:
            reason = f"{measure} {error:.1e} is within the tolerance {tolerance:g}"
        else:
            cause = (
                f"the limit of {max_iterations:,} iterations was reached"
                if len(trace) > max_iterations
                else "no step makes progress"
            )
            reason = f"{cause}, with {measure} {error:.1e} above the tolerance {tolerance:g}"
        return cls(x, error <= tolerance, reason, np.array(trace))


@dataclass(frozen=True, eq=False)
class Report(Fields):
    """How a model was fitted. A field that does not apply to the method is empty or None.

    Attributes:
        method: What was solved.
        converged: Whether the solver met its tolerance. If it did not, the fit also warned.
        reason: Why it stopped.
        iterations: The steps of the final solve, after any settings were chosen.
        seconds: The time of the whole fit.
        trace: `[iterations + 1, 2]`: the objective, and the measure that is held to the tolerance.
        operator: How the transitions were stored.
        kernels: The instruction set that the core ran on.
        threads: How many the core used.
        blocks: The name and the size of each block of features.
        lookahead: The number of steps that the recursion looked ahead.
        penalty: λ, as one number or as one for each block. An infinite one dropped its block.
        log_loss: The loss on the logs that were fitted, in bits a transition.
        validation: The held-out loss in bits, for each lookahead whose trial converged.
        weight_power: With a target, the power to which the importance weights were raised.
        effective_sample_size: With a target, the number of transitions that the weights are worth.
        residuals: For a program, by how much each constraint is missed beyond its slack.
        ratio_cap: For the Markov recursion, any cap on the ratio of a logging policy's
            probability to the target's.
        rays: For the exact recursion on a grid, the number of its points.
        temperature: For the exact recursion, the floor on its temperature.
        family_reason: The family and why `mcesid.fit` chose it, unless the user named it.
        notes: Anything else that the reader of the fit should know.
    """

    method: str
    converged: bool
    reason: str
    iterations: int = 0
    seconds: float = 0.0
    trace: Floats = field(default_factory=lambda: np.zeros((0, 2)), repr=False)
    operator: str = ""
    kernels: str = ""
    threads: int = 0
    blocks: tuple[tuple[str, int], ...] = ()

    lookahead: int | None = None
    penalty: float | tuple[float, ...] | None = None
    log_loss: float | None = None
    validation: dict[int, float] = field(default_factory=dict)
    weight_power: float | None = None
    effective_sample_size: float | None = None

    residuals: tuple[float, ...] = ()
    ratio_cap: float | None = None
    rays: int | None = None
    temperature: float | None = None
    family_reason: str = ""
    notes: tuple[str, ...] = ()

    def estimation_lines(self) -> list[tuple[str, str]]:
        """Headings and text, for a summary."""
        lines = []
        if self.lookahead is not None:
            lines.append(("Lookahead", str(self.lookahead)))
        if self.log_loss is not None:
            lines.append(("Training loss", f"{self.log_loss:.4f} bits a transition"))
        if self.validation:
            losses = ", ".join(
                f"{loss:.4f} at lookahead {steps}" for steps, loss in self.validation.items()
            )
            lines.append(("Held-out loss", f"{losses} (cross-validated)"))
        if self.effective_sample_size is not None:
            size = f"effective sample size {self.effective_sample_size:,.0f}"
            lines.append(("Reweighting", f"power {self.weight_power:.2f}, {size}"))
        return lines

    def outcome_lines(self) -> list[tuple[str, str]]:
        work = f"{counted(self.iterations, 'final iteration')}, {self.seconds:.2f} s in all"
        outcome = "Converged" if self.converged else "NOT CONVERGED"
        return [*(("Note", note) for note in self.notes), (outcome, self.reason), ("Work", work)]
