"""Opening a saved model of any family."""

from functools import partial
from typing import Any

from mcesid.base.files import PathLike
from mcesid.evaluation.model import Model, _restore_model
from mcesid.formats import documents
from mcesid.formats.common import Document


def load(path: PathLike) -> Any:
    """The DiscreteModel, FactoredModel or GaussianModel that `save` wrote.

    No code in the file is run.

    Args:
        path: A file from this release or any earlier one.
    """
    return documents.read(path, partial(_whole_model, title=str(path)))


def _whole_model(document: Document, title: str) -> Model[Any, Any]:
    model = _restore_model(document, title)
    model._exercise()
    model.summary()  # reads every label and figure
    return model
