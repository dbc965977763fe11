"""How a fit went."""

from dataclasses import dataclass, field

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.pickling import Fields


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
    """See docs/fitting.md for the fields of `fit`, and docs/maxent.md for those of a program."""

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
            lines.append(
                (
                    "Reweighting",
                    f"power {self.weight_power:.2f}, effective sample size "
                    f"{self.effective_sample_size:,.0f}",
                )
            )
        return lines

    def outcome_lines(self) -> list[tuple[str, str]]:
        work = (
            f"{self.iterations:,} final iteration{'s' * (self.iterations != 1)}, "
            f"{self.seconds:.2f} s in all"
        )
        outcome = "Converged" if self.converged else "NOT CONVERGED"
        return [*(("Note", note) for note in self.notes), (outcome, self.reason), ("Work", work)]


def aligned(lines: list[tuple[str, str]]) -> list[str]:
    return [f"  {heading:<14} {text}" for heading, text in lines]


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:,.4g}"
