"""Numbers and counts as people read them."""


def aligned(lines: list[tuple[str, str]]) -> list[str]:
    return [f"  {heading:<14} {text}" for heading, text in lines]


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:,.4g}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"
