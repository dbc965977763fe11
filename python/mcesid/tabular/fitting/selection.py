"""Choosing the penalties, the blocks and the lookahead by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.executor import Executor
from mcesid.base.progress import ProgressCallback
from mcesid.logs.transitions import Transitions
from mcesid.tabular.features.affinity import Similarity
from mcesid.tabular.fitting.likelihood import Likelihood
from mcesid.tabular.fitting.similarity import learn_affinity, tune_similarity
from mcesid.tabular.fitting.validation import FoldFits, Validation

_SHORT_LOOKAHEAD = 3
_LONG_LOOKAHEAD = 10
# Bits a held-out transition that anything slow must save: a block, or a lookahead.
_WORTH_KEEPING = 0.002
# Bits that tuning the other penalties may win back, once a block is dropped.
_NEAR_MISS = 10 * _WORTH_KEEPING
# Similar states are not sought unless this share of held-out moves join states for the first time.
_MIN_UNSEEN_SHARE = 0.05


@dataclass(frozen=True)
class Choice:
    """The settings of the final fit."""

    penalties: Floats  # by block; a block is dropped if its penalty is infinite
    lookahead: int
    theta: Floats | None = None  # a good start at that lookahead
    validation: dict[int, float] = field(default_factory=dict)  # bits a transition, by lookahead
    notes: tuple[str, ...] = ()
    similarity: Similarity | None = None


def choose(
    likelihood: Likelihood,
    moves: Transitions,
    weights: Floats,
    penalties: Floats | None,
    lookahead: int | None,
    seed: int,
    on_progress: ProgressCallback,
    optional_blocks: Sequence[int] = (),
    similarity: Similarity | None = None,
    start: Floats | None = None,
) -> Choice:
    """Fills in whichever of `penalties` and `lookahead` is None, and may drop optional blocks.

    `similarity` is kept if it pays. Where nothing is cross-validated, it is kept if it has
    attributes. `start` is a guess at θ for lookahead 0.
    """
    if len(weights) == 0:  # every step ended its episode
        if penalties is None:
            penalties = np.ones(len(likelihood.features.terms))
        return Choice(penalties, lookahead or 0)
    has_attributes = similarity is not None and similarity.attributes.size > 0
    given_similarity = similarity if has_attributes else None
    if penalties is not None and lookahead is not None:
        return Choice(penalties, lookahead, similarity=given_similarity)

    tune = penalties is None
    has_rich_features = likelihood.features.has_logged_only
    if penalties is None:
        penalties = _initial_penalties(likelihood, weights)
    validation = Validation(likelihood, moves, weights, penalties, seed)
    if len(validation) == 0:
        if lookahead is None:
            lookahead = 0 if has_rich_features else _SHORT_LOOKAHEAD
        return Choice(penalties, lookahead, similarity=given_similarity)

    with Executor(validation.threads) as executor:
        search = _SettingsSearch(validation, executor, on_progress)
        guess = None if start is None else validation.starting_at(penalties, start)
        myopic = search.fit_myopic(penalties, guess, tune=tune)
        myopic = search.drop_idle_blocks(myopic, optional_blocks)
        if similarity is not None:
            myopic, similarity = search.try_similar_states(myopic, similarity, moves, tune=tune)
        if lookahead is None and has_rich_features:
            best = search.lookahead_for_rich_features(myopic)
        elif lookahead is None:
            best = search.lookahead_for_few_features(myopic, tune=tune)
        elif lookahead > 0:
            # Logs that swamp every penalty at lookahead 0 do so at any other.
            penalties_matter = not np.array_equal(myopic.penalties, penalties)
            retune = tune and penalties_matter and not has_rich_features
            best = search.fit_lookahead(lookahead, myopic, tune=retune)
        else:
            best = myopic

    held_out_bits, notes = search.summarise(myopic)
    if has_attributes and similarity is None:
        notes.append("the attributes did not lower the held-out loss, so they were left out")
    # Only at lookahead 0 is the loss convex, so that the mean of good fits is sure to be good.
    theta = np.mean(best.thetas, axis=0) if best.lookahead == 0 else best.thetas[0]
    return Choice(best.penalties, best.lookahead, theta, held_out_bits, tuple(notes), similarity)


def _initial_penalties(likelihood: Likelihood, weights: Floats) -> Floats:
    """A prior under which each feature moves a potential by about a nat."""
    features = likelihood.features
    counts = likelihood.counts(weights).by_entry
    squares = features.pull_back(likelihood.to_slots(counts), likelihood.team, squared=True)
    squares_by_block = np.split(squares, features.sizes.cumsum()[:-1])
    penalties = []
    for term, block_squares in zip(features.terms, squares_by_block, strict=False):
        mean_square = block_squares.sum() / counts.sum()
        penalties.append(1.0 if term.is_indicators or mean_square == 0 else mean_square)
    return np.array(penalties)


class _SettingsSearch:
    """The steps of a greedy search. A myopic fit is that at lookahead 0."""

    def __init__(
        self, validation: Validation, executor: Executor, on_progress: ProgressCallback
    ) -> None:
        self._validation = validation
        self._executor = executor
        self._on_progress = on_progress
        self._fits_by_lookahead: dict[int, FoldFits] = {}

    def _beats(self, fits: FoldFits, rival: FoldFits, min_gain: float = 0.0) -> bool:
        gain, standard_error = self._validation.gain(fits, rival)
        return fits.converged and gain > max(standard_error, min_gain)

    def fit_myopic(self, penalties: Floats, start: FoldFits | None, *, tune: bool) -> FoldFits:
        on_progress = partial(self._on_progress, "choosing penalties")
        return self._validation.fit(penalties, 0, start, self._executor, on_progress, tune=tune)

    def fit_lookahead(
        self, lookahead: int, myopic: FoldFits, *, tune: bool, max_folds: int | None = None
    ) -> FoldFits:
        fits = self._validation.fit(
            myopic.penalties,
            lookahead,
            myopic,
            self._executor,
            partial(self._on_progress, f"trying lookahead {lookahead}"),
            tune=tune,
            max_folds=max_folds,
        )
        self._fits_by_lookahead[lookahead] = fits
        return fits

    def drop_idle_blocks(self, best: FoldFits, blocks: Sequence[int]) -> FoldFits:
        """Backward elimination: drops, in turn, each block that the others can do without."""
        allowed_bits = self._validation.bits(best) + _WORTH_KEEPING
        for block in blocks:
            penalties = best.penalties.copy()
            penalties[block] = np.inf
            reduced = self.fit_myopic(penalties, best, tune=False)
            if allowed_bits < self._validation.bits(reduced) < allowed_bits + _NEAR_MISS:
                reduced = self.fit_myopic(penalties, reduced, tune=True)
            if self._validation.bits(reduced) <= allowed_bits:
                best = reduced
        return best

    def try_similar_states(
        self, plain: FoldFits, similarity: Similarity, moves: Transitions, *, tune: bool
    ) -> tuple[FoldFits, Similarity | None]:
        """Keeps an affinity, for this fit and the later ones, if it pays."""
        validation = self._validation
        on_progress = partial(self._on_progress, "learning similar states")
        has_attributes = similarity.attributes.size > 0
        unseen_shares = validation.unseen_move_shares()
        if not has_attributes and unseen_shares.sum() < _MIN_UNSEEN_SHARE:
            return plain, None
        similarity, first_affinity = tune_similarity(
            similarity, validation.training_moves(0), validation.held_out_moves(0), on_progress
        )
        # Its chief use is to foresee moves that the logs lack.
        gains = plain.losses[0] + first_affinity.logs[moves.source, moves.next]
        if not has_attributes and unseen_shares @ gains <= 0:
            return plain, None

        other_affinities = self._executor.map(
            partial(
                learn_affinity, similarity, on_progress=self._executor.thread_safe(on_progress)
            ),
            [validation.training_moves(fold) for fold in range(1, len(validation))],
        )
        self._validation = validation.with_affinities([first_affinity, *other_affinities])
        with_affinity = self.fit_myopic(plain.penalties, None, tune=tune)
        if self._beats(with_affinity, plain, _WORTH_KEEPING):
            return with_affinity, similarity
        self._validation = validation
        return plain, None

    def lookahead_for_rich_features(self, myopic: FoldFits) -> FoldFits:
        """With features for the logged transitions, W adds little that they cannot do alone.

        So a lookahead must earn its cost, on the first fold before the others are fitted.
        """
        best = myopic
        for lookahead in (_SHORT_LOOKAHEAD, _LONG_LOOKAHEAD):
            for max_folds in sorted({1, len(self._validation)}):
                fits = self.fit_lookahead(lookahead, myopic, tune=False, max_folds=max_folds)
                if not self._beats(fits, best, _WORTH_KEEPING):
                    return best
            best = fits
        return best

    def lookahead_for_few_features(self, myopic: FoldFits, *, tune: bool) -> FoldFits:
        """Where the logs cannot tell, a short lookahead does best after a change of policy."""
        short = self.fit_lookahead(_SHORT_LOOKAHEAD, myopic, tune=tune)
        if not short.converged or self._beats(myopic, short):
            return myopic
        if not self._beats(short, myopic):
            return short
        long = self.fit_lookahead(_LONG_LOOKAHEAD, myopic, tune=tune)
        return long if self._beats(long, short) else short

    def summarise(self, myopic: FoldFits) -> tuple[dict[int, float], list[str]]:
        """The held-out bits at each lookahead that converged, and a note on each that did not."""
        myopic_bits = self._validation.bits(myopic)
        held_out_bits = {}
        notes = []
        for fits in (myopic, *self._fits_by_lookahead.values()):
            if not fits.converged:
                notes.append(
                    f"the trial of lookahead {fits.lookahead} did not converge, so it has no "
                    "held-out loss"
                )
            elif fits is myopic:
                held_out_bits[0] = myopic_bits
            else:
                # It may have fewer folds, so only its difference from the myopic fit is comparable.
                gain, _ = self._validation.gain(fits, myopic)
                held_out_bits[fits.lookahead] = myopic_bits - gain
        return held_out_bits, notes
