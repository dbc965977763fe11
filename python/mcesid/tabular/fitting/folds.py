"""Cross-validation folds of the logs, and the comparison of fits to them."""

import math
from dataclasses import dataclass

import numpy as np

from mcesid.base.arrays import Floats, Matrix
from mcesid.logs.folds import held_out_shares
from mcesid.logs.transitions import Transitions
from mcesid.tabular.fitting.similarity import moves_between

FOLDS = 4
# Further folds add little once this many transitions have been held out.
ENOUGH_HELD_OUT = 4000


@dataclass(frozen=True)
class FoldFits:
    """A model with given settings, fitted to each of the first few folds."""

    penalties: Floats  # by block; a block is dropped if its penalty is infinite
    lookahead: int
    thetas: list[Floats]
    losses: Floats  # [folds, transitions], in nats
    converged: bool


def _held_out_weights(moves: Transitions, weights: Floats, seed: int) -> Floats:
    """[folds, transitions], for as many folds as are needed. There may be none."""
    shares = held_out_shares(moves, FOLDS, seed)
    held_out_so_far = np.cumsum([share @ moves.count for share in shares])
    needed = np.searchsorted(held_out_so_far, ENOUGH_HELD_OUT) + 1
    by_fold = [weights * share for share in shares[:needed]]
    return np.array([held_out for held_out in by_fold if held_out.any()])


class Folds:
    """Of weighted moves. Its length is their number. They are dealt when first needed."""

    def __init__(self, moves: Transitions, weights: Floats, seed: int) -> None:
        self.moves = moves
        self.weights = weights
        self.seed = seed
        self._dealt: Floats | None = None

    @property
    def held_out_weights(self) -> Floats:
        if self._dealt is None:
            self._dealt = _held_out_weights(self.moves, self.weights, self.seed)
        return self._dealt

    def __len__(self) -> int:
        return len(self.held_out_weights)

    def training_weights(self, fold: int) -> Floats:
        weights: Floats = self.weights - self.held_out_weights[fold]
        return weights

    def training_moves(self, fold: int) -> Matrix:
        """[S, S]: between states, whatever the action."""
        return moves_between(self.moves, self.training_weights(fold))

    def held_out_moves(self, fold: int) -> Matrix:
        return moves_between(self.moves, self.held_out_weights[fold])

    def unseen_move_shares(self) -> Floats:
        """Each transition's share of the first fold's held-out weight, or 0 if the fold's training
        part has a move between the same states."""
        _, entry_of_move = self.moves.entries
        _, link_of_entry = self.moves.links
        link_of_move = link_of_entry[entry_of_move]
        is_unseen = self.moves.link_totals(self.moves.entry_totals(self.training_weights(0))) == 0
        held_out = self.held_out_weights[0]
        shares: Floats = held_out * is_unseen[link_of_move] / held_out.sum()
        return shares

    def bits(self, fits: FoldFits) -> float:
        """The held-out loss of a transition."""
        weights = self.held_out_weights[: len(fits.losses)]
        return float(np.vdot(fits.losses, weights) / weights.sum()) / math.log(2)

    def gain(self, fits: FoldFits, rival: FoldFits) -> tuple[float, float]:
        """The held-out bits that `fits` saves on a transition, and the standard error of that.

        They are compared in pairs, on the folds that both have.
        """
        shared_weights = self.held_out_weights[: min(len(fits.losses), len(rival.losses))]
        folds, moves = np.nonzero(shared_weights)
        shares = shared_weights[folds, moves] / shared_weights.sum()
        gains = (rival.losses[folds, moves] - fits.losses[folds, moves]) / math.log(2)
        mean_gain = float(np.vdot(shares, gains))
        repeats = np.maximum(self.moves.count[moves], 1)
        variance = np.sum((shares * (gains - mean_gain)) ** 2 / repeats)
        return mean_gain, math.sqrt(variance)
