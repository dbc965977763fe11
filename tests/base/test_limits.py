"""Oversized input is refused before anything is allocated."""

import sys
import tracemalloc
import zipfile

import numpy as np
import pytest
from scipy import sparse

import linear
import mcesid
from helpers import FIXTURES, random_logs, run_python
from mcesid import InputError, factored, gaussian

SMALL = 100e6  # bytes

_rng = np.random.default_rng(0)
LOGS = random_logs(_rng)
SIGNALS = linear.logs_of(linear.run(_rng, 60))
MODEL = mcesid.fit(LOGS, penalty=1.0)
LINEAR = gaussian.fit(SIGNALS)
WIDE = mcesid.Logs.from_arrays([[0, 1, 2]], [[0, 0]], state_space=100_000)
POLICY = np.full((5, 2), 0.5)
COLUMNS = factored.fit(
    mcesid.Logs.from_arrays(_rng.integers(10, size=(20, 6, 12)), _rng.integers(2, size=(20, 5)))
)


def exact(**options):
    return mcesid.MaxEntProblem.from_logs(
        LOGS, np.ones((5, 2, 5, 1)), target=POLICY, recursion="exact", **options
    )


OVERSIZED = {
    "states": lambda: mcesid.Logs.from_arrays([[0, 1]], state_space=10**10),
    "grid": lambda: mcesid.Logs.from_arrays([[(0, 0), (0, 1)]], state_space=(10**6, 10**6)),
    "pairs": lambda: mcesid.fit(
        mcesid.Logs.from_arrays([[0, 1]], [[0]], state_space=10**6, action_space=10**4)
    ),
    "bins": lambda: mcesid.Logs.from_frame({"x": [0.5, 1.5]}, observation="x", bins=10**10),
    "lattice": lambda: mcesid.Lattice((10**6, 10**6), [(0, 1)]),
    "offsets": lambda: mcesid.Lattice(10, range(10**10)),
    "entries": lambda: mcesid.fit(WIDE, lambda o, a, n: np.sin(o * n)),
    "radius": lambda: mcesid.fit(WIDE, mcesid.features.displacement(50_000)),
    "dense matrix": lambda: mcesid.DiscreteModel.from_matrix(
        np.broadcast_to(1e-5, (10**5, 1, 10**5))
    ),
    "sparse matrix": lambda: mcesid.DiscreteModel.from_matrix(sparse.coo_array((10**10, 10**5))),
    "lookahead": lambda: mcesid.fit(WIDE, lookahead=10**6),
    "threads": lambda: mcesid.fit(LOGS, threads=10**6),
    "horizon": lambda: MODEL.what_if(POLICY, horizon=10**9),
    "episodes": lambda: MODEL.simulate(POLICY, episodes=10**9),
    "replicates": lambda: MODEL.what_if(POLICY, logs=LOGS, bootstrap=10**9),
    "tree": lambda: exact(logging_policy=mcesid.HistoryPolicy(lambda o, a: [0.5, 0.5])),
    "rays": lambda: exact(rays=10**9),
    "delay": lambda: gaussian.fit(SIGNALS, delay=10**12),
    "gaussian horizon": lambda: LINEAR.what_if("logged", horizon=10**9),
    "gaussian episodes": lambda: LINEAR.simulate("logged", episodes=10**9),
    "checked horizon": lambda: MODEL.what_if(POLICY, horizon=10**8, reward=POLICY, logs=LOGS),
    "plan": lambda: MODEL.plan(LOGS, POLICY, horizon=10**8),
    "attributes": lambda: mcesid.fit(WIDE, attributes=np.arange(100_000.0)[:, None]),
    "factored history": lambda: factored.fit(LOGS, history=10**9),
    "factored horizon": lambda: COLUMNS.what_if(0, horizon=10**9),
    "factored episodes": lambda: COLUMNS.simulate(0, episodes=10**9),
    "factored forecast": lambda: COLUMNS.what_if(0, episodes=10**12),
    "factored plan": lambda: COLUMNS.plan(reward=0, horizon=10**6),
    "factored grid": COLUMNS.to_discrete,
    "policies": lambda: MODEL.compare(dict.fromkeys(range(10**5), 0)),
    "groups": lambda: mcesid.fit_each(
        mcesid.Logs.from_arrays([[0, 1]] * 1000, [[0]] * 1000, state_space=100_000), "episode"
    ),
    "predictions": lambda: MODEL.predict(np.broadcast_to(1, 10**9), 0),
    "factored predictions": lambda: COLUMNS.predict(
        dict.fromkeys(COLUMNS._data.schema.columns, range(10**9))
    ),
    "rows to act on": lambda: MODEL.plan(reward=np.tile([0, 1], (5, 1))).act(
        {"state": range(10**10)}
    ),
    "lags": lambda: gaussian.fit(SIGNALS, lags=10**9),
    "step response": lambda: LINEAR.step_response(10**10),
    "controller": lambda: LINEAR.what_if(
        gaussian.LinearPolicy([[0, 0]]), horizon=10**9, limits=(0, 1)
    ),
}


@pytest.fixture
def peak(monkeypatch):
    monkeypatch.setenv("MCESID_MEMORY_GB", "1")
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize("name", OVERSIZED)
def test_oversized_input_is_refused_before_allocating(peak, name):
    with pytest.raises(InputError, match=r"limit|need at least"):
        OVERSIZED[name]()
    assert peak() < SMALL


@pytest.mark.parametrize("declared_by", ["zip", "array"])
def test_a_model_file_that_claims_to_be_huge(peak, tmp_path, declared_by):
    with (
        zipfile.ZipFile(FIXTURES / "v1-known.mcesid") as whole,
        zipfile.ZipFile(tmp_path / "huge", "w") as archive,
    ):
        for name in whole.namelist()[1:]:
            archive.writestr(name, whole.read(name))
        with archive.open("0.npy", "w") as member:
            np.lib.format.write_array_header_1_0(
                member, {"descr": "<f8", "fortran_order": False, "shape": (10**8,)}
            )
        if declared_by == "zip":
            archive.getinfo("0.npy").file_size = 2 * 10**9
    with pytest.raises(InputError, match="Unpacking" if declared_by == "zip" else "declares"):
        mcesid.load(tmp_path / "huge")
    assert peak() < SMALL


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps on memory differ elsewhere")
def test_the_limit_follows_a_cap_on_the_process():
    program = """
        import resource
        from mcesid.base.checks import memory_limit
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
        print(memory_limit())
    """
    assert float(run_python(program)) == 1e9
