"""What CI reads: junit.xml and the step summary."""

import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
import sample_results as samples
from command_line import parsed
from markdown_it import MarkdownIt

from deadheat.reports import junit, markdown, page
from deadheat.reports.files import write_reports


def marks(result):
    """Each case's mark, having checked that the totals agree with them."""
    (suite,) = ElementTree.fromstring(junit.render(result).encode())
    found = {case.get("name"): case[0].tag for case in suite.iter("testcase")}
    totals = [int(suite.get(key)) for key in ("failures", "errors", "skipped")]
    assert totals == [[*found.values()].count(tag) for tag in ("failure", "error", "skipped")]
    assert int(suite.get("tests")) == len(found)
    return {name: "pass" if tag == "system-out" else tag for name, tag in found.items()}


def test_a_case_for_each_invariant():
    result = samples.failing()
    found = marks(result)
    assert list(found) == list(result.invariants)
    names = ("one-winner", "release-rights", "repeat-claim", "expiry")
    assert [found[name] for name in names] == ["failure", "pass", "skipped", "skipped"]
    failure = ElementTree.fromstring(junit.render(result).encode()).find(".//failure")
    assert "waits for b" in failure.text and "deadheat replay found.replay.json" in failure.text


@pytest.mark.parametrize(
    ("result", "red"),
    [
        (samples.checked(), {}),
        (samples.loaded(), {}),
        (samples.cut_short(), {"verdict": "error"}),
        (samples.too_slow(), {"max-p99": "failure"}),
        (samples.catalogue("caught"), {}),
        (samples.catalogue("caught", "missed"), {"entry-1": "failure"}),
        (samples.catalogue("inconclusive", "caught"), {"entry-0": "error"}),
    ],
)
def test_junit_is_green_only_for_a_pass(result, red):
    assert {n: mark for n, mark in marks(result).items() if mark in ("failure", "error")} == red
    assert f"{result.verdict.upper()}: deadheat {result.command}" in markdown.render(result)


def test_awkward_text_stays_text_in_xml():
    root = ElementTree.fromstring(junit.render(samples.awkward()).encode())
    assert root.find(".//testcase").get("classname").startswith(samples.AWKWARD_SHOWN)
    assert samples.AWKWARD_SHOWN in root.find(".//failure").text
    assert samples.AWKWARD_SHOWN in root.find(".//error").get("message")


def test_awkward_text_stays_text_in_markdown():
    def rendered(result):
        html = MarkdownIt("commonmark").enable("table").render(markdown.render(result))
        return ElementTree.fromstring(f"<page>{html}</page>".encode())

    tame = samples.checked(samples.stepped(), samples.contended(), inconclusive="Cut.")
    tame.notes = ["A note."]
    awkward = rendered(samples.awkward())
    assert [each.tag for each in awkward.iter()] == [each.tag for each in rendered(tame).iter()]
    for place in ("p", "ul/li", "table/tbody/tr/td[4]", "pre/code"):
        assert samples.AWKWARD_SHOWN in "".join(awkward.find(place).itertext())


def test_the_summary_has_the_load_figures():
    assert "| postgres | herd | 4 | 20,000 | 4,001 | 0 | 1.00 |" in markdown.render(
        samples.loaded()
    )


def test_a_workloads_own_figures_are_shown_if_it_has_any():
    result = samples.loaded()
    assert "wait ms" not in markdown.render(result) and "own figures" not in page.render(result)
    result.load[2].figures = {"jobs_per_second": 1234.6, "wait_ms": 2, "empty_share": 0.25, "n": 7}
    assert (
        "| claimers | jobs per second | wait ms | empty share | n |\n"
        "| --- | --- | --: | --: | --: | --: | --: |\n"
        "| postgres | herd | 4 | 1,235 | 2.00 | 25.0% | 7 |\n"
    ) in markdown.render(result)
    assert all(f">{text}</t" in page.render(result) for text in ("empty share", "25.0%"))


def test_the_summary_has_the_limits_missed_and_the_warnings():
    text = markdown.render(samples.too_slow())
    assert "Limits missed: max-p99." in text and "On postgres, at 1: Nothing overlapped." in text


def test_no_report_grows_with_the_run():
    result = samples.huge()
    sizes = [len(report.render(result).encode()) for report in (page, junit, markdown)]
    assert sizes[0] < 500_000 and max(sizes[1:]) < 100_000


def test_the_summary_is_appended_to(tmp_path, monkeypatch):
    summary = tmp_path / "summary.md"
    summary.write_text("An earlier line with no end")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    write_reports(samples.awkward(), tmp_path / "out")
    write_reports(samples.checked(), tmp_path / "out")
    text = summary.read_text(encoding="utf-8")
    assert text.startswith("An earlier line with no end\n## ✗ FAIL") and "\n## ✓ PASS" in text
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written == {"report.json", "report.html", "junit.xml"}


def test_a_summary_that_cannot_be_written_costs_no_report(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "missing" / "summary.md"))
    write_reports(samples.checked(), tmp_path)
    assert json.loads((tmp_path / "report.json").read_text())["verdict"] == "pass"
    assert "cannot add to GITHUB_STEP_SUMMARY" in capsys.readouterr().err


def test_the_commands_in_the_manuals_workflow_exist():
    manual = (Path(__file__).parents[2] / "docs" / "ci.md").read_text(encoding="utf-8")
    commands = re.findall(r"run: deadheat (.*)", manual)
    assert commands
    for command in commands:
        assert parsed(shlex.split(command)).out.parts[0] == ".deadheat"
