import importlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import manual
from mcesid.base.kernels import available_levels

CASES = Path(__file__).parent / "cases"


def cases(name):
    loaded = json.loads((CASES / f"{name}.json").read_text())
    return [pytest.param(case, id=case.get("name", str(i))) for i, case in enumerate(loaded)]


@pytest.fixture(params=available_levels())
def core(request):
    """The extension module of each instruction set that this CPU runs."""
    return importlib.import_module(f"mcesid._core_{request.param}")


@pytest.fixture(params=[1, 2, 3], ids=lambda threads: f"{threads} threads")
def team(request, core):
    """A grain of 1 puts even the smallest problem on every thread."""
    return core.Team(request.param, grain=1)


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="shifts every random draw of the tests")


@pytest.fixture(scope="session")
def seed(request):
    """For fixtures that outlive a test, and for programs that take a seed."""
    return request.config.getoption("seed")


@pytest.fixture
def rng(seed):
    return np.random.default_rng(seed)


@pytest.fixture
def manual_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(manual.ROOT / "examples", "examples")
