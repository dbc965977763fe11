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
from mcesid.tabular.fitting.validation import Trial, Validation

SHORT_LOOKAHEAD, LONG_LOOKAHEAD = 3, 10
# Bits a held-out transition that anything slow must save: a block, or a lookahead.
WORTH_KEEPING = 0.002
# Similar states are not sought unless this share of held-out moves join states for the first time.
_LEAST_NEW_MOVES = 0.05


@dataclass(frozen=True)
class Choice:
    penalties: Floats  # one a block; an infinite one drops its block
    lookahead: int
    theta: Floats | None = None  # a good start at that lookahead
    validation: dict[int, float] = field(default_factory=dict)  # bits a transition, by lookahead
    notes: tuple[str, ...] = ()
    similarity: Similarity | None = None


def _starting_penalties(likelihood: Likelihood, weights: Floats) -> Floats:
    """A prior under which each feature moves a potential by about one nat."""
    features, counts = likelihood.features, likelihood.counts(weights)
    squares = features.pull_back(likelihood.to_slots(counts.by_entry), likelihood.team, True)
    starts = []
    for term, own in zip(features.terms, np.split(squares, features.sizes.cumsum()), strict=False):
        mean_square = own.sum() / counts.by_entry.sum()
        starts.append(1.0 if term.is_indicators or mean_square == 0 else mean_square)
    return np.array(starts)


class _Search:
    def __init__(
        self, validation: Validation, executor: Executor, on_progress: ProgressCallback
    ) -> None:
        self.validation, self._crew, self._on_progress = validation, executor, on_progress
        self.tried: list[Trial] = []

    def tuned(self, penalties: Floats, start: Trial | None, tunes: bool) -> Trial:
        on_progress = partial(self._on_progress, "choosing penalties")
        return self.validation.trial(penalties, 0, start, self._crew, on_progress, tunes)

    def without_idle(self, best: Trial, blocks: Sequence[int]) -> Trial:
        """Drops, in turn, each block that the others can do without."""
        allowed = self.validation.bits(best) + WORTH_KEEPING
        for block in blocks:
            penalties = np.where(np.arange(len(best.penalties)) == block, np.inf, best.penalties)
            trial = self.tuned(penalties, best, False)
            # Other penalties may make up a near miss.
            if allowed < self.validation.bits(trial) < allowed + 10 * WORTH_KEEPING:
                trial = self.tuned(penalties, trial, True)
            if self.validation.bits(trial) <= allowed:
                best = trial
        return best

    def with_similar_states(
        self, plain: Trial, similarity: Similarity, record: Transitions, tunes: bool
    ) -> tuple[Trial, Similarity | None]:
        """Keeps an affinity, here and for the later trials, if it pays."""
        validation, on_progress = (
            self.validation,
            partial(self._on_progress, "learning similar states"),
        )
        is_given, new_moves = bool(similarity.attributes.size), validation.new_moves()
        if not is_given and new_moves.sum() < _LEAST_NEW_MOVES:
            return plain, None
        similarity, first = tune_similarity(similarity, *validation.moves(0), on_progress)
        # Its chief use is to foresee moves that the logs lack.
        gains = plain.losses[0] + first.logs[record.source, record.next]
        if not is_given and new_moves @ gains <= 0:
            return plain, None
        learn = partial(learn_affinity, similarity, on_progress=self._crew.thread_safe(on_progress))
        others = self._crew.map(learn, [validation.moves(k)[0] for k in range(1, len(validation))])
        self.validation = validation.with_affinities([first, *others])
        trial = self.tuned(plain.penalties, None, tunes)
        if self.beats(trial, plain, WORTH_KEEPING):
            return trial, similarity
        self.validation = validation
        return plain, None

    def at(self, lookahead: int, myopic: Trial, tunes: bool, folds: int | None = None) -> Trial:
        on_progress = partial(self._on_progress, f"trying lookahead {lookahead}")
        trial = self.validation.trial(
            myopic.penalties, lookahead, myopic, self._crew, on_progress, tunes, folds
        )
        self.tried.append(trial)
        return trial

    def beats(self, trial: Trial, rival: Trial, least_gain: float = 0.0) -> bool:
        gain, error = self.validation.gain(trial, rival)
        return trial.converged and gain > max(error, least_gain)

    def among_rich_features(self, myopic: Trial) -> Trial:
        """With features for the logged transitions, W adds little that they cannot do alone. So a
        lookahead must earn its cost, on one fold before the others are fitted."""
        best = myopic
        for lookahead in (SHORT_LOOKAHEAD, LONG_LOOKAHEAD):
            for folds in sorted({1, len(self.validation)}):
                trial = self.at(lookahead, myopic, False, folds)
                if not self.beats(trial, best, WORTH_KEEPING):
                    return best
            best = trial
        return best

    def among_few_features(self, myopic: Trial, tunes: bool) -> Trial:
        """Where the logs cannot tell, a short lookahead does best after a change of policy."""
        short = self.at(SHORT_LOOKAHEAD, myopic, tunes)
        if not short.converged or self.beats(myopic, short):
            return myopic
        if not self.beats(short, myopic):
            return short
        long = self.at(LONG_LOOKAHEAD, myopic, tunes)
        return long if self.beats(long, short) else short


