"""A model for each column, for logs with many columns, covariates or memory."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcesid.api.factored.fit import fit
    from mcesid.api.factored.model import FactoredModel
    from mcesid.decisions.simulated.forecast import Forecast

# Found on first use: the file format imports this package, and these names import the format.
_HOMES = {
    "FactoredModel": "api.factored.model",
    "Forecast": "decisions.simulated.forecast",
    "fit": "api.factored.fit",
}

__all__ = ["FactoredModel", "Forecast", "fit"]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"mcesid.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
