"""Opening a saved model of either kind."""

from typing import Any

from mcesid import storage
from mcesid.gaussian.model import GaussianModel
from mcesid.gaussian.parts import GaussianParts
from mcesid.models.model import DiscreteModel
from mcesid.models.parts import Parts


def load(path: storage.PathLike) -> Any:
    """The DiscreteModel or GaussianModel that `save` wrote. No code in the file is run."""
    parts = storage.read(path, (Parts, GaussianParts))
    return DiscreteModel(parts) if isinstance(parts, Parts) else GaussianModel(parts)
