"""Kernels stop for Ctrl-C, for a callback's error, and for the end of the interpreter."""

import pytest

from helpers import run_python

pytestmark = pytest.mark.slow

# Each would take hours, so run_python's timeout fails the test if the signal is ignored.
LONG_STEPS = {
    "class masses": """
        rows = 1_000_000
        zeros = np.zeros(rows)
        chain = core.Chain(core.DenseOperator(1, rows), zeros, [0.0], zeros, [[1.0]], team)
        policy, masses = np.ones((1, 1, rows)), np.ones((2_000_000, 1))
        kernel = lambda: chain.class_masses(policy, masses, (1, zeros, zeros))
    """,
    "normal equations": """
        design, zeros = core.SplineDesign([[]] * 500), np.zeros(50_000_000)
        kernel = lambda: design.normal_equations([], zeros, zeros, team)
    """,
}

FOLDS = """
        import threading, time
        import numpy as np
        from mcesid.base.kernels import core
        rng, states = np.random.default_rng(0), 1000
        keys = np.unique(rng.integers(states**2, size=10_000))
        blocks = [("column", np.arange(states)), ("listed", keys)]
        problem = core.SweepProblem(
            [states], 1, [[0]], True, keys, [(*block, None, False, False) for block in blocks]
        )
        fold = problem, *rng.exponential(size=(2, len(keys))), None, (0.0, 50, 0.01, 200)
        bounds = np.full(2, 1e-3), np.full(2, 1e3)

        def fit_for_ever(on_progress):
            while True:
                core.fit_folds_by_sweeps(
                    [fold] * 40, np.ones(2), bounds, core.Team(2), core.Team(1), on_progress
                )
"""


@pytest.mark.parametrize("name", LONG_STEPS)
def test_ctrl_c_ends_one_long_step(name):
    program = f"""
        import _thread, signal, threading
        import numpy as np
        from mcesid.base.kernels import core
        signal.signal(signal.SIGINT, signal.default_int_handler)
        team = core.Team(2)
        {LONG_STEPS[name]}
        try:
            threading.Timer(0.3, _thread.interrupt_main).start()
            kernel()
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_python(program) == "stopped"


def test_an_error_in_the_callback_comes_out_of_folds_on_threads():
    program = f"""{FOLDS}
        try:
            fit_for_ever(lambda: 1 / 0)
        except ZeroDivisionError:
            print("stopped")
    """
    assert run_python(program) == "stopped"


def test_a_daemon_thread_with_folds_on_threads_lets_python_exit():
    program = f"""{FOLDS}
        import sys, types

        class SlowToClose:
            def __del__(self, sleep=time.sleep):
                sleep(0.5)

        # The thread keeps this module's names alive, so the delay must belong to another.
        sys.modules["slow"] = types.ModuleType("slow")
        sys.modules["slow"].at_shutdown = SlowToClose()
        has_begun = threading.Event()
        threading.Thread(target=fit_for_ever, args=[has_begun.set], daemon=True).start()
        has_begun.wait()
        print("done")
    """
    assert run_python(program) == "done"
