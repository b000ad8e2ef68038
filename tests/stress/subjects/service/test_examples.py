"""The three example applications: each spends a coupon twice, and passes with the page's fix."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from node_packages import node_modules
from paths import ROOT

EXAMPLES = ROOT / "examples" / "applications"
PAGES = ("README.md", "docs/race-your-application.md", "examples/README.md")
MANUAL = "".join((ROOT / page).read_text() for page in PAGES)


def fix_for(example):
    """The file, the old line and the new line, from the manual's diff for this application."""
    fixes = re.findall(r"```diff\n--- (.*)\n-(.*)\n\+(.*)\n```", MANUAL)
    [fix] = [each for each in fixes if (example / each[0]).exists()]
    return fix


@pytest.mark.parametrize("example", ["django_shop", "fastapi_shop"])
def test_the_manual_shows_the_real_race_file(example):
    assert (EXAMPLES / example / "race.toml").read_text() in MANUAL


@pytest.mark.parametrize("framework", ["Django", "FastAPI", "Express"])
def test_the_recipe_finds_the_double_spend(framework, deadheat, tmp_path, server_url, monkeypatch):
    example = EXAMPLES / f"{framework.lower()}_shop"
    file, old, new = fix_for(example)
    copy = shutil.copytree(example, tmp_path / "app", ignore=shutil.ignore_patterns("node_modules"))
    if framework == "Express":
        (copy / "node_modules").symlink_to(node_modules(example))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    flags = ["--db", server_url, "--json"]

    found = deadheat("race", "app/race.toml", "--preemptions", 1, *flags)
    assert found.code == 1, found.out + found.err
    finding = found.json["findings"][0]
    assert re.search("sent twice, adds 2 rows to .*redemption instead of 1", finding["summary"])
    assert all(file in step["source"] for step in finding["steps"] if step.get("mark"))
    assert finding["repeated"] == [10, 10]

    source = (copy / file).read_text()
    assert old in source
    (copy / file).write_text(source.replace(old, new))
    fixed = deadheat(*finding["command"].split()[1:], *flags)
    assert fixed.code == 0, fixed.out + fixed.err
    assert "taken for background" in fixed.out
