"""Markdown tables, printed a row at a time as the results come."""


def print_row(*cells) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))
