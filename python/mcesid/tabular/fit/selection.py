"""Choosing the penalties and the lookahead by cross-validation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.progress import Tick
from mcesid.logs.folds import held_out_shares
from mcesid.optimise.tuning import CHEAP_FEATURES, Fold, tune_penalties
from mcesid.tabular.fit.likelihood import Counts, Likelihood, as_loss
from mcesid.tabular.record import Record

_FOLDS = 5
# Further folds add little once this many transitions have been held out.
_ENOUGH_HELD_OUT = 15_000
_PLENTY = 1_000_000  # transitions, past which even cheap folds are not all run
# The logs often cannot tell lookaheads apart. A short one then does best after a change of policy.
PREFERRED_LOOKAHEAD = 3
_LONG_LOOKAHEAD = 10
# Retuning at a lookahead is worth its cost only for few features.
_FEW_FEATURES = 200

# Past this many rows and distinct transitions, a fold's fit takes seconds.
_LARGE_SIZE = 600_000
# Bits a held-out transition that an optional block must save, and that other penalties might.
_WORTH_KEEPING, _WORTH_RETUNING = 0.002, 0.02


def is_large(record: Record) -> bool:
    return len(record.states) * len(record.actions) + len(record.entries[0]) > _LARGE_SIZE


@dataclass(frozen=True)
class Choice:
    penalties: Floats  # one a block
    lookahead: int
    theta: Floats | None = None  # a good start at that lookahead
    validation: dict[int, float] = field(default_factory=dict)  # bits a transition, by lookahead
    dropped: tuple[int, ...] = ()  # blocks


def _starting_penalties(likelihood: Likelihood, counts: Counts) -> Floats:
    """A prior under which each feature moves a potential by about one nat."""
    features = likelihood.features
    sums, squares = (
        np.abs(counts.features),
        features.pull_back(counts.slots, likelihood.team, squared=True),
    )
    low, high = features.extremes()
    starts = []
    for block in range(len(features.terms)):
        own = features.block_of_feature == block
        size = np.maximum(-low[own], high[own]).max(initial=0)
        mean_square = squares[own].sum() / counts.total
        is_indicators = size == 1 and np.allclose(sums[own], squares[own])
        starts.append(1.0 if is_indicators or mean_square == 0 else mean_square)
    return np.array(starts)


class _Validation:
    def __init__(self, likelihood: Likelihood, record: Record, weights: Floats, seed: int) -> None:
        self._likelihood = likelihood
        shares = held_out_shares(record, _FOLDS, seed)
        held_out = np.cumsum([share @ record.count for share in shares])
        if (
            likelihood.features.size > CHEAP_FEATURES
            or is_large(record)
            or held_out[-1:].sum() > _PLENTY
        ):
            shares = shares[: np.searchsorted(held_out, _ENOUGH_HELD_OUT) + 1]
        self._weights = [weights * share for share in shares]
        self._counts = [
            (likelihood.counts(weights * (1 - share)), likelihood.counts(weights * share))
            for share in shares
        ]
        self._count = record.count
        self.is_kept = np.ones(likelihood.features.size, dtype=bool)

    def __bool__(self) -> bool:
        return any(weights.any() for weights in self._weights)

    def folds(self, lookahead: int, starts: list[Fold] | None) -> list[Fold]:
        likelihood = self._likelihood
        return [
            Fold(
                as_loss(likelihood, training, lookahead).restricted(self.is_kept),
                partial(likelihood.loss, counts=held_out, lookahead=lookahead),
                np.zeros(likelihood.features.size) if starts is None else starts[index].theta,
            )
            for index, (training, held_out) in enumerate(self._counts)
        ]

    def losses(self, folds: list[Fold], lookahead: int) -> Floats:
        """[folds, transitions], in nats."""
        return np.stack(
            [self._likelihood.transition_losses(fold.theta, lookahead) for fold in folds]
        )

    def bits(self, losses: Floats) -> float:
        return float(np.average(losses, weights=self._weights)) / math.log(2)

    def drop_idle(
        self, blocks: Sequence[int], folds: list[Fold], penalties: Floats, tick: Callable[[], None]
    ) -> tuple[list[Fold], Floats, tuple[int, ...]]:
        """Holds at 0, in turn, each block that the others can do without."""
        block_of, dropped = self._likelihood.features.block_of_feature, []
        allowed = self.bits(self.losses(folds, 0)) + _WORTH_KEEPING
        for block in blocks:
            self.is_kept[block_of == block] = False
            trial, retuned = self.folds(0, folds), penalties
            for fold in trial:
                fold.refit(penalties[block_of], tick)
            if allowed < self.bits(self.losses(trial, 0)) < allowed + _WORTH_RETUNING:
                retuned = tune_penalties(trial, block_of, penalties, tick)
            if self.bits(self.losses(trial, 0)) <= allowed:
                folds, penalties = trial, retuned
                dropped.append(block)
            else:
                self.is_kept[block_of == block] = True
        return folds, penalties, tuple(dropped)

    def clearly_beats(self, losses: Floats, rival: Floats) -> bool:
        """By more than the standard error of the difference."""
        weights = np.stack(self._weights)
        gains = rival - losses
        spread = gains - np.average(gains, weights=weights)
        return bool(
            np.vdot(weights, gains)
            > np.sqrt(np.sum((weights * spread) ** 2 / np.maximum(self._count, 1)))
        )


def choose(
    likelihood: Likelihood,
    record: Record,
    weights: Floats,
    penalties: Floats | None,
    lookahead: int | None,
    seed: int,
    tick: Tick,
    optional: Sequence[int] = (),
) -> Choice:
    """Fills in whichever of `penalties` and `lookahead` is None, and may drop `optional` blocks."""
    if penalties is not None and lookahead is not None:
        return Choice(penalties, lookahead)
    if not len(weights):  # every step ended its episode
        return Choice(np.ones(len(likelihood.features.terms)), 0)
    features, is_tuned = likelihood.features, penalties is None
    block_of = features.block_of_feature
    if penalties is None:
        penalties = _starting_penalties(likelihood, likelihood.counts(weights))
    validation = _Validation(likelihood, record, weights, seed)
    if not validation:
        return Choice(penalties, PREFERRED_LOOKAHEAD if lookahead is None else lookahead)

    tried: dict[int, tuple[list[Fold], Floats, Floats]] = {}

    def attempt(steps: int, start: int | None) -> Floats:
        folds = validation.folds(steps, None if start is None else tried[start][0])
        by_block = penalties if start is None else tried[start][1]
        if is_tuned and (
            start is None or (features.size <= _FEW_FEATURES and not is_large(record))
        ):
            by_block = tune_penalties(
                folds, block_of, by_block, partial(tick, "choosing penalties")
            )
        else:
            for fold in folds:
                fold.refit(by_block[block_of], partial(tick, f"trying lookahead {steps}"))
        tried[steps] = folds, by_block, validation.losses(folds, steps)
        return tried[steps][2]

    myopic = attempt(0, None)
    folds, by_block, _ = tried[0]
    folds, by_block, dropped = validation.drop_idle(
        optional, folds, by_block, partial(tick, "dropping blocks")
    )
    if dropped:
        myopic = validation.losses(folds, 0)
        tried[0] = folds, by_block, myopic
    if lookahead is None:
        lookahead = PREFERRED_LOOKAHEAD
        preferred = attempt(lookahead, 0)
        if validation.clearly_beats(myopic, preferred):
            lookahead = 0
        elif validation.clearly_beats(preferred, myopic) and validation.clearly_beats(
            attempt(_LONG_LOOKAHEAD, lookahead), preferred
        ):
            lookahead = _LONG_LOOKAHEAD
    elif lookahead > 0:
        attempt(lookahead, 0)
    folds, by_block, _ = tried[lookahead]
    bits = {steps: validation.bits(losses) for steps, (_, _, losses) in tried.items()}
    return Choice(
        by_block, lookahead, np.mean([fold.theta for fold in folds], axis=0), bits, dropped
    )
