"""What a plan was asked for and what it was found to be worth, whichever family made it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.checks import LONGEST_HORIZON, number_in, whole_number
from mcesid.evaluation.estimates import RULE_OF_THREE
from mcesid.evaluation.pricing import is_within
from mcesid.formats.common import Document, array_in, optional, read_reading, write_reading
from mcesid.specs.budget import Budget
from mcesid.specs.descriptions import described
from mcesid.specs.question import PlanQuestion


@dataclass(frozen=True)
class PlanBrief:
    steps: int
    discount: float
    minimise: bool
    reward: str  # in words
    reading: dict[str, Any] | None  # the keywords that read a table like the logs

    @classmethod
    def of(cls, question: PlanQuestion, steps: int, reading: dict[str, Any] | None) -> Self:
        reward = (
            "as learnt from the logs" if question.reward is None else described(question.reward)
        )
        return cls(steps, question.discount, question.minimise, reward, reading)

    def document(self) -> Document:
        return vars(self) | {"reading": optional(write_reading, self.reading)}

    @classmethod
    def from_document(cls, document: Document) -> Self:
        return cls(
            whole_number(document["steps"], "steps", 1, LONGEST_HORIZON),
            number_in(document["discount"], "discount", 0, 1),
            bool(document["minimise"]),
            str(document["reward"]),
            optional(read_reading, document["reading"]),
        )


@dataclass(frozen=True)
class BudgetUse:
    """In an episode."""

    name: str
    limit: float
    planned: float
    logged: float | None

    @classmethod
    def of(cls, budget: Budget, planned: Floats, logged: Floats | None) -> tuple[Self, ...]:
        usual = [None] * len(planned) if logged is None else logged.tolist()
        return tuple(map(cls, budget.names, budget.limits.tolist(), planned.tolist(), usual))


@dataclass(frozen=True)
class RuleCost:
    """What it means to follow the rule in place of the full plan, on the model."""

    loss: float
    uses: Floats  # of each limit of the budget
    limits: Floats

    @property
    def keeps_budget(self) -> bool:
        return is_within(self.limits, self.uses)

    def document(self) -> Document:
        return {"rule_loss": self.loss, "rule_uses": self.uses}

    @classmethod
    def from_document(cls, document: Document, budget: Sequence[BudgetUse]) -> Self:
        uses = array_in(document, "rule_uses", (len(budget),))
        return cls(float(document["rule_loss"]), uses, np.array([use.limit for use in budget]))


class HeldOutEstimate(NamedTuple):
    """Of a plan that one half of the episodes made, from the other half."""

    value: float
    difference: float  # from current practice
    margin: float  # of error, on the side that makes the gain less


@dataclass(frozen=True)
class PlanEstimate:
    """With a lower bound, it was cross-fitted on held-out episodes."""

    value: float
    difference: float | None = None
    lower_bound: float | None = None
    warnings: tuple[str, ...] = ()
    uses: tuple[BudgetUse, ...] = ()

    @classmethod
    def cross_fitted(
        cls,
        halves: Sequence[HeldOutEstimate],
        sign: int,
        *,
        episodes: float,
        transitions: float,
        horizon: int,
    ) -> Self:
        """From logs with so many episodes and transitions.

        The halves err together. By the rule of three, a share of episodes may be of a kind that a
        half never showed, so no gain is claimed in those.
        """
        value, difference, margin = np.mean(halves, axis=0).tolist()
        # A long record is worth an episode for each horizon that it lasts.
        effective_episodes = max(episodes, transitions / horizon)
        unseen_share = RULE_OF_THREE / (effective_episodes / 2 + RULE_OF_THREE)
        gain = sign * difference
        return cls(value, difference, gain - max(margin, unseen_share * gain))

    def margin(self, sign: int) -> float:
        """Between the gain and its lower bound."""
        return sign * (self.difference or 0.0) - (self.lower_bound or 0.0)

    def document(self) -> Document:
        return asdict(self)

    @classmethod
    def from_document(cls, document: Document) -> Self:
        uses = tuple(
            BudgetUse(
                str(use["name"]),
                float(use["limit"]),
                float(use["planned"]),
                optional(float, use["logged"]),
            )
            for use in document["uses"]
        )
        return cls(
            float(document["value"]),
            optional(float, document["difference"]),
            optional(float, document["lower_bound"]),
            tuple(map(str, document["warnings"])),
            uses,
        )
