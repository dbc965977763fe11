"""Imports follow the flow of data."""

import ast
import os
from pathlib import Path

import mcesid
from helpers import run_python
from mcesid.base.kernels import available_levels

PACKAGE = Path(mcesid.__file__).parent
# A module imports only from its own layer and those before it.
LAYERS = [
    "errors",
    "extras",
    "cluster",
    "arrays",
    "checks",
    "kernels",
    "storage",
    "data",
    "features",
    "objectives",
    "solvers",
    "models",
    "estimators",
    "gaussian",
    "loading",
    "validation",
    "plots",
    "__init__",
    "cli",
    "__main__",
]


def imports():
    """Pairs of an importing layer and the name that it imports from the package."""
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "mcesid":
                yield from (
                    (layer, f"{node.module}.{name.name}".split(".")[1]) for name in node.names
                )
            elif isinstance(node, ast.Import):
                names = (f"{name.name}.__init__".split(".") for name in node.names)
                yield from ((layer, name[1]) for name in names if name[0] == "mcesid")


def test_imports_go_one_way():
    order = {name: index for index, name in enumerate(LAYERS)}
    pairs = {pair for pair in imports() if not pair[1].startswith("_core")}
    assert [(a, b) for a, b in pairs if order.get(b, order["__init__"]) > order[a]] == []


def test_one_module_imports_the_extension():
    assert {layer for layer, name in imports() if name.startswith("_core")} == {"kernels"}


def test_each_level_is_compiled_as_itself_and_can_be_forced():
    program = "from mcesid.base.kernels import core; print(core.level)"
    levels = available_levels()
    for asked, level in [("", levels[-1]), *zip(levels, levels, strict=True)]:
        assert run_python(program, env=os.environ | {"MCESID_KERNELS": asked}) == level
