"""The three risks of pygformula's first example, with the time that its bootstrap takes.

Run it where pygformula 1.1.6 is installed: python with_pygformula.py DATA_FOLDER REPLICATES
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import joblib
import numpy as np
import pandas as pd

with mock.patch("matplotlib.use"):  # it asks for Qt on import, which needs a screen
    from pygformula import ParametricGformula
    from pygformula.interventions import static

STEPS = 7


def seconds_for(table, replicates):
    began = time.perf_counter()
    # Forked workers inherit the import above.
    with tempfile.TemporaryDirectory() as folder, joblib.parallel_config("multiprocessing"):
        ParametricGformula(
            obs_data=table.copy(),
            id="id",
            time_name="t0",
            time_points=STEPS,
            covnames=["L1", "L2", "A"],
            covtypes=["binary", "bounded normal", "binary"],
            covmodels=[
                "L1 ~ lag1_A + lag2_A + lag_cumavg1_L1 + lag_cumavg1_L2 + L3 + t0",
                "L2 ~ lag1_A + L1 + lag_cumavg1_L1 + lag_cumavg1_L2 + L3 + t0",
                "A ~ lag1_A + L1 + L2 + lag_cumavg1_L1 + lag_cumavg1_L2 + L3 + t0",
            ],
            basecovs=["L3"],
            outcome_name="Y",
            ymodel="Y ~ L1 + L2 + L3 + A + lag1_A + lag1_L1 + lag1_L2 + t0",
            outcome_type="survival",
            int_descript=["never", "always"],
            Intervention1_A=[static, np.zeros(STEPS)],
            Intervention2_A=[static, np.ones(STEPS)],
            nsamples=replicates,
            parallel=True,
            ncores=os.cpu_count(),
            save_path=folder,
        ).fit()
    return time.perf_counter() - began


if __name__ == "__main__":
    logs = pd.read_csv(Path(sys.argv[1], "gformula/survival.csv"))
    replicates = int(sys.argv[2])
    base_seconds = seconds_for(logs, 2)
    seconds_each = (seconds_for(logs, 2 + replicates) - base_seconds) / replicates
    print(f"{base_seconds:.1f} s with 2 replicates, and {seconds_each:.2f} s for each further one")
