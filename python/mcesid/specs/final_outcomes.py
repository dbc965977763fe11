"""When a final outcome is paid."""

from mcesid.base.errors import InputError


def require_final_step(final_step: int | None, steps: int | None) -> None:
    """Refuses a run that stops before the logs' reward is paid. None is a run with no horizon."""
    if final_step is None or (steps is not None and steps > final_step):
        return
    remedy = f"give horizon={final_step + 1} (--horizon)"
    if steps is None:
        remedy = f"use what_if, and {remedy}"
    raise InputError(
        f"The logs' reward is a final outcome, paid after {final_step + 1} steps, so it is unknown "
        f"at any other time. State a reward of your own, or {remedy}."
    )


def describe_final_outcome(final_step: int) -> str:
    return f"a final outcome, paid once: after {final_step + 1} steps, or at an earlier ending"
