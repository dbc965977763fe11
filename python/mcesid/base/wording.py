"""Numbers and counts as people read them."""


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:,.4g}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def more_or_less(difference: float) -> str:
    return f"{number(abs(difference))} {'more' if difference >= 0 else 'less'}"


def flag_of(keyword: str) -> str:
    """A keyword as the command line spells it."""
    return "--" + keyword.replace("_", "-")
