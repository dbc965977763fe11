"""Tasks in processes of their own, to measure their memory or to run another version of mcesid."""

import importlib
import inspect
import pickle
import re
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
    summary: Any  # of the task's result


def _ask(process: subprocess.Popen, request):
    pickle.dump(request, process.stdin)
    process.stdin.flush()
    return pickle.load(process.stdout)


def measure(prepare, *cases: tuple, pythons=(sys.executable,), **turns) -> list[Measured]:
    """Times each case under each interpreter, by turns.

    `prepare(*case)` gives a task, and a function that summarises the task's result.
    """
    module_name = Path(inspect.getfile(prepare)).stem
    with ExitStack() as stack:
        processes = []
        for case in cases:
            for python in pythons:
                process = subprocess.Popen(
                    [python, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
                )
                processes.append(stack.enter_context(process))
                _ask(process, (module_name, prepare.__name__, case))
        tasks = [partial(_ask, process, "run") for process in processes]
        timings = by_turns(*tasks, **turns)
        return [
            Measured(timing.seconds, *_ask(process, "summarise"))
            for timing, process in zip(timings, processes, strict=True)
        ]


def peak_gigabytes() -> float:
    """Of this process, on Linux. `ru_maxrss` would start from the peak of its parent."""
    status = Path("/proc/self/status").read_text()
    kibibytes = int(re.search(r"VmHWM:\s*(\d+) kB", status)[1])
    return kibibytes * 1024 / 1e9


def _serve(requests, answers) -> None:
    def answer(value=None):
        pickle.dump(value, answers)
        answers.flush()

    module_name, function_name, case = pickle.load(requests)
    prepare = getattr(importlib.import_module(module_name), function_name)
    peak_after_imports = peak_gigabytes()
    task, summarise = prepare(*case)
    answer()
    result = None
    while pickle.load(requests) == "run":
        result = None  # so that two are never held at once
        result = task()
        answer()
    peak = peak_gigabytes()
    answer((peak, peak - peak_after_imports, summarise(result)))


if __name__ == "__main__":
    answers = sys.stdout.buffer
    # What a task prints must not mix with the pickled answers.
    with redirect_stdout(sys.stderr):
        _serve(sys.stdin.buffer, answers)
