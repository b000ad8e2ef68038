"""The reports and the replay file that race() writes."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from paths import ROOT, STORED
from racing import counter, increment, read_then_write, script

from deadheat.models.errors import UsageError
from deadheat.stress import Inconclusive, RaceFound, race

RECORDED = json.loads((STORED / "race-3-recorded.json").read_text())


def found(*functions, **options):
    with pytest.raises(RaceFound) as caught:
        race(counter, *functions, db="sqlite", **options)
    return caught.value


def test_a_pass_writes_nothing(tmp_path):
    race(counter, increment, increment, db="sqlite")
    assert list(tmp_path.iterdir()) == []


def test_a_finding_has_reports_and_replays_until_it_is_fixed(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    ways = [read_then_write]

    def bump(url):
        ways[-1](url)

    failure = found(bump, bump)
    folder = Path(failure.replay).parent
    assert folder.parent == Path(".deadheat") and f"replay={failure.replay!r}" in str(failure)
    report = json.loads((folder / "report.json").read_text())
    [finding] = report["findings"]
    assert (report["verdict"], finding["replay"]) == ("fail", failure.replay)
    assert "".join(finding["schedule"]) == failure.schedule and finding["steps"]
    page = (folder / "report.html").read_text()
    assert "select n from counter" in page and "Limits missed" not in page
    assert ElementTree.parse(folder / "junit.xml").getroot().get("failures") == "1"
    assert not (tmp_path / "summary.md").exists()

    assert "the pinned schedule" in str(found(bump, bump, replay=failure.replay))
    ways.append(increment)
    assert race(counter, bump, bump, db="sqlite", replay=Path(failure.replay)).exhaustive
    assert list(folder.iterdir()) == [Path(failure.replay)]


def test_a_stored_replay_file_still_plays():
    failure = found(read_then_write, read_then_write, replay=STORED / "race-1-functions.json")
    assert "the pinned schedule" in str(failure)


def test_a_replay_file_brings_its_fault():
    torn = script("update counter set n = n + 1", "update counter set n = n + 1")
    failure = found(torn, faults=True)
    assert json.loads(Path(failure.replay).read_text())["fault"] == {"kind": "cut", "step": 2}
    assert found(torn, replay=failure.replay).finding.fault == failure.finding.fault


def test_a_named_folder_gets_every_verdict(tmp_path):
    def verdict():
        return json.loads((tmp_path / "out/report.json").read_text())["verdict"]

    race(counter, increment, increment, db="sqlite", out="out")
    assert verdict() == "pass"
    with pytest.raises(Inconclusive):
        race(counter, increment, lambda url: None, db="sqlite", out="out")
    assert verdict() == "inconclusive"


def test_a_folder_that_cannot_be_written_does_not_hide_the_finding(tmp_path):
    (tmp_path / ".deadheat").write_text("")
    failure = found(read_then_write, read_then_write)
    assert failure.replay is None and "Choose another folder with out=" in str(failure)


SAVED = {"format": 1, "target": "", "invariant": "race", "database": "sqlite", "schedule": "abab"}
SAVED["calls"] = {"a": "f", "b": "f"}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"calls": {"a": "f", "b": "f", "c": "f"}}, "is of 3 functions"),
        ({"database": "postgres"}, "Pass db='postgres'"),
        ({"schedule": "abz"}, "no call"),
        ({"schedule": 3}, "not a valid replay file"),
        ({"fault": {"kind": "cut", "step": 0}}, "no step"),
        ({"format": 2, "apart": True}, "a finding of `deadheat race`"),
        ({"format": 2, "repeats": 2}, "a finding of `deadheat race`"),
        (RECORDED | {"apart": False}, "recorded requests"),
        ({"format": 4}, "Upgrade"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(tmp_path, change, words):
    (tmp_path / "f.json").write_text(json.dumps(SAVED | change))
    with pytest.raises(UsageError, match=words):
        race(counter, increment, increment, db="sqlite", replay="f.json")


def test_each_kind_of_replay_file_names_what_plays_it(deadheat, tmp_path):
    stored = next(ROOT.glob("tests/stored/**/*replay*.json"))
    with pytest.raises(UsageError, match="deadheat replay"):
        race(counter, increment, increment, db="sqlite", replay=stored)
    (tmp_path / "f.json").write_text(json.dumps(SAVED))
    done = deadheat("replay", "f.json")
    assert done.code == 2 and "race(…, replay=" in done.err
