"""Opening a saved model or plan of any family."""

from functools import partial
from typing import Any

from mcesid.base.files import PathLike
from mcesid.evaluation.model import Model, _restore_model
from mcesid.evaluation.plan import PLAN_TYPES, Plan, _restore_plan
from mcesid.formats import documents
from mcesid.formats.common import Document


def load(path: PathLike) -> Any:
    """The DiscreteModel, FactoredModel, GaussianModel or Plan that `save` wrote.

    No code in the file is run.

    Args:
        path: A file from this release or any earlier one.
    """
    return documents.read(path, partial(_whole, title=str(path)))


def _whole(document: Document, title: str) -> Model[Any, Any] | Plan:
    if document.get("family") not in PLAN_TYPES:
        return _whole_model(document, title)
    plan = _restore_plan(document, title)
    plan._page_sections()  # reads every label and figure
    return plan


def _whole_model(document: Document, title: str) -> Model[Any, Any]:
    model = _restore_model(document, title)
    model._exercise()
    model.summary()  # reads every label and figure
    return model
