"""Growing one factor: terms join while the evidence for them is more than chance would give.

A term's evidence is the Laplace approximation, with diagonal curvature h, to what it adds to the
log marginal likelihood: Σ (g² / (h + λ) - log(1 + h / λ)) / 2. The penalties maximise that
likelihood too, and a term leaves if the fit would hardly miss it.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from mcesid.base.arrays import Floats, ratio
from mcesid.base.kernels import core
from mcesid.factored.bases import (
    BLOCKS,
    LEVELS,
    MOVES,
    TREND,
    BasisExpansion,
    Outcome,
    outcome_of,
    ramps_of,
    view_of,
)
from mcesid.factored.curvature import RoughNewtonCG, freedom_of, with_curvature_of
from mcesid.factored.factor import Design, Factor, Term
from mcesid.factored.factor_specs import FactorSpec
from mcesid.factored.inputs import Input
from mcesid.factored.panel import Steps
from mcesid.factored.schema import Schema
from mcesid.optimise.quadratic_model import Objective, finite_part
from mcesid.optimise.report import Solution

WEAK_PENALTY = 4.0  # a standard deviation of a half in the logit
_LEAST_PENALTY, _GREATEST_PENALTY = 0.02, 1e6
_TRIED_PENALTIES = 4.0 ** np.arange(-1, 7)
_LEAST_FREEDOM, _LEAST_SPREAD = 0.05, 1e-3  # under both, a block is switched off
_SPARE_NATS = 1.0  # of evidence, beyond the log of the number of candidates
_MOST_ROUNDS, _TABLES_A_ROUND, _SHORTLIST = 10, 6, 24
_PRICE = 3.0  # nats, for a term among inputs that are already in use
_HOPELESS = 1 / 3  # of its price, under which a stranger is not tried again
_LEAST_GAIN = 1e-3  # nats a row, for a round of the search to be followed by another
_SIGN_FLIPS = 8
# From a small seed, the flips could repeat the very draws that made a simulated covariate.
_FLIP_SEED = 0x9D2C5680A3F1
_MOST_PAIRED = 20  # inputs, of which every pair is tried
MOST_CELLS, _MOST_PARAMETERS = 6000, 20_000  # of one interaction
_LONGEST_AUTO_HISTORY = 12
_LOOK_BACK = 2  # steps beyond those in use, so that a delay is found
_SEARCHED_ROWS = 2**17
_STEPS_A_ROUND, _FINAL_UPDATES = 12, 2
_NEAR, _TOLERANCE = 2.0, 0.25  # on the Newton decrement, in units of its sampling noise
_CLEARLY = 4  # times what is needed, by the diagonal, spares a term the exact test
_MOST_ITERATIONS = 60


class Views:
    """Makes each view once, so that equal terms compare equal."""

    def __init__(self, schema: Schema) -> None:
        self._variables = schema.variables
        self._made: dict[tuple[Input, bool], BasisExpansion] = {}

    def of(self, inputs: Iterable[Input]) -> tuple[BasisExpansion, ...]:
        inputs = sorted(inputs)
        keys = [(own, len(inputs) == 1) for own in inputs]
        for own, is_alone in keys:
            if (own, is_alone) not in self._made:
                self._made[own, is_alone] = view_of(own, self._variables[own.variable], is_alone)
        return tuple(self._made[key] for key in keys)


def smooth_blocks(outcome: Outcome) -> np.ndarray:
    """For each block, whether it holds the broad effects on this outcome."""
    is_smooth = np.ones(BLOCKS, dtype=bool)
    is_smooth[[MOVES, TREND]] = False
    is_smooth[LEVELS] = not outcome.of_level[outcome.block_of[outcome.levels :] != TREND].any()
    return is_smooth


@dataclass
class _Member:
    """A term in the model."""

    theta: Floats  # [functions of the input, functions of the outcome]
    penalties: Floats  # one a block
    ceilings: Floats = field(default_factory=lambda: np.full(BLOCKS, np.inf))
    is_optional: bool = True
    is_ramp: bool = False
    price: float = 0.0  # in nats, for having been picked from many


class Search:
    def __init__(
        self,
        steps: Steps,
        variable: int,
        specs: FactorSpec,
        team: "core.Team",
        on_progress: Callable[[], None],
    ) -> None:
        on_progress()
        self._steps, self._variable, self._wishes = steps, variable, specs
        self._views, self._team, self._on_progress = Views(steps.panel.schema), team, on_progress
        schema = self._schema = steps.panel.schema
        own, self._target = schema.variables[variable], schema.target(variable)
        moves = None
        if own.role == "observation" and self._allows(Input(variable)):
            moved = steps.read(self._target._replace(is_change=True))
            moves = np.flatnonzero(np.bincount(moved)) - (own.levels - 1)
        self._outcome = outcome_of(own, moves, bool(specs.monotone))
        self._blocks = np.eye(BLOCKS)[self._outcome.block_of]
        self._members: dict[Term, _Member] = {}
        self._rejected: set[Term] = set()
        self._promise: dict[Input, float] = {}  # each input's evidence when it was last tried alone
        self._sample = steps.spread(_SEARCHED_ROWS)
        self._hopeless: set[Term] = set()
        self._runners_up: list[Term] = []
        self._noise = 3.0  # the Newton decrement that sampling alone gives
        self._add_fixed_terms()

    def _allows(self, own: Input) -> bool:
        parents = self._wishes.parents
        is_parent = parents is None or own.variable in parents
        return is_parent and own.variable not in self._wishes.monotone

    def _add(self, term: Term, penalties: Floats, is_optional: bool = True) -> _Member:
        penalties = np.where(self._blocks.any(axis=0), penalties, np.inf)
        penalties[TREND] = np.inf
        theta = np.zeros((term.size, len(self._blocks)))
        self._members[term] = _Member(theta, penalties, is_optional=is_optional)
        return self._members[term]

    def _add_fixed_terms(self) -> None:
        variables, weak = self._schema.variables, np.full(BLOCKS, WEAK_PENALTY)
        self._add(Term(()), np.full(BLOCKS, 0.1), is_optional=False)
        for own in self._inputs(0):
            if variables[own.variable].role == "action":
                # Shrinking what the action does would bias every difference toward 0.
                member = self._add(Term(self._views.of([own])), weak, is_optional=False)
                member.ceilings[smooth_blocks(self._outcome)] = WEAK_PENALTY
        for variable, sign in self._wishes.monotone.items():
            view = ramps_of(Input(variable), variables[variable], sign)
            for depth in range(len(view.bases)):
                member = self._add(Term((view,), depth), np.full(BLOCKS, np.inf), is_optional=False)
                member.penalties[TREND], member.is_ramp = WEAK_PENALTY / 4, True
        if not isinstance(self._wishes.interactions, int):
            for inputs in self._wishes.interactions:
                self._add(Term(self._views.of(inputs)), weak, is_optional=False)

    def _inputs(self, history: int) -> list[Input]:
        return list(filter(self._allows, self._schema.inputs_of(self._variable, history)))

    def run(self) -> tuple[Factor, Solution]:
        """Terms are sought on a sample of long logs. The best of the rest then see every row."""
        self._settle(self._sample)
        self._grow(self._sample, self._candidates(with_interactions=False))
        for _ in range(_MOST_ROUNDS):
            self._settle(self._sample)
            nats = self._grow(self._sample, self._candidates(with_interactions=True))
            if nats <= _LEAST_GAIN * len(self._sample):
                break
        if self._sample is not self._steps:
            self._settle(self._steps)
            self._grow(self._steps, [own for own in self._runners_up if self._is_new(own)])
        return self._finish()

    def _is_new(self, term: Term) -> bool:
        return term not in self._members and term not in self._rejected

    def _factor(self) -> Factor:
        penalties = []
        for member in self._members.values():
            own = np.tile(member.penalties[self._outcome.block_of], (len(member.theta), 1))
            if member.is_ramp:
                own[0] = np.inf
            penalties.append(own.ravel())
        theta = np.concatenate([own.theta.ravel() for own in self._members.values()])
        flat = np.concatenate(penalties)
        design = Design(self._target, self._outcome, tuple(self._members))
        return Factor(design, np.where(flat < np.inf, theta, 0.0), flat)

    def _parts(self, flat: Floats) -> list[Floats]:
        sizes = np.cumsum([term.size for term in self._members])
        return np.split(flat.reshape(sizes[-1], -1), sizes[:-1])

    def _keep(self, theta: Floats) -> None:
        for member, own in zip(self._members.values(), self._parts(theta), strict=True):
            member.theta = own

    def _objective(self, design: Design, steps: Steps) -> Objective:
        def of(own: Steps, scale: float) -> Objective:
            return design.objective(
                own.read, own.read(self._target), scale * own.weights, self._team
            )

        if steps is self._sample:
            return of(steps, 1)
        scale = steps.weights.sum() / self._sample.weights.sum()
        return with_curvature_of(of(steps, 1), of(self._sample, scale))

    def _settle(self, steps: Steps, updates: int = 1) -> None:
        """Newton steps and updates of the penalties, and then idle terms leave."""
        factor = self._factor()
        objective, penalties = self._objective(factor.design, steps), factor.penalties
        descent, idle = RoughNewtonCG(objective, factor.theta), []
        for _ in range(_STEPS_A_ROUND):
            self._on_progress()
            step, decrement = descent.newton_step(penalties)
            has_moved = descent.take(step, decrement, penalties)
            self._keep(descent.theta)
            # A Newton step leaves a small part of its own decrement.
            if decrement <= _NEAR * self._noise or not has_moved:
                freedoms = freedom_of(descent.here, penalties)
                self._update_penalties(freedoms)
                if not (updates := updates - 1):
                    idle = self._idle_terms(objective, descent, penalties, freedoms)
                    break
                penalties = np.minimum(self._factor().penalties, _GREATEST_PENALTY)
                penalties[np.isinf(factor.penalties)] = np.inf
        for term, member in list(self._members.items()):
            if term in idle or (member.is_optional and np.isinf(member.penalties).all()):
                del self._members[term]
                self._rejected.add(term)

    def _idle_terms(
        self, objective: Objective, descent: RoughNewtonCG, penalties: Floats, freedoms: Floats
    ) -> list[Term]:
        """Those that are not worth their price, even with no other term making up for them."""
        idle, theta, loss = [], descent.theta.copy(), descent.here.value
        # What a term costs: its penalty, and the log of how far the logs narrow its prior.
        costs = (finite_part(penalties) * theta**2 - np.log1p(-freedoms)) / 2
        parts = map(self._parts, (theta, costs, descent.here.diagonal() * theta**2 / 2))
        for (term, member), own, cost, rough in zip(self._members.items(), *parts, strict=True):
            needed = member.price + cost.sum()
            if member.is_optional and rough.sum() < _CLEARLY * needed:
                own[:] = 0
                if (without := objective(theta).value) - loss < needed:
                    idle.append(term)
                    loss = without
                else:
                    own[:] = member.theta
        return idle

    def _update_penalties(self, freedoms: Floats) -> None:
        """MacKay's fixed point: a block's λ is its effective parameters over Σ θ²."""
        self._noise = math.sqrt(max(freedoms.sum(), 1))
        for member, own in zip(self._members.values(), self._parts(freedoms), strict=True):
            if member.is_ramp:
                continue
            freedom, spread = (one.sum(axis=0) @ self._blocks for one in (own, member.theta**2))
            updated = ratio(freedom, spread, _GREATEST_PENALTY)
            updated = updated.clip(_LEAST_PENALTY, np.minimum(member.ceilings, _GREATEST_PENALTY))
            is_idle = (
                (freedom < _LEAST_FREEDOM) & (spread < _LEAST_SPREAD) & np.isinf(member.ceilings)
            )
            member.penalties = np.where(is_idle | np.isinf(member.penalties), np.inf, updated)

    def _candidates(self, with_interactions: bool) -> list[Term]:
        used = self._used()
        history = self._wishes.history
        if history is None:
            history = max((own.reach for own in used), default=0) + _LOOK_BACK
            history = min(history, _LONGEST_AUTO_HISTORY)
        inputs = self._inputs(min(history, int(self._steps.panel.logs.lengths.max()) - 1))
        sets = [frozenset([own]) for own in inputs]
        joined = {frozenset(term.inputs) for term in self._members if len(term.views) > 1}
        most = self._wishes.interactions
        if with_interactions and isinstance(most, int) and len(joined) < most:
            central = [
                own
                for own in inputs
                if own == Input(self._variable)
                or (own.lag == 0 and self._schema.variables[own.variable].role == "action")
            ]
            ranked = sorted(
                inputs,
                key=lambda own: (own not in central, own not in used, -self._promise.get(own, 0)),
            )[:_MOST_PAIRED]
            pairs = [own for own in sorted(joined, key=sorted) if len(own) == 2]
            pairs += map(frozenset, itertools.combinations(central, 2))
            sets += map(frozenset, itertools.combinations(ranked, 2))
            sets += (frozenset([one, other]) for one in central for other in inputs)
            sets += (pair | {own} for pair in pairs for own in ranked)
        if with_interactions:
            sets += sorted(joined, key=sorted)
        terms: list[Term] = []
        for views in map(self._views.of, dict.fromkeys(sets)):
            is_alone = len(views) == 1
            if is_alone or math.prod(view.cells for view in views) <= MOST_CELLS:
                depths = range(max(len(view.bases) for view in views))
                terms += (
                    term
                    for term in (Term(views, depth) for depth in depths)
                    if is_alone or term.size * len(self._blocks) <= _MOST_PARAMETERS
                )
        return [
            own
            for own in filter(self._is_new, terms)
            if own not in self._hopeless or used.issuperset(own.inputs)
        ]

    def _sums(self, factor: Factor, steps: Steps, terms: list[Term], pulls: Floats) -> Floats:
        """[3, terms, penalties, blocks]: Σ g² / (h + λ), Σ log(1 + h / λ) and Σ h / (h + λ)."""
        self._on_progress()
        sums = factor.kernel.score_candidates(
            factor.design.rows(steps.read, len(steps)),
            replace(factor.design, terms=tuple(terms)).rows(steps.read, len(steps)),
            steps.read(self._target),
            pulls,
            steps.weights,
            _TRIED_PENALTIES.tolist(),
            self._team,
        )
        by_block = np.moveaxis(sums @ self._blocks, 2, 0)
        by_block[..., TREND] = 0
        return by_block

    def _dependence(self, factor: Factor, steps: Steps, terms: list[Term]) -> tuple[Floats, Floats]:
        """How far dependence within episodes inflates g², as [terms, penalties, blocks], and how
        many times a block's parameters repeat the same evidence, as [terms, 1, blocks].

        Flipping the sign of whole episodes' residuals removes any signal, and keeps the noise.
        """
        is_known = self._schema.is_known_in_advance
        # What the model draws afresh each step cannot single out an episode.
        lasting = [any(is_known(own.variable) for own in term.inputs) for term in terms]
        dispersion, units = np.ones((len(terms), len(_TRIED_PENALTIES), BLOCKS)), steps.units
        repeats = np.ones((len(terms), 1, BLOCKS))
        if units is None or not any(lasting):
            return dispersion, repeats
        terms = list(itertools.compress(terms, lasting))
        rng, fits = np.random.default_rng([_FLIP_SEED, len(self._members)]), []
        for _ in range(_SIGN_FLIPS):
            signs = rng.choice([-1.0, 1.0], int(units.max()) + 1)[units]
            fit, _, freedom = self._sums(factor, steps, terms, signs * np.sqrt(steps.weights))
            fits.append(fit)
        dispersion[lasting] = ratio(np.mean(fits, axis=0), freedom).clip(min=1)
        # Independent parameters would give a χ², whose variance is twice its mean.
        variance = np.var(fits / dispersion[lasting], axis=0, ddof=1)
        repeats[lasting, 0] = ratio(variance.sum(axis=1), 2 * freedom.sum(axis=1)).clip(min=1)
        return dispersion, repeats

    def _news(self, terms: list[Term], nats: Floats) -> Floats:
        """Each term's evidence, beyond that of the best term with one input fewer."""
        best: dict[frozenset[Input], float] = {}
        sets = [frozenset(term.inputs) for term in terms]
        for inputs, own in zip(sets, nats.tolist(), strict=True):
            best[inputs] = max(best.get(inputs, 0.0), own)
        return nats - [max((best.get(one - {own}, 0.0) for own in one), default=0) for one in sets]

    def _grow(self, steps: Steps, terms: list[Term]) -> float:
        """Adds the best of the terms, and gives their evidence."""
        if not terms:
            return 0.0
        factor, used, count = self._factor(), self._used(), len(terms)
        terms = [*terms, *self._members]
        fit, cost, _ = self._sums(factor, steps, terms, steps.weights)
        by_block = ((fit - cost) / 2).max(axis=1).clip(min=0)
        # A stranger is a term with an input that is not yet in use. There are many, and most are
        # noise, so each pays for being picked, and blocks that say the same count only once.
        is_stranger = np.array([not used.issuperset(own.inputs) for own in terms])
        orders = np.array([len(term.views) for term in terms])
        rivals = np.cumsum(np.bincount(orders))[orders] * len(self._schema.order)
        price = np.where(is_stranger, _SPARE_NATS + np.log(rivals), _PRICE)
        evidence = np.where(
            is_stranger, self._news(terms, by_block.max(axis=1)), by_block.sum(axis=1)
        )
        for term, nats, own in zip(terms[:count], evidence.tolist(), price.tolist(), strict=False):
            if len(term.views) == 1 and not term.depth:
                self._promise[term.inputs[0]] = nats
            if len(term.views) > 1 and nats < _HOPELESS * own and not used.issuperset(term.inputs):
                self._hopeless.add(term)
        ranked = np.argsort((price - evidence)[:count], kind="stable")
        self._runners_up = [terms[index] for index in ranked[:_SHORTLIST]]
        ranked = ranked[evidence[ranked] > price[ranked]]
        real: list[tuple[float, int, Floats]] = []
        # Terms that only tell episodes apart may fill a shortlist, so others are then drawn up.
        for first in range(0, len(ranked), _SHORTLIST):
            best = ranked[first : first + _SHORTLIST]
            dispersion, repeats = self._dependence(factor, steps, [terms[own] for own in best])
            gains = (fit[best] / dispersion - cost[best]) / (2 * repeats)
            kept = gains.max(axis=1).clip(min=0).sum(axis=1)
            is_real = evidence[best] * kept / by_block[best].sum(axis=1) > price[best]
            chosen = np.where(gains.max(axis=1) > 0, _TRIED_PENALTIES[gains.argmax(axis=1)], np.inf)
            real += zip(kept[is_real], best[is_real], chosen[is_real], strict=True)
            if len(real) >= _SHORTLIST // 2:
                break
        taken: dict[tuple[int, ...], float] = {}
        for nats, index, penalties in sorted(real, key=lambda own: -own[0]):
            # A column's values at several steps stand in for one another, so one joins at a time.
            term = terms[index]
            columns = tuple(own.variable for own in term.inputs)
            if len(taken) < _TABLES_A_ROUND and columns not in taken and self._has_room(term):
                taken[columns] = nats
                self._add(term, penalties).price = price[index] * is_stranger[index]
        return sum(taken.values())

    def _used(self) -> set[Input]:
        return {own for term in self._members for own in term.inputs}

    def _has_room(self, term: Term) -> bool:
        joined = {own.views for own in self._members if len(own.views) > 1}
        most = self._wishes.interactions
        is_new = len(term.views) > 1 and term.views not in joined
        return not is_new or (isinstance(most, int) and len(joined) < most)

    def _finish(self) -> tuple[Factor, Solution]:
        self._settle(self._steps, _FINAL_UPDATES)
        factor = self._factor()
        objective, penalties = self._objective(factor.design, self._steps), factor.penalties.copy()
        is_bounded = np.zeros(factor.design.shape, dtype=bool)
        is_ramp = [member.is_ramp for member in self._members.values()]
        is_bounded[factor.design.first_rows[:-1][is_ramp] + 1] = self._outcome.block_of == TREND
        theta, tolerance = factor.theta, _TOLERANCE * self._noise
        while True:
            descent = RoughNewtonCG(objective, np.where(penalties < np.inf, theta, 0.0))
            solution = descent.solve(penalties, tolerance, _MOST_ITERATIONS, self._on_progress)
            theta = solution.x
            # Ramps that fall are held flat, as in pooling adjacent violators.
            falls = is_bounded.ravel() & (theta < 0)
            if not falls.any():
                return Factor(factor.design, theta, penalties), solution
            penalties[falls] = np.inf
