"""Containers, files, streams, executors and the end of the process."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import gymnasium
import pytest

import mcesid
from helpers import random_logs, random_system, run_python
from mcesid import McesidWarning
from mcesid.base import machine
from mcesid.base.executor import Executor
from mcesid.base.kernels import make_team
from mcesid.cli.main import main

POSIX = pytest.mark.skipif(os.name != "posix", reason="modes, pipes and limits differ elsewhere")


def test_a_quota_of_processors_is_respected(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(machine, "_cpu_quota", machine._cpu_quota.__wrapped__)
    monkeypatch.setattr("joblib.cpu_count", lambda: 3)
    assert make_team().threads == 3


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 2000}),
        ("0::/slurm/job/step", {"slurm/job/memory.max": 2000, "slurm/job/step/memory.max": "max"}),
        ("4:memory:/docker/abc\n3:cpu,cpuacct:/", {"memory/memory.limit_in_bytes": 2000}),
        (
            "4:memory:/job",
            {"memory/job/memory.limit_in_bytes": 2000, "memory/memory.limit_in_bytes": 2**63},
        ),
    ],
)
def test_a_cap_on_memory_is_found(tmp_path, membership, files):
    contents = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    for name, content in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert machine.group_memory(tmp_path) == 2000


@pytest.fixture
def saved(rng, tmp_path):
    random_system(rng, 2, 1, state_space=["\u4e0a", "\u4e0b"]).save(tmp_path / "model")
    return tmp_path / "model"


@POSIX
def test_a_save_keeps_the_files_mode(saved):
    saved.chmod(0o600)
    mcesid.load(saved).save(saved)
    assert saved.stat().st_mode & 0o777 == 0o600


@POSIX
def test_a_pipe_is_written_to(saved, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        text = pool.submit(pipe.read_text, "utf-8")
        assert main(["simulate", str(saved), "--policy", "0", "-o", str(pipe)]) == 0
        assert text.result().startswith("episode,step")
    assert pipe.is_fifo()


@pytest.mark.slow
@POSIX
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("PYTHONIOENCODING=ascii {}", "cannot hold"),
        ("{} >&-", "closed"),
        ("{} >/dev/full", "No space"),
    ],
)
def test_trouble_with_standard_output_is_one_message(saved, line, message):
    if "full" in line and not os.path.exists("/dev/full"):
        pytest.skip("no full device")
    command = line.format(f'"{sys.executable}" -m mcesid simulate "{saved}"')
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), message in done.stderr) == (2, 1, True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps on memory differ elsewhere")
def test_running_out_of_memory_is_one_message(tmp_path):
    (tmp_path / "long.csv").write_text("s,a\n" + "10,1\n11,0\n" * 3_000_000)
    program = """
        import os, resource, sys
        from mcesid.cli.main import main
        used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (used + 10**8,) * 2)
        sys.stderr = sys.stdout
        print(main(["fit", sys.argv[1], "--observation", "s"]))
    """
    message, status = run_python(program, tmp_path / "long.csv").splitlines()
    assert ("memory" in message, status) == (True, "2")


_PASSES = """
    passes = core.Passes(core.DenseOperator(300, 2), team)
    kernel = lambda: passes.backward(np.zeros(180_000), np.full((1, 300, 2), 0.5), 2000)
"""
_FACTOR_LIKELIHOOD = """
    from mcesid.factored.bases import OutcomeBasis
    from mcesid.factored.factor import Design, FactorTerm
    from mcesid.factored.inputs import Input
    outcome = OutcomeBasis(np.zeros((0, 2)), np.zeros((0, 3)), np.zeros(2, dtype=int))
    design = Design(Input(0), outcome, (FactorTerm(()),))
    codes, weights = np.zeros(1_000_000, dtype=np.uint16), np.ones(1_000_000)
    rows = design.rows(codes)
    kernel = lambda: core.FactorLikelihood(rows, codes, weights, team)
"""


@pytest.mark.slow
@pytest.mark.parametrize("setup", [_PASSES, _FACTOR_LIKELIHOOD], ids=["passes", "factor"])
def test_a_daemon_thread_in_a_kernel_lets_python_exit(setup):
    program = f"""
    import threading, time
    import numpy as np
    from mcesid.base.kernels import core, make_team
    team = make_team(1)
    {setup}
    def work():
        while True:
            kernel()

    class Slow:
        def __del__(self, sleep=time.sleep):
            sleep(0.2)

    kernel()
    threading.Thread(target=work, daemon=True).start()
    time.sleep(0.1)
    at_shutdown = Slow()
    print("done")
    """
    assert run_python(program) == "done"


def test_warnings_still_show_after_folds_on_threads(rng):
    logs = random_logs(rng)
    with ThreadPoolExecutor(4) as pool, pytest.warns(McesidWarning) as warned:  # noqa: PT031
        mcesid.cross_validate(logs, folds=4, client=pool, penalty=1.0, lookahead=0)
        mcesid.fit(logs, max_iterations=1, penalty=1.0, lookahead=0)
    assert str(warned[-1].message).startswith("The fit did not converge")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mcesid.McesidWarning")
def test_lambdas_reach_a_process_pool(rng):
    logs = random_logs(rng)
    ask = partial(
        mcesid.fit(logs, penalty=1.0).what_if,
        lambda s: s % 2,
        reward=lambda s, a, n: s * n,
        horizon=3,
        logs=logs,
        bootstrap=20,
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert ask(client=pool).interval == ask().interval


def test_a_dask_client_is_sent_a_task_once():
    class Client(ThreadPoolExecutor):
        sent = 0

        def scatter(self, values, hash):
            self.sent += len(values)
            return [partial(task) for task in values]

        def submit(self, call, task, item):
            assert isinstance(task, partial)
            return super().submit(call, task, item)

    with Client(1) as client:
        assert (list(Executor(client=client).stream(abs, [-1, -2, 3])), client.sent) == (
            [1, 2, 3],
            1,
        )


def test_gymnasiums_vectors_and_wrappers(rng):
    model = random_system(rng, 3, state_space=[0, 0.5, 1])
    spec = model.to_gymnasium(reward=[0, 1, 2], horizon=5).spec
    envs = gymnasium.vector.SyncVectorEnv([partial(gymnasium.make, spec, render_mode=None)] * 30)
    observed, info = envs.reset(seed=0)
    assert info["state"].tolist() == (observed / 2).tolist()
    timed = gymnasium.wrappers.TimeAwareObservation(
        model.to_gymnasium(reward=[0, 1, 2], horizon=5), flatten=False
    )
    timed.reset(seed=0)
    assert timed.step(0)[0]["time"] == 1
