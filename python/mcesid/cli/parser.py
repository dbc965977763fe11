"""An argument parser that drops nothing, and takes negative numbers for values."""

import re
from argparse import Action, ArgumentError, ArgumentParser, Namespace
from typing import Any


class _StoreOnce(Action):
    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, flag: str | None = None
    ) -> None:
        if flag is not None and getattr(namespace, self.dest) not in (self.default, values):
            raise ArgumentError(self, "it is given twice, and only one could be used. Give one")
        setattr(namespace, self.dest, values)


class CommandParser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its prefix.
        super().__init__(allow_abbrev=False, **options)
        self.register("action", None, _StoreOnce)
        # argparse takes -1e-3, -inf and -1,0,1 for flags, and has no public way to say otherwise.
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf)", re.IGNORECASE)
