"""Fails unless the second file of kernel results agrees with the first."""

import sys
from pathlib import Path

import numpy as np

ROUNDING = 1e-9  # of a result's largest entry
SINGLE_ROUNDING = 1e-5  # the scores of candidate terms are summed in single precision


def results(path):
    lines = (line.split(":") for line in Path(path).read_text().splitlines())
    return {name: np.array(values.split(), dtype=float) for name, values in lines}


native, other = map(results, sys.argv[1:])
if not native or native.keys() != other.keys():
    sys.exit(f"The results differ in their names: {native.keys() ^ other.keys()}")
errors = {}
faults = {}
for name, expected in native.items():
    error = float(np.abs(other[name] - expected).max() / np.abs(expected).max())
    errors[name] = error
    tolerance = SINGLE_ROUNDING if "candidates" in name else ROUNDING
    if not error <= tolerance:  # NaN fails too
        faults[name] = error
if faults:
    sys.exit(f"These differ from the native results: {faults}")
print(f"{len(errors)} results agree, to {max(errors.values()):.0e} at worst.")
