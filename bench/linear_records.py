"""Free-run fit on public records, beside SIPPY's subspace methods.

Usage: python bench/linear_records.py FOLDER [--peer]

The folder holds the files named below, as their sources keep them. --peer runs only the peer,
PyPI's sippy_unipi, so that it can have an environment of its own.
"""

import sys
import warnings
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

# The file, and the positions of its inputs and of its outputs.
RECORDS = {
    "CD player arm": ("daisy/CD_player_arm.dat", [0, 1], [2, 3]),
    "Heat exchanger": ("daisy/exchanger.dat", [1], [2]),
    "Glass furnace": ("daisy/glassfurnace.dat", [1, 2, 3], [4, 5, 6, 7, 8, 9]),
    "Hair dryer": ("hair_dryer/dryer.dat", [0], [1]),
    "Cascaded tanks": ("cascaded_tanks/dataBenchmark.csv", [0, 1], [2, 3]),
    "Gas furnace": ("gas_furnace/gas-furnace.csv", [0], [1]),
    "Industrial dryer": ("industrial_dryer/dryer2.dat", [1, 2, 3], [4, 5, 6]),
}
HISTORY = 40  # measured rows before the free run
PEER_METHODS, PEER_ORDERS = ("N4SID", "MOESP", "CVA"), (1, 2, 3, 4, 6, 8, 10)


@dataclass(frozen=True)
class Part:
    u: np.ndarray
    y: np.ndarray


def load(folder: Path, name: str) -> tuple[Part, Part]:
    """The first three quarters, and the rest after its history."""
    file, inputs, outputs = RECORDS[name]
    lines = (folder / file).read_text().splitlines()
    text = {"delimiter": ",", "skiprows": 1} if file.endswith("csv") else {}
    u, y = (np.loadtxt(lines, usecols=own, ndmin=2, **text) for own in (inputs, outputs))
    if name == "Cascaded tanks":  # its second columns are a test record
        return Part(u[:, :1], y[:, :1]), Part(u[:, 1:], y[:, 1:])
    cut = 3 * len(u) // 4
    return Part(u[:cut], y[:cut]), Part(u[cut - HISTORY :], y[cut - HISTORY :])


def fit_percent(simulated: np.ndarray, test: Part) -> float:
    measured = test.y[HISTORY:]
    spread = np.linalg.norm(measured - measured.mean(axis=0), axis=0)
    return float(100 * (1 - np.linalg.norm(simulated - measured, axis=0) / spread).mean())


def ours(train: Part, test: Part, **options) -> tuple[float, float]:
    import mcesid
    from timing import by_turns

    def logs(part: Part, first: int = 0) -> mcesid.Logs:
        table, inputs = dict(enumerate(np.hstack([part.u, part.y])[first:].T)), part.u.shape[1]
        return mcesid.Logs.from_frame(
            table, observation=list(table)[inputs:], action=list(table)[:inputs]
        )

    [(seconds, model)] = by_turns(
        lambda: mcesid.gaussian.fit(logs(train), lags="auto", **options), rounds=1
    )
    memory = max(model.lags[0], np.max(model.delay) + model.lags[1])
    return fit_percent(model.free_run(logs(test, HISTORY - memory))[memory:], test), seconds


def peer(train: Part, test: Part, method: str, order: int) -> float:
    """Its own Kalman filter runs over the history, and then stops correcting."""
    from sippy_unipi import system_identification

    u_mean, y_mean = train.u.mean(axis=0), train.y.mean(axis=0)
    model = system_identification(
        (train.y - y_mean).T, (train.u - u_mean).T, method, SS_fixed_order=order, SS_D_required=True
    )
    state, rows = np.zeros(model.n), []
    for step, (u, y) in enumerate(zip(test.u - u_mean, test.y - y_mean, strict=True)):
        rows.append(model.C @ state + model.D @ u)
        state = model.A @ state + model.B @ u
        if step < HISTORY and np.ndim(model.K) == 2:  # it has no gain where Riccati's solver fails
            state += model.K @ (y - rows[-1])
    return np.nan_to_num(fit_percent(np.array(rows[HISTORY:]) + y_mean, test), nan=-np.inf)


def main(folder: str, *flags: str) -> None:
    warnings.simplefilter("ignore")
    if "--peer" in flags:
        print("| Transitions | Best fit on the test rows | Method | Order |\n" + "| --- " * 4 + "|")
    else:
        print(
            "| Transitions | Feedthrough allowed | Seconds | Not allowed | BIC |\n"
            + "| --- " * 5
            + "|"
        )
    for name in RECORDS:
        parts = load(Path(folder), name)
        if "--peer" in flags:
            fit, *own = max(
                (peer(*parts, *own), *own) for own in product(PEER_METHODS, PEER_ORDERS)
            )
            cells = [f"{fit:.1f}", *map(str, own)]
        else:
            figures = (
                *ours(*parts, feedthrough=True),
                ours(*parts)[0],
                ours(*parts, select="bic")[0],
            )
            cells = [f"{own:.1f}" if abs(own) < 1e6 else "diverges" for own in figures]
        print("| " + " | ".join([name, *cells]) + " |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
