"""The example shop, whose ordinary tests lead to its six races, in process and over HTTP."""

import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from paths import ROOT, STORED
from suites import faults_in, routes_in, run_suite, with_our_programs

SIX = [
    "POST /books/{book}/reviews",
    "POST /coupons/{code}/redeem",
    "POST /credit",
    "POST /customers",
    "POST /password-resets",
    "POST /purchases/{number}/refund with POST /purchases/{number}/ship",
]
SELLS_SAFELY = "values(stock=Book.stock - 1)"
SELLS_WHAT_IT_READ = "values(stock=db.get(Book, book).stock - 1)"
TEN_TIMES = """
@pytest.fixture(autouse=True, params=range(10))
def again():
    pass
"""


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", with_our_programs()["PATH"])
    monkeypatch.delenv("DATABASE_URL", raising=False)
    return shutil.copytree(ROOT / "examples/applications/tested_shop", tmp_path / "shop")


def mend(shop):
    subprocess.run(["git", "apply", "fixes.diff"], cwd=shop, check=True)
    (shop / "shop.db").unlink(missing_ok=True)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_a_team_adopts_the_gate(shop, tmp_path):
    summary = tmp_path / "summary.md"
    first = run_suite(shop, "--deadheat-race", GITHUB_STEP_SUMMARY=str(summary))
    assert (first.code, first.failing_routes) == (1, SIX), first.out
    assert "9 passed" in first.out
    assert [each["rank"] for each in first.faults] == [1, 1, 1, 1, 1, 3]
    assert {tuple(each["repeated"]) for each in first.faults} == {(10, 10)}
    assert first.routes["GET /books"] == ("only read", "")
    assert first.routes["POST /purchases"] == ("raced", "")

    lines = (shop / "main.py").read_text().splitlines()
    [lost] = [each for each in first.faults if each["harms"] == ["customer.credit"]]
    line = lines.index("    customer = db.get(Customer, me)") + 1
    assert lost["source"] == f"main.py:{line}"
    assert lost["command"].endswith("tests/test_shop.py::test_credit_is_topped_up")
    cases = {
        it.get("name"): it
        for it in ElementTree.parse(shop / ".deadheat/junit.xml").iter("testcase")
    }
    assert (cases[lost["name"]].get("file"), cases[lost["name"]].get("line")) == (
        "main.py",
        str(line),
    )
    assert sum(each.find("failure") is not None for each in cases.values()) == 6
    assert cases["GET /books"].find("skipped").get("message") == "only read"
    for text in (summary.read_text(), (shop / ".deadheat/report.html").read_text()):
        assert re.search(rf"POST /credit.{{,80}}violated.{{,40}}main\.py:{line}", text, re.DOTALL)
        assert re.search("GET /books.{,80}only read", text, re.DOTALL)

    accepting = run_suite(shop, "--deadheat-accept")
    assert (accepting.code, accepting.faults) == (0, []), accepting.out
    assert len(faults_in(accepting.report, "accepted")) == 6

    accepted = shop / "deadheat.accepted.toml"
    edit(accepted, '["customer.credit"]\nreason = ""', '["customer.credit"]\nreason = "rare"')
    edit(shop / "main.py", "import secrets", "\n\n\nimport secrets")
    edit(shop / "main.py", SELLS_SAFELY, SELLS_WHAT_IT_READ)
    seventh = run_suite(shop, "--deadheat-race", "-k", "buying or topped")
    assert (seventh.code, seventh.failing_routes) == (1, ["POST /purchases"]), seventh.out
    assert f"instead of 10. (main.py:{line + 3}) (rare)" in seventh.out

    edit(shop / "main.py", SELLS_WHAT_IT_READ, SELLS_SAFELY)
    mend(shop)
    mended = run_suite(shop, "--deadheat-race")
    assert (mended.code, mended.report["caveat"], mended.report["accepted"]) == (0, "", [])
    assert sum(each.startswith("Stale: ") for each in mended.report["notes"]) == 6, mended.out


def test_the_readme_leads_with_those_steps():
    lines = re.search("```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    _, enter, *steps = (line.partition("#")[0].split() for line in lines.splitlines())
    assert (ROOT / enter[1] / "fixes.diff").exists()
    assert steps == [["pytest", f"--deadheat-{each}"] for each in ("race", "accept", "race")]


def test_like_requests_are_raced_once_under_xdist(shop):
    tests = "--deadheat-race", "-k", "credit or coupon"
    once = run_suite(shop, *tests)
    conftest = shop / "tests/conftest.py"
    own_file = 'os.environ["DATABASE_URL"] = f"sqlite:///{os.getpid()}.db"\n'
    edit(conftest, "import httpx\n", f"{own_file}import httpx\n")
    conftest.write_text(conftest.read_text() + TEN_TIMES)
    often = run_suite(shop, *tests, "-n", 2)
    assert "30 passed" in often.out
    assert often.failing_routes == once.failing_routes == SIX[1:4]
    assert len(often.report["runs"]) == len(once.report["runs"])
    assert often.routes == once.routes


def test_record_finds_the_same_six_and_each_replays_without_the_tests(shop, deadheat):
    done = deadheat("race", "race.toml", "--db", "sqlite", "--json", cwd=shop)
    faults = faults_in(done.json)
    names = sorted(each["name"].partition(": ")[0] for each in faults)
    assert (done.code, names) == (1, [re.sub(r"{\w+}", "{id}", each) for each in SIX]), done.err
    assert routes_in(done.json)["GET /credit"] == ("only read", "")
    assert all("main.py:" in each["source"] for each in faults)

    shutil.rmtree(shop / "tests")
    [limit] = [each for each in faults if each["harms"] == ["password_reset"]]
    replay = [*limit["command"].split()[1:], "--json"]
    again = deadheat(*replay, cwd=shop)
    assert again.code == 1 and "the pinned schedule" in again.json["findings"][0]["where"]
    mend(shop)
    assert deadheat(*replay, cwd=shop).code == 0


def test_a_stored_finding_of_pytest_plays_on_the_service_with_no_tests(shop, deadheat):
    (shop / "race.toml").write_text((shop / "race.toml").read_text().partition("record")[0])
    stored = STORED / "race-3-recorded.json"
    assert json.loads(stored.read_text())["format"] == 3
    done = deadheat("replay", stored, "race.toml", "--json", cwd=shop)
    assert (done.code, done.json["findings"][0]["harms"]) == (1, ["redemption"]), done.err
    alone = deadheat("replay", stored)
    assert alone.code == 2 and "pytest --deadheat-race" in alone.err
