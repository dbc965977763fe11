"""Saving, loading, pickling and copying."""

import copy
import dataclasses
import io
import json
import os
import pickle
import zipfile

import numpy as np
import pytest

import mcesid
from fixtures.make import answers
from helpers import FIXTURES, random_logs, run_python
from mcesid import InputError
from mcesid.base import storage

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


@pytest.mark.parametrize("saved", sorted(FIXTURES.glob("*.mcesid")), ids=lambda path: path.stem)
def test_a_model_of_every_kind_and_format_version_still_opens(saved):
    version, kind = saved.stem.split("-", 1)
    expected, found = (
        json.loads((FIXTURES / f"{version}.json").read_text())[kind],
        answers(mcesid.load(saved)),
    )
    assert found["labels"] == expected["labels"]
    np.testing.assert_allclose(found["figures"], expected["figures"], atol=SAME)


def test_the_fixtures_hold_every_saved_class_with_its_present_fields():
    """If this fails, the format has changed: see docs/format.md."""
    found = {}

    def note(node):
        if "class" in node:
            found[node["class"]] = list(node["fields"])
        return node

    for saved in FIXTURES.glob(f"v{storage.FORMAT_VERSION}-*.mcesid"):
        with zipfile.ZipFile(saved) as archive:
            json.loads(archive.read("manifest.json"), object_hook=note)
    assert found == {
        tag: [field.name for field in dataclasses.fields(cls)]
        for tag, cls in storage._classes.items()
    }
