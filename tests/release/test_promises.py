"""Whatever a release made public is still there, and takes what it took."""

import json

import pytest

from manual import run_snippets
from release import surface

RELEASES = {path.stem: json.loads(path.read_text()) for path in surface.HERE.glob("*.json")}
PAGES = [(version, page) for version, own in RELEASES.items() for page in own["manual"]]


def breaks(old, new):
    """The ways in which a call that suited the old parameters could fail or change."""
    now = {name: (position, kind, default) for position, (name, kind, default) in enumerate(new)}
    takes_any = any(kind == "VAR_KEYWORD" for _, kind, _ in new)
    for position, (name, kind, default) in enumerate(old):
        if name not in now:
            if not (takes_any and kind in ("KEYWORD_ONLY", "VAR_KEYWORD")):
                yield f"{name} is gone"
        elif kind == "POSITIONAL_OR_KEYWORD" and now[name][:2] != (position, kind):
            yield f"{name} has moved"
        elif default not in (None, now[name][2]):
            yield f"{name} has another default"
    known = {name for name, *_ in old}
    for name, kind, default in new:
        if name not in known and default is None and not kind.startswith("VAR"):
            yield f"{name} is new and required"


def test_each_kind_of_break_is_noticed():
    either, keyword = "POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY"
    old = [["a", either, None], ["b", keyword, "1"], ["c", keyword, "1"]]
    new = [["d", either, None], ["a", either, None], ["b", keyword, "2"]]
    assert len(list(breaks(old, new))) == 4


@pytest.mark.parametrize("version", RELEASES)
def test_names_and_parameters_are_kept(version):
    released, present = RELEASES[version]["names"], surface.names()
    assert released.keys() - present.keys() == set()
    faults = {name: list(breaks(own, present[name])) for name, own in released.items() if own}
    assert {name: own for name, own in faults.items() if own} == {}


@pytest.mark.parametrize("version", RELEASES)
def test_flags_are_kept(version):
    present = surface.flags()
    released = RELEASES[version]["flags"]
    assert {flag: present.get(flag, "gone") for flag in released} == released


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*thin evidence:mcesid.McesidWarning")
@pytest.mark.usefixtures("manual_files")
@pytest.mark.parametrize(("version", "page"), PAGES)
def test_the_released_manual_still_runs(version, page):
    run_snippets(RELEASES[version]["manual"][page], page)
