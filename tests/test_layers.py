"""Imports follow the flow of data."""

import ast
import os
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import mcesid
from helpers import run_python
from mcesid.base.kernels import available_levels

PACKAGE = Path(mcesid.__file__).parent
# A module imports only from its own layer and those before it.
LAYERS = [
    "base",
    "spaces",
    "logs",
    "specs",
    "optimise",
    "formats",
    "reports",
    "evaluation",
    "tabular",
    "features",
    "factored",
    "gaussian",
    "families",
    "fitting",
    "many_fits",
    "loading",
    "plots",
    "__init__",
    "cli",
    "__main__",
]
FAMILY_PACKAGES = "tabular", "factored", "gaussian"
MODULES = {".".join(p.relative_to(PACKAGE).with_suffix("").parts): p for p in PACKAGE.rglob("*.py")}


def imports():
    """Pairs of an importing module and the module that it imports from the package."""
    for module, path in MODULES.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom | ast.Import):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for name in node.names:
                    top, *rest = (prefix + name.name).split(".")
                    if top == "mcesid":
                        yield module, source_of(rest)


def source_of(names):
    if names and names[0].startswith("_core"):
        return "_core"
    candidates = names, [*names, "__init__"], names[:-1], [*names[:-1], "__init__"]
    return next(name for name in map(".".join, candidates) if name in MODULES)


def layer_of(module):
    return module.partition(".")[0]


def rank(module):
    return LAYERS.index(layer_of(module))


def test_imports_go_one_way():
    assert [(a, b) for a, b in imports() if b != "_core" and rank(b) > rank(a)] == []


def test_imports_have_no_cycle():
    graph = TopologicalSorter()
    for module, source in imports():
        graph.add(module, source)
    assert set(graph.static_order()) <= {*MODULES, "_core"}  # a cycle raises an error


def test_the_plots_and_the_commands_never_ask_for_the_family():
    asking = re.compile(r"isinstance\([^)]*\w(Model|Forecast)\b|\.family (==|!=|in|not) ")
    for module, path in MODULES.items():
        if layer_of(module) in ("plots", "cli"):
            assert not asking.search(path.read_text()), module
    sources = {source for module, source in imports() if layer_of(module) == "plots"}
    assert not set(map(layer_of, sources)) & set(FAMILY_PACKAGES)


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name
        for path in MODULES.values()
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef)
    )
    # The discrete and the Gaussian program are both public, each in its own package.
    assert [name for name, count in names.items() if count > 1] == ["MaxEntProblem"]


@pytest.mark.slow
def test_one_module_imports_the_extension():
    assert {module for module, source in imports() if source == "_core"} == {"base.kernels"}


def test_nothing_asks_for_the_class_of_the_dynamics():
    pattern = re.compile(r"(isinstance|cast)\([^)]*Dynamics")
    assert [name for name, path in MODULES.items() if pattern.search(path.read_text())] == []


@pytest.mark.slow
def test_each_level_is_compiled_as_itself_and_can_be_forced():
    program = "from mcesid.base.kernels import core; print(core.level)"
    levels = available_levels()
    for asked, level in [("", levels[-1]), *zip(levels, levels, strict=True)]:
        assert run_python(program, env=os.environ | {"MCESID_KERNELS": asked}) == level


@pytest.mark.slow
def test_a_program_imports_only_what_it_uses():
    program = """
        import sys, mcesid
        def imported():
            parts = "tabular", "factored", "gaussian", "plots"
            names = [f"mcesid.{part}" for part in parts] + ["scipy.sparse", "scipy.optimize"]
            print(*(name for name in names if name in sys.modules), end=";")
        logs = mcesid.Logs.from_frame({"x": [0, 1, 1, 0, 1]}, observation="x")
        mcesid.read_logs
        imported()
        mcesid.fit(logs)
        imported()
    """
    assert run_python(program) == ";mcesid.tabular scipy.sparse;"
    assert set(mcesid.__all__) <= set(dir(mcesid))
    assert all(getattr(mcesid, name) is not None for name in mcesid.__all__)
