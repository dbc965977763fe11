"""Growing a plan's rule on its scores, at the states that the plan and then the rule reach.

The tree has the greatest total score, which is not the most agreement with the plan.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mcesid.base.arrays import AnyArray, Bools, Floats, Ints
from mcesid.base.kernels import core
from mcesid.evaluation.pricing import Priced, PriceSearch, is_within
from mcesid.factored.batch import CodedBatch
from mcesid.factored.inputs import Input
from mcesid.factored.planning.policy import ValuePolicy
from mcesid.factored.planning.tree import Split, Tree, tree_choices
from mcesid.factored.planning.trials import Candidate, Trial, Trials, action_counts, before_action
from mcesid.specs.budget import Budget

_DEPTH = 5
_MOST_LEAVES = 14
_ROUNDS = 3
_SMALL_LOSS = 0.02  # of the gain, at which no further round is tried
_STATES = 5000  # from each policy
_MOST_CUTS = 32  # of an ordered input
_MOST_LABELS = 8  # of an unordered one, that a split may ask for
_MOST_SPLIT_INPUTS = 24
_SPLIT_PRICE = 0.005  # as a share of what the best single action loses
_BARRED_REGRET = 3.0  # times that of the worst hundredth of the other actions


@dataclass(frozen=True)
class _Splitter:
    """A split takes the codes up to some rank to its first side."""

    input: Input
    rank_of_code: Ints


def _splitters(input_: Input, states: CodedBatch) -> Iterator[_Splitter]:
    column = states.variables[input_.variable]
    counts = np.bincount(states.read(input_), minlength=column.levels + 1)[:-1]
    codes = np.arange(column.levels + 1)
    if not column.axis.is_ordered:
        labels = _MOST_LABELS if column.levels > 2 else 1
        for level in np.argsort(-counts, kind="stable")[:labels]:
            yield _Splitter(input_, (codes != level).astype(np.int64))
        return
    ranks = codes[:-1]
    if column.levels > _MOST_CUTS:
        ranks = (counts.cumsum() - counts) * _MOST_CUTS // max(counts.sum(), 1)
    yield _Splitter(input_, np.append(ranks, ranks[-1] + 1))


def _assembled(nodes: Iterator[tuple[int, int]], splitters: Sequence[_Splitter]) -> Tree:
    place, value = next(nodes)
    if place < 0:
        return value
    holds: Bools = splitters[place].rank_of_code <= value
    then = _assembled(nodes, splitters)
    return Split(splitters[place].input, holds, then, _assembled(nodes, splitters))


def _regrets(scores: Floats) -> Floats:
    """Against each row's best action, and so 0 or less."""
    regrets = scores - scores.max(axis=1, keepdims=True)
    is_open = np.isfinite(regrets)
    worst = np.quantile(regrets[is_open], 0.01) or regrets[is_open].min() or -1.0
    return np.where(is_open, regrets, _BARRED_REGRET * worst)


def _most_informative(ranks: AnyArray, regrets: Floats) -> Ints:
    """The splitters whose ranks differ most in their mean regrets."""
    centred = regrets - regrets.mean(axis=0)
    explained = [
        sum(
            (np.bincount(rank, column) ** 2 / np.bincount(rank).clip(min=1)).sum()
            for column in centred.T
        )
        for rank in ranks
    ]
    return np.sort(np.argsort(np.negative(explained), kind="stable")[:_MOST_SPLIT_INPUTS])


class _Grower:
    def __init__(
        self, inputs: Sequence[Input], batches: Sequence[CodedBatch], scores: Floats, trials: Trials
    ) -> None:
        self._trials = trials
        self._regrets = _regrets(scores)
        self._split_price = -_SPLIT_PRICE * self._regrets.sum(axis=0).max()
        states = before_action(batches)
        splitters = [splitter for input_ in inputs for splitter in _splitters(input_, states)]
        ranks = [splitter.rank_of_code[states.read(splitter.input)] for splitter in splitters]
        self._ranks = np.array(ranks, dtype=np.int32).reshape(len(splitters), len(states))
        if len(splitters) > _MOST_SPLIT_INPUTS:
            kept = _most_informative(self._ranks, self._regrets)
            splitters, self._ranks = [splitters[place] for place in kept], self._ranks[kept]
        self._splitters = splitters

    def _grow(self, charges: Floats) -> Candidate[Tree]:
        """With those taken off each action's score."""
        self._trials.on_progress("growing the rule")
        team = self._trials.team
        scores = self._regrets - charges
        price = self._split_price
        nodes = core.policy_tree(self._ranks, scores, _DEPTH, price, team)
        while len(nodes) >= 2 * _MOST_LEAVES:
            price = 2 * price or _SPLIT_PRICE
            nodes = core.policy_tree(self._ranks, scores, _DEPTH, price, team)
        tree = _assembled(iter(nodes), self._splitters)
        return Candidate(tree, partial(tree_choices, tree), self._trials)

    def within_budget(self, budget: Budget, plans_prices: Floats) -> PriceSearch[Candidate[Tree]]:
        """The plan's prices are in the scores. They are given back, and the tree finds its own."""
        return PriceSearch(
            budget,
            lambda prices: self._grow((prices - plans_prices) @ budget.usage),
            action_counts,
            -float(self._regrets.mean()) or 1.0,
            plans_prices,
        )


def distilled(
    planned: Priced[Candidate[ValuePolicy]], practice: Trial, budget: Budget
) -> Priced[Candidate[Tree]]:
    """Each round adds the states that the last tree reached, to mend its mistakes."""
    policy, trials = planned.solution.policy, planned.solution.trials
    inputs = [input_ for input_ in policy.inputs if not policy.schema.is_step(input_)]
    batches: list[CodedBatch] = []
    scores: list[Floats] = []
    tried: list[Priced[Candidate[Tree]]] = []
    latest = [practice, planned.solution.trial]
    value = planned.solution.trial.value
    good_enough = value - _SMALL_LOSS * abs(value - practice.value)
    for _ in range(_ROUNDS):
        for trial in latest:
            sampled = trials.sample(trial, _STATES)
            scores += [policy.scores(batch, batch.step, trials.team) for batch in sampled]
            batches += sampled
        grower = _Grower(inputs, batches, np.concatenate(scores), trials)
        search = grower.within_budget(budget, planned.prices)
        tried.append(search.best)
        latest = [search.best.solution.trial]
        if is_within(budget.limits, search.best.uses) and latest[0].value >= good_enough:
            break
    return max(
        tried, key=lambda tree: (is_within(budget.limits, tree.uses), tree.solution.trial.value)
    )
