"""Saving, loading, pickling and copying."""

import copy
import io
import json
import os
import pickle
import re
import shutil
import zipfile

import numpy as np
import pytest

import mcesid
from fixtures.make import answers
from helpers import FIXTURES, random_logs, run_python
from mcesid import InputError

SAME = 1e-10


@pytest.fixture
def model(rng):
    return mcesid.fit(random_logs(rng), ["auto", lambda o, a, n: np.sin(o * n + a)], penalty=1.0)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.mcesid")
    return tmp_path / "model.mcesid"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.slow
def test_a_lambda_survives_every_kind_of_copy(model, path):
    for twin in (mcesid.load(path), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert (twin.transition_matrix() == model.transition_matrix()).all()
        assert twin.summary() == model.summary()
    printed = run_python(
        "import mcesid, sys; print(mcesid.load(sys.argv[1]).predict(1, 1).tolist())", path
    )
    assert json.loads(printed) == model.predict(1, 1).tolist()


def test_labels_keep_their_types(tmp_path):
    logs = mcesid.Logs.from_arrays([[("=1+1", 2), ("<b>", 3)]], [["007"]])
    mcesid.fit(logs).save(tmp_path / "labels")
    model = mcesid.load(tmp_path / "labels")
    assert (model.states, model.actions) == (logs.states, ["007"])


def test_truncated_and_foreign_files(path):
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], whole[:-1], b"", b"a,b\n1,2\n", pickle.dumps([1])):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not an mcesid model"):
            mcesid.load(path)


def test_a_newer_format(path):
    def bump(members):
        members["manifest.json"] = json.dumps(
            json.loads(members["manifest.json"]) | {"version": 99}
        )

    rewrite(path, bump)
    with pytest.raises(InputError, match=r"version 99.*Upgrade"):
        mcesid.load(path)


def test_no_code_in_a_file_runs(path, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    trap = io.BytesIO()
    np.save(trap, np.array([Trap()]), allow_pickle=True)
    rewrite(path, lambda members: members.update({"0.npy": trap.getvalue()}))
    with pytest.raises(InputError):
        mcesid.load(path)
    assert not (tmp_path / "sprung").exists()


def test_a_failed_save_leaves_the_old_file_whole(model, path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*model\.mcesid"):
        model.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


SIMULATED_FIGURES = slice(29, 32)
CHECKED_FIGURES = slice(90, 93)
# A checked value is worked out afresh from a file's counts. It follows the present method, so it
# may move by this share of its recorded interval's width.
RECHECKED = 0.05


def opened(saved):
    return mcesid.load(saved) if saved.suffix == ".mcesid" else pickle.loads(saved.read_bytes())


@pytest.mark.parametrize("saved", sorted(FIXTURES.glob("v*-*")), ids=lambda path: path.name)
@pytest.mark.slow
def test_a_model_of_every_kind_and_format_version_still_opens(saved, tmp_path):
    version, kind = saved.stem.split("-", 1)
    expected = json.loads((FIXTURES / f"{version}.json").read_text())[kind]
    model = opened(saved)
    model.save(tmp_path / "again")
    for twin in (model, mcesid.load(tmp_path / "again"), pickle.loads(pickle.dumps(model))):
        found = answers(twin)
        assert found["labels"] == expected["labels"]
        tolerances = np.full(len(found["figures"]), SAME)
        if twin is not model and saved.stem == "v2-factored":
            tolerances[SIMULATED_FIGURES] = np.inf  # a new file has a law in place of the starts
        if saved.stem in ("v2-counts", "v3-counts", "v3-endings"):
            tolerances[CHECKED_FIGURES] = RECHECKED * np.ptp(expected["figures"][CHECKED_FIGURES])
        errors = np.abs(np.subtract(found["figures"], expected["figures"]))
        np.testing.assert_array_less(errors, tolerances)
        assert twin.summary() == model.summary()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["automatic", "gaussian"])
def test_an_old_pickle_opens_before_the_package_is_imported(kind):
    program = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')))"
    printed = run_python(program, FIXTURES / f"v1-{kind}.pickle")
    assert printed == repr(mcesid.load(FIXTURES / f"v1-{kind}.mcesid"))


def test_a_migrated_model_can_be_refitted_for_an_interval():
    model = mcesid.load(FIXTURES / "v1-dense.mcesid")
    logs = model.simulate("logged", horizon=3, episodes=400)
    forecast = model.what_if("logged", horizon=3, reward=[0, 1, 2, 3], logs=logs, bootstrap=20)
    assert forecast.interval[0] < forecast.interval[1]


def test_a_pickle_names_only_one_stable_function(model):
    named = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module.split(".")[0], name))
            return super().find_class(module, name)

    Noting(io.BytesIO(pickle.dumps(model))).load()
    assert {name for package, name in named if package != "numpy"} == {"_restore_model"}


@pytest.mark.parametrize(
    ("key", "number", "cause"),
    [
        ("survival", 2, "no probability"),
        ("policy", -1, "no probability"),
        ("mean_reward", 1e300, "beyond"),
    ],
)
def test_a_number_out_of_its_range_is_refused(tmp_path, key, number, cause):
    def change(members):
        name = re.search(rf'"{key}": {{"array": "(.+?)"', members["manifest.json"].decode())[1]
        stream = io.BytesIO()
        np.save(stream, np.full_like(np.load(io.BytesIO(members[name])), number))
        members[name] = stream.getvalue()

    path = shutil.copy(FIXTURES / "v3-endings.mcesid", tmp_path)
    rewrite(path, change)
    with pytest.raises(InputError, match=cause):
        mcesid.load(path)


def test_an_unknown_field_is_passed_over_unless_it_is_required(model, path):
    def with_fields(**top):
        def change(members):
            manifest = json.loads(members["manifest.json"])
            manifest["model"]["colour"] = manifest["model"]["report"]["mood"] = "blue"
            members["manifest.json"] = json.dumps(manifest | top)

        rewrite(path, change)

    with_fields()
    assert mcesid.load(path).summary() == model.summary()
    with_fields(requires=["colour"])
    with pytest.raises(InputError, match=r"needs 'colour'.*Upgrade"):
        mcesid.load(path)
