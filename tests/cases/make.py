"""Writes the reference cases in this folder. It needs cvxpy and JAX, and uses nothing of mcesid.

Entropies come from the primal programs, through a conic solver that knows nothing of the
recursions. The duals must agree with them, or nothing is written.
"""

import argparse
import json
from pathlib import Path

import jax
import numpy as np
from gaussian_cases import gaussian_cases
from likelihood_cases import likelihood_cases
from maxent_cases import maxent_cases


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(given.seed)
    makers = {"maxent": maxent_cases, "likelihood": likelihood_cases, "gaussian": gaussian_cases}
    for name, cases in {name: make(rng) for name, make in makers.items()}.items():
        lines = (json.dumps(case, default=lambda x: np.asarray(x).tolist()) for case in cases)
        (given.folder / f"{name}.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
