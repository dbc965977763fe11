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

from tables import print_header, print_row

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
PEER_METHODS = "N4SID", "MOESP", "CVA"
PEER_ORDERS = 1, 2, 3, 4, 6, 8, 10
DIVERGED = 1e6  # a fit this many percent from zero


@dataclass(frozen=True)
class Part:
    inputs: np.ndarray
    outputs: np.ndarray


def load(folder: Path, name: str) -> tuple[Part, Part]:
    """The first three quarters, and the rest after its history."""
    file, input_columns, output_columns = RECORDS[name]
    lines = (folder / file).read_text().splitlines()
    layout = {"delimiter": ",", "skiprows": 1} if file.endswith("csv") else {}
    inputs = np.loadtxt(lines, usecols=input_columns, ndmin=2, **layout)
    outputs = np.loadtxt(lines, usecols=output_columns, ndmin=2, **layout)
    if name == "Cascaded tanks":  # its second columns are a test record
        return Part(inputs[:, :1], outputs[:, :1]), Part(inputs[:, 1:], outputs[:, 1:])
    cut = 3 * len(inputs) // 4
    train = Part(inputs[:cut], outputs[:cut])
    test = Part(inputs[cut - HISTORY :], outputs[cut - HISTORY :])
    return train, test


def fit_percent(simulated: np.ndarray, test: Part) -> float:
    measured = test.outputs[HISTORY:]
    spread = np.linalg.norm(measured - measured.mean(axis=0), axis=0)
    return float(100 * (1 - np.linalg.norm(simulated - measured, axis=0) / spread).mean())


def mcesid_fit(train: Part, test: Part, **options) -> tuple[float, float, int]:
    """The free run's fit in percent, the seconds that fitting took, and the spikes found."""
    import mcesid
    from mcesid import gaussian
    from timing import by_turns

    def logs(part: Part, first_row: int = 0) -> mcesid.Logs:
        rows = np.hstack([part.inputs, part.outputs])[first_row:]
        table = dict(enumerate(rows.T))
        names = list(table)
        inputs = part.inputs.shape[1]
        return mcesid.Logs.from_frame(table, observation=names[inputs:], action=names[:inputs])

    [(seconds, model)] = by_turns(lambda: gaussian.fit(logs(train), **options), rounds=1)
    memory = max(model.lags[0], np.max(model.delay) + model.lags[1])
    simulated = model.free_run(logs(test, HISTORY - memory))[memory:]
    return fit_percent(simulated, test), seconds, len(model.spikes)


def peer_fit(train: Part, test: Part, method: str, order: int) -> float:
    """The peer's Kalman filter runs over the history, and then stops correcting."""
    from sippy_unipi import system_identification

    input_mean = train.inputs.mean(axis=0)
    output_mean = train.outputs.mean(axis=0)
    model = system_identification(
        (train.outputs - output_mean).T,
        (train.inputs - input_mean).T,
        method,
        SS_fixed_order=order,
        SS_D_required=True,
    )
    has_gain = np.ndim(model.K) == 2  # it has none where the Riccati solver fails
    state = np.zeros(model.n)
    predictions = []
    centred_rows = zip(test.inputs - input_mean, test.outputs - output_mean, strict=True)
    for step, (inputs, outputs) in enumerate(centred_rows):
        predictions.append(model.C @ state + model.D @ inputs)
        state = model.A @ state + model.B @ inputs
        if step < HISTORY and has_gain:
            state += model.K @ (outputs - predictions[-1])
    simulated = np.array(predictions[HISTORY:]) + output_mean
    return np.nan_to_num(fit_percent(simulated, test), nan=-np.inf)


def print_peer_table(folder: Path) -> None:
    print_header("Record", "Best fit on the test rows", "Method", "Order")
    for name in RECORDS:
        train, test = load(folder, name)
        fit, method, order = max(
            (peer_fit(train, test, method, order), method, order)
            for method, order in product(PEER_METHODS, PEER_ORDERS)
        )
        print_row(name, f"{fit:.1f}", method, order)


def print_mcesid_table(folder: Path) -> None:
    print_header("Record", "Feedthrough allowed", "Seconds", "Not allowed", "BIC", "Spikes")
    for name in RECORDS:
        train, test = load(folder, name)
        with_feedthrough, seconds, spikes = mcesid_fit(train, test, feedthrough=True)
        without, _, _ = mcesid_fit(train, test, feedthrough=False)
        by_bic, _, _ = mcesid_fit(train, test, feedthrough=False, select="bic")
        figures = with_feedthrough, seconds, without, by_bic
        cells = [f"{figure:.1f}" if abs(figure) < DIVERGED else "diverges" for figure in figures]
        print_row(name, *cells, spikes)


def main(folder: str, *flags: str) -> None:
    warnings.simplefilter("ignore")
    if "--peer" in flags:
        print_peer_table(Path(folder))
    else:
        print_mcesid_table(Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
