"""Tasks in processes of their own, to measure their memory or to run another version of mcesid."""

import importlib
import inspect
import pickle
import resource
import subprocess
import sys
from contextlib import ExitStack, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from timing import by_turns


class Measured(NamedTuple):
    seconds: float
    gigabytes: float  # the peak of the process, preparation included
    added_gigabytes: float  # beyond its peak after the imports
    verdict: Any


def _ask(process: subprocess.Popen, request):
    pickle.dump(request, process.stdin)
    process.stdin.flush()
    return pickle.load(process.stdout)


def measure(prepare, *cases: tuple, pythons=(sys.executable,), **turns) -> list[Measured]:
    """Times each case under each interpreter, by turns.

    `prepare(*case)` gives a task, and a function that turns the task's result into a verdict.
    """
    source = Path(inspect.getfile(prepare)).stem, prepare.__name__
    with ExitStack() as stack:
        processes = []
        for case in cases:
            for python in pythons:
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                processes.append(stack.enter_context(subprocess.Popen([python, __file__], **pipes)))
                _ask(processes[-1], (*source, case))
        times = by_turns(*(partial(_ask, own, "run") for own in processes), **turns)
        return [
            Measured(timed.seconds, *_ask(own, "judge"))
            for timed, own in zip(times, processes, strict=True)
        ]


def _peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # on Linux


def _serve(requests, answers) -> None:
    def answer(value=None):
        pickle.dump(value, answers)
        answers.flush()

    module, name, case = pickle.load(requests)
    prepare, idle = getattr(importlib.import_module(module), name), _peak_gigabytes()
    task, judge = prepare(*case)
    answer()
    results = []
    while pickle.load(requests) == "run":
        results.clear()  # so that two are never held at once
        results.append(task())
        answer()
    peak = _peak_gigabytes()
    answer((peak, peak - idle, judge(*results)))


if __name__ == "__main__":
    channel = sys.stdin.buffer, sys.stdout.buffer
    with redirect_stdout(sys.stderr):
        _serve(*channel)
