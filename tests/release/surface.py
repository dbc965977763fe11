"""The public names, parameters and flags of the installed package.

Run it at a release, to record what later ones must keep.
"""

import argparse
import dataclasses
import inspect
import json
import re
from pathlib import Path

import mcesid
from mcesid.cli.main import _parser

HERE = Path(__file__).parent
MODULES = mcesid, mcesid.factored, mcesid.features, mcesid.gaussian, mcesid.plots


def _parameters(function):
    return [
        [own.name, own.kind.name, None if own.default is own.empty else repr(own.default)]
        for own in inspect.signature(function).parameters.values()
    ]


def _members(cls):
    fields = [own.name for own in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    for name in sorted({*dir(cls), *fields} - set(dir(Exception))):
        if not name.startswith("_"):
            member = getattr(cls, name, None)
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            yield name, _parameters(member) if is_method else None


def names():
    """Each public name, with its parameters if users call it."""
    model = mcesid.DiscreteModel.from_matrix([[[1.0]]])
    found = {f"Report.{name}": None for name, _ in _members(type(model.report))}
    made_by_users = "Constraint HistoryPolicy Lattice LinearPolicy MaxEntProblem SequenceStatistic"
    for module in MODULES:
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_called = inspect.isfunction(value) or name in made_by_users.split()
            found[path] = _parameters(value) if is_called else None
            if inspect.isclass(value):
                found |= {f"{path}.{member}": own for member, own in _members(value)}
    return found


def flags():
    """Each command's flags and positional arguments, with how many words they take."""
    (commands,) = (a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {
        f"{command} {flag}": action.nargs
        for command, parser in commands.choices.items()
        for action in parser._actions
        for flag in action.option_strings or [action.dest]
    }


def snippets(page):
    """The page's Python blocks and `mcesid` commands, in order."""
    # Fewer replicates, to keep the tests quick.
    text = re.sub(r"(bootstrap[= ])200", r"\g<1>20", page.read_text(encoding="utf-8"))
    found = []
    for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text.replace("\\\n", " ")):
        if language == "python":
            found.append(["python", code])
        elif language == "sh":
            found += [["mcesid", command] for command in re.findall(r"(?m)^mcesid (.*)", code)]
    return found


def pages(root):
    return [root / "README.md", *sorted((root / "docs").glob("*.md"))]


if __name__ == "__main__":
    manual = {page.name: own for page in pages(HERE.parents[1]) if (own := snippets(page))}
    recorded = {"names": names(), "flags": flags(), "manual": manual}
    with (HERE / f"{mcesid.__version__}.json").open("x") as file:
        json.dump(recorded, file)
