"""The line search, on functions of a single variable."""

import math

import pytest

from mcesid.optimise.line_search import line_search

ARMIJO, WOLFE = 1e-4, 0.9  # the textbook's constants


def search(function, derivative, **options):
    """The length that it chose, and every length that it tried."""
    tried = []

    def move_to(length):
        tried.append(length)
        return function(length)

    length = line_search(
        move_to, lambda: derivative(tried[-1]), function(0), derivative(0), **options
    )
    assert tried[-1:] in ([], [length]), "it must finish at the length that it returns"
    return length, tried


@pytest.mark.parametrize("wolfe", [False, True])
@pytest.mark.parametrize("minimum", [1e-6, 0.3, 1.0, 40.0, 1e6])
def test_the_step_meets_the_conditions(minimum, wolfe):
    def function(length):
        return (length / minimum - 1) ** 4

    def derivative(length):
        return 4 * (length / minimum - 1) ** 3 / minimum

    length, _ = search(function, derivative, wolfe=wolfe)
    assert length > 0
    assert function(length) <= function(0) + ARMIJO * length * derivative(0)
    if wolfe:
        assert derivative(length) >= WOLFE * derivative(0)


@pytest.mark.parametrize("outside", [math.inf, math.nan])
def test_it_halves_a_step_that_leaves_the_domain(outside):
    _, tried = search(lambda length: -length if length < 0.2 else outside, lambda _: -1.0)
    assert tried == [1, 0.5, 0.25, 0.125]


def test_slopes_decide_where_values_are_lost_in_rounding():
    """On this parabola, only lengths under 0.4 descend."""
    _, tried = search(lambda _: 1e6, lambda length: 1e-12 * (length - 0.2))
    assert tried == pytest.approx([1, 0.2])


def test_a_step_on_an_exponential_tail_is_repeated_while_that_pays():
    def function(length):
        return math.exp(-length) + math.exp(length - 6)

    def derivative(length):
        return math.exp(length - 6) - math.exp(-length)

    assert search(function, derivative)[0] == 1
    assert search(function, derivative, extend=True)[0] == 3


def test_an_uphill_step_is_not_tried():
    assert search(lambda length: length, lambda _: 1.0) == (0, [])


def test_it_goes_back_when_no_length_makes_progress():
    length, tried = search(lambda length: float(length > 0), lambda _: -1.0)
    assert length == tried[-1] == 0
