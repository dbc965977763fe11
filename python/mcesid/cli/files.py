"""The logs and the models that commands read."""

import os
from dataclasses import fields
from typing import Any

from mcesid.base.errors import InputError
from mcesid.cli.command import refuse
from mcesid.evaluation.model import Model
from mcesid.loading import load
from mcesid.logs.logs import Logs
from mcesid.logs.read.table import FileOptions
from mcesid.logs.reading import read_logs, reduce_logs

_TEXT_KEYWORDS = [field.name for field in fields(FileOptions)]


def load_model(path: str) -> Model[Any, Any]:
    model = load(path)
    if not isinstance(model, Model):
        raise InputError(
            f"{path} holds a plan, not a model. Give it to `mcesid act`, or forecast it on a model "
            "with --policy."
        )
    return model


def read_new_logs(path: str, keywords: dict[str, Any], reduces: bool) -> Logs:
    """A folder is counted a part at a time."""
    if "observation" not in keywords:
        raise InputError("Name the column that holds the state, with --observation.")
    if not (reduces or os.path.isdir(path)):
        return read_logs(path, **keywords)
    refuse({name: None for name in keywords if name in _TEXT_KEYWORDS}, "a text file. Omit it")
    return reduce_logs(path, **keywords)


def read_model_logs(model: Model[Any, Any], path: str, changes: dict[str, Any]) -> Logs:
    """As the model's own were read. A folder is counted a part at a time, if that model allows."""
    remembered = model._data.reading or {}
    if os.path.isdir(path) and remembered and model._takes_counts:
        keywords = {name: value for name, value in remembered.items() if name not in _TEXT_KEYWORDS}
        return read_new_logs(path, keywords | changes, reduces=True)
    return model.read_logs(path, **changes)
