"""Choosing the penalties, the blocks and the lookahead by cross-validation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from mcesid.base.arrays import Floats
from mcesid.base.executor import Executor
from mcesid.base.progress import ProgressCallback
from mcesid.tabular.features.affinity import Similarity
from mcesid.tabular.fitting.clustering import MIN_UNSEEN_SHARE, learn_classes
from mcesid.tabular.fitting.folds import FoldFits, Folds
from mcesid.tabular.fitting.similarity import learn_affinity, tune_similarity
from mcesid.tabular.fitting.solving import Hyperparameters, StationaryProblem
from mcesid.tabular.fitting.validation import (
    NewtonValidation,
    SweptValidation,
    Validation,
)

_SHORT_LOOKAHEAD = 3
_LONG_LOOKAHEAD = 10
# Bits a held-out transition that anything slow must save: a block, or a lookahead.
WORTH_KEEPING = 0.002
# Bits that tuning the other penalties may win back, once a block is dropped.
NEAR_MISS = 10 * WORTH_KEEPING
_INITIAL_CLASS_PENALTY = 3.0


@dataclass(frozen=True)
class Options:
    """What the search starts from. It chooses whichever of the first two is None."""

    penalties: Floats | None = None
    lookahead: int | None = None
    optional_blocks: Sequence[int] = ()  # these are dropped unless they pay
    # Kept if it pays. Where nothing is cross-validated, it is kept if it has attributes.
    similarity: Similarity | None = None
    has_classes: bool = False  # only for automatic features whose penalties are chosen


@dataclass(frozen=True)
class Choice:
    """The settings of the final fit."""

    settings: Hyperparameters
    theta: Floats | None = None  # a good start at their lookahead
    validation: dict[int, float] = field(default_factory=dict)  # bits a transition, by lookahead
    notes: tuple[str, ...] = ()

    @property
    def myopic_bits(self) -> float:
        """The held-out loss at lookahead 0, or infinity if there is none."""
        return self.validation.get(0, math.inf)


def choose(
    problem: StationaryProblem,
    folds: Folds,
    options: Options,
    on_progress: ProgressCallback,
) -> Choice:
    penalties, lookahead, similarity = options.penalties, options.lookahead, options.similarity
    blocks = len(problem.features.terms)
    if len(folds.weights) == 0:  # every step ended its episode
        return Choice(
            Hyperparameters(np.ones(blocks) if penalties is None else penalties, lookahead or 0)
        )
    has_attributes = similarity is not None and similarity.attributes.size > 0
    given_similarity = similarity if has_attributes else None
    if penalties is not None and lookahead is not None:
        return Choice(Hyperparameters(penalties, lookahead, given_similarity))

    if lookahead is None and problem.features.is_automatic:  # with these it has never paid
        lookahead = 0
    is_swept = lookahead is not None and problem.can_sweep(penalties)
    validation = (SweptValidation if is_swept else NewtonValidation)(problem, folds)
    tune = penalties is None
    if penalties is None:
        penalties = validation.initial_penalties()
    has_rich_features = problem.features.has_logged_only
    if len(folds) == 0:
        if lookahead is None:
            lookahead = 0 if has_rich_features else _SHORT_LOOKAHEAD
        return Choice(Hyperparameters(penalties, lookahead, given_similarity))

    with Executor(validation.threads) as executor:
        search = _SettingsSearch(validation, executor, on_progress)
        if options.has_classes:
            penalties = search.add_classes()
        myopic = search.fit_myopic(penalties, None, tune=tune)
        myopic = search.drop_idle_blocks(myopic, options.optional_blocks)
        if similarity is not None:
            myopic, similarity = search.try_similar_states(myopic, similarity, tune=tune)
        if lookahead is None and has_rich_features:
            best = search.lookahead_for_rich_features(myopic)
        elif lookahead is None:
            best = search.lookahead_for_few_features(myopic, tune=tune)
        elif lookahead > 0 and not is_swept:
            # Logs that swamp every penalty at lookahead 0 do so at any other.
            penalties_matter = not np.array_equal(myopic.penalties, penalties)
            retune = tune and penalties_matter and not has_rich_features
            best = search.fit_lookahead(lookahead, myopic, tune=retune)
        else:
            best = myopic

    held_out_bits, notes = search.summarise(myopic)
    if has_attributes and similarity is None:
        notes.append("the attributes did not lower the held-out loss, so they were left out")
    penalties, class_penalties = np.split(best.penalties, [blocks])
    settings = Hyperparameters(
        penalties,
        best.lookahead if lookahead is None else lookahead,
        similarity,
        class_penalties if len(class_penalties) else None,
    )
    theta = (
        _start_from(best, problem.features.size) if best.lookahead == settings.lookahead else None
    )
    return Choice(settings, theta, held_out_bits, tuple(notes))


def _start_from(fits: FoldFits, features: int) -> Floats:
    """Only at lookahead 0 is the loss convex, so that the mean of good fits is sure to be good."""
    thetas = fits.thetas if fits.lookahead == 0 else fits.thetas[:1]
    mean: Floats = np.mean([theta[:features] for theta in thetas], axis=0)
    return mean


class _SettingsSearch:
    """The steps of a greedy search. A myopic fit is that at lookahead 0."""

    def __init__(
        self, validation: Validation, executor: Executor, on_progress: ProgressCallback
    ) -> None:
        self._validation = validation
        self._folds = validation.folds
        self._executor = executor
        self._on_progress = on_progress
        self._fits_by_lookahead: dict[int, FoldFits] = {}

    def _beats(self, fits: FoldFits, rival: FoldFits, min_gain: float = 0.0) -> bool:
        gain, standard_error = self._folds.gain(fits, rival)
        return fits.converged and gain > max(standard_error, min_gain)

    def fit_myopic(self, penalties: Floats, start: FoldFits | None, *, tune: bool) -> FoldFits:
        on_progress = partial(self._on_progress, "choosing penalties")
        return self._validation.fit(penalties, start, self._executor, on_progress, tune=tune)

    def fit_lookahead(
        self, lookahead: int, myopic: FoldFits, *, tune: bool, max_folds: int | None = None
    ) -> FoldFits:
        assert isinstance(self._validation, NewtonValidation)
        fits = self._validation.fit(
            myopic.penalties,
            myopic,
            self._executor,
            partial(self._on_progress, f"trying lookahead {lookahead}"),
            tune=tune,
            lookahead=lookahead,
            max_folds=max_folds,
        )
        self._fits_by_lookahead[lookahead] = fits
        return fits

    def drop_idle_blocks(self, best: FoldFits, blocks: Sequence[int]) -> FoldFits:
        """Backward elimination: drops, in turn, each block that the others can do without."""
        allowed_bits = self._folds.bits(best) + WORTH_KEEPING
        for block in blocks:
            penalties = best.penalties.copy()
            penalties[block] = np.inf
            reduced = self.fit_myopic(penalties, best, tune=False)
            if allowed_bits < self._folds.bits(reduced) < allowed_bits + NEAR_MISS:
                reduced = self.fit_myopic(penalties, reduced, tune=True)
            if self._folds.bits(reduced) <= allowed_bits:
                best = reduced
        return best

    def try_similar_states(
        self, plain: FoldFits, similarity: Similarity, *, tune: bool
    ) -> tuple[FoldFits, Similarity | None]:
        """Keeps an affinity, for this fit and the later ones, if it pays."""
        validation = self._validation
        on_progress = partial(self._on_progress, "learning similar states")
        moves = self._folds.moves
        has_attributes = similarity.attributes.size > 0
        unseen_shares = self._folds.unseen_move_shares()
        unseen_share = unseen_shares.sum()
        # Where the features foresee them already, as displacements may, there is nothing to add.
        is_surprising = plain.losses[0] > math.log(len(moves.states)) - 1
        is_needed = (
            unseen_share >= MIN_UNSEEN_SHARE and unseen_shares @ is_surprising > unseen_share / 4
        )
        if not (has_attributes or is_needed):
            return plain, None
        similarity, first_affinity = tune_similarity(
            similarity, self._folds.training_moves(0), self._folds.held_out_moves(0), on_progress
        )
        # Its chief use is to foresee moves that the logs lack.
        gains = plain.losses[0] + first_affinity.log_probabilities[moves.source, moves.next]
        if not has_attributes and unseen_shares @ gains <= 0:
            return plain, None

        other_affinities = self._executor.map(
            partial(
                learn_affinity, similarity, on_progress=self._executor.thread_safe(on_progress)
            ),
            [self._folds.training_moves(fold) for fold in range(1, len(self._folds))],
        )
        self._validation = validation.with_affinities([first_affinity, *other_affinities])
        with_affinity = self.fit_myopic(plain.penalties, None, tune=tune)
        if self._beats(with_affinity, plain, WORTH_KEEPING):
            return with_affinity, similarity
        self._validation = validation
        return plain, None

    def add_classes(self) -> Floats:
        """For all later fits. Returns first penalties, with the classes' after the others."""
        validation = self._validation
        assert isinstance(validation, SweptValidation)
        on_progress = partial(self._on_progress, "learning classes of states")
        learn = partial(
            learn_classes,
            self._folds.moves,
            team=validation.fold_team,
            on_progress=self._executor.thread_safe(on_progress),
        )
        classes = self._executor.map(
            learn, map(self._folds.training_weights, range(len(self._folds)))
        )
        self._validation = validation.with_affinities(classes)
        penalties = _INITIAL_CLASS_PENALTY * self._validation.initial_penalties()
        plain_penalties = validation.initial_penalties()
        penalties[: len(plain_penalties)] = plain_penalties
        return penalties

    def lookahead_for_rich_features(self, myopic: FoldFits) -> FoldFits:
        """With features for the logged transitions, W adds little that they cannot do alone.

        So a lookahead must earn its cost, on the first fold before the others are fitted.
        """
        best = myopic
        for lookahead in (_SHORT_LOOKAHEAD, _LONG_LOOKAHEAD):
            for max_folds in sorted({1, len(self._folds)}):
                fits = self.fit_lookahead(lookahead, myopic, tune=False, max_folds=max_folds)
                if not self._beats(fits, best, WORTH_KEEPING):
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
        myopic_bits = self._folds.bits(myopic)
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
                gain, _ = self._folds.gain(fits, myopic)
                held_out_bits[fits.lookahead] = myopic_bits - gain
        return held_out_bits, notes
