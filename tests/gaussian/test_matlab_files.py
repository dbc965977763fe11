import numpy as np
import pytest
from scipy.io import savemat

import mcesid
from linear import logs_of, packed, run
from mcesid import InputError, gaussian


def test_vectors_matrices_and_structures_become_columns(rng, tmp_path):
    o, u = run(rng)
    u = np.vstack([u, u[-1:]])
    others = {"Ts": 0.1, "note": "rig", "longer": np.zeros(999)}
    for variables, observation, action in (
        ({"y": o, "u": u}, ["y.0", "y.1"], "u"),
        ({"y": o.T, "u": u.T}, ["y.0", "y.1"], "u"),
        ({"rig": {"a": o[:, 0], "b": o[:, 1], "u": u}}, ["rig.a", "rig.b"], "rig.u"),
    ):
        savemat(tmp_path / "rig.MAT", variables | others, appendmat=False)
        logs = mcesid.read_logs(tmp_path / "rig.MAT", observation=observation, action=action)
        np.testing.assert_allclose(
            packed(gaussian.fit(logs, lags=2)), packed(gaussian.fit(logs_of((o, u[:-1])), lags=2))
        )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"y": np.ones(5), "u": np.ones(4)}, "have 5, 4 rows"),
        ({"y": np.ones((5, 2)), "u": np.ones(5)}, "columns are 'y.0', 'y.1', 'u'"),
        ({"y": "text"}, "no vector or matrix"),
        (b"y,u\n1,2\n", "as a MATLAB file"),
        (b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM", "'-v7'"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, message):
    path = tmp_path / "rig.mat"
    path.write_bytes(content) if isinstance(content, bytes) else savemat(path, content)
    with pytest.raises(InputError, match=message):
        mcesid.read_logs(path, observation="y", action="u")