def choose(
    likelihood: Likelihood,
    record: Transitions,
    weights: Floats,
    penalties: Floats | None,
    lookahead: int | None,
    seed: int,
    on_progress: ProgressCallback,
    optional: Sequence[int] = (),
    similarity: Similarity | None = None,
    start: Floats | None = None,
) -> Choice:
    """Fills in whichever of `penalties` and `lookahead` is None, and may drop `optional` blocks.

    `similarity` is kept if it pays. Where nothing is cross-validated, it is kept if it has
    attributes. `start` is a guess at θ for lookahead 0.
    """
    given = similarity if similarity and similarity.attributes.size else None
    if not len(weights):  # every step ended its episode
        return Choice(
            np.ones(len(likelihood.features.terms)) if penalties is None else penalties,
            lookahead or 0,
        )
    if penalties is not None and lookahead is not None:
        return Choice(penalties, lookahead, similarity=given)
    tunes, is_rich = penalties is None, likelihood.features.has_logged_only
    if penalties is None:
        penalties = _starting_penalties(likelihood, weights)
    validation = Validation(likelihood, record, weights, penalties, seed)
    if not validation:
        lookahead = SHORT_LOOKAHEAD * (not is_rich) if lookahead is None else lookahead
        return Choice(penalties, lookahead, similarity=given)

    with Executor(validation.threads) as executor:
        search = _Search(validation, executor, on_progress)
        first = None if start is None else validation.unfitted(penalties, start)
        myopic = search.without_idle(search.tuned(penalties, first, tunes), optional)
        if similarity is not None:
            myopic, similarity = search.with_similar_states(myopic, similarity, record, tunes)
        best = myopic
        if lookahead is None and is_rich:
            best = search.among_rich_features(myopic)
        elif lookahead is None:
            best = search.among_few_features(myopic, tunes)
        elif lookahead > 0:
            # Logs that swamp every penalty at lookahead 0 do so at any other.
            matter = not np.array_equal(myopic.penalties, penalties)
            best = search.at(lookahead, myopic, tunes and matter and not is_rich)

    trials, bits = {own.lookahead: own for own in (myopic, *search.tried)}, validation.bits(myopic)
    notes = [
        f"the trial of lookahead {steps} did not converge, so it has no held-out loss"
        for steps, trial in trials.items()
        if not trial.converged
    ]
    if given and not similarity:
        notes.append("the attributes did not lower the held-out loss, so they were left out")
    return Choice(
        best.penalties,
        best.lookahead,
        np.mean(best.thetas, axis=0) if best.lookahead == 0 else best.thetas[0],
        {
            steps: bits if trial is myopic else bits - validation.gain(trial, myopic)[0]
            for steps, trial in trials.items()
            if trial.converged
        },
        tuple(notes),
        similarity,
    )
