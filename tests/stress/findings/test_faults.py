"""One finding for each fault, and a file that accepts the known ones."""

import pytest

from deadheat.models.errors import UsageError
from deadheat.models.result import Finding, Step
from deadheat.stress.findings.accepted import AcceptedFile
from deadheat.stress.findings.cause import Clues, mark_cause
from deadheat.stress.findings.faults import folded_by_fault

READ, WRITE = "select n from account where id = 1", "update account set n = 5 where id = 1"
ADD = "update account set n = n + 1 where id = 1"


def race(route, other=None, harm="account.n", rank=1, at="", read=READ, theirs=WRITE):
    """`route` reads, `other` writes, and `route` writes. `at` is where both of its steps are."""
    reads_at, writes_at = at or (f"{route}.py:1", f"{route}.py:2")
    steps = [Step("a", "", read, source=reads_at), Step("b", "", theirs, returned="200")]
    steps.append(Step("a", "", WRITE, source=writes_at, returned="200"))
    finding = Finding("race", "explore", f"{route} goes wrong", None, steps=steps, rank=rank)
    finding.routes, finding.harms = {"a": route, "b": other or route}, [harm]
    finding.cause = mark_cause(steps, False, clues=Clues())
    return finding


def leads(*findings):
    return [each.name for each in folded_by_fault(findings) if not each.folded_under]


def test_a_fault_is_one_finding_in_every_pair_and_at_every_rank():
    findings = [race("pay"), race("pay", "top-up", theirs=ADD), race("pay", None, "the answers", 2)]
    assert [(each.name, each.folded_under) for each in folded_by_fault(findings)] == [
        ("pay: account.n", ""),
        ("pay with top-up: account.n", "pay: account.n"),
        ("pay: the answers", "pay: account.n"),
    ]


def test_two_routes_that_each_lose_an_update_of_one_column_are_two_faults():
    found = leads(race("pay"), race("top-up"), race("pay", "top-up"), race("top-up", "pay"))
    assert found == ["pay: account.n", "top-up: account.n"]


def test_two_faults_of_one_route_stay_apart():
    other = race("pay", harm="stock.n", read="select n from stock", theirs="update stock set n = 1")
    assert leads(race("pay"), other) == ["pay: account.n", "pay: stock.n"]


def test_a_crash_that_shows_no_cause_goes_with_the_stale_read_of_its_pair():
    def bare_crash(route):
        return race(route, harm="a crash", rank=3, read="select 1")

    found = leads(bare_crash("pay"), race("pay", harm="23505", rank=3), bare_crash("ship"))
    assert found == ["pay: a crash", "ship: a crash"]


def test_a_helper_is_one_fault_only_if_it_both_reads_and_writes():
    def through(route, line, then):
        return race(route, at=(f"db.py:1, from app.py:{line}", f"db.py:2, from app.py:{then}"))

    assert leads(through("pay", 10, 10), through("top-up", 20, 20)) == ["pay: account.n"]
    assert len(leads(through("pay", 10, 11), through("top-up", 20, 21))) == 2


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "race.accepted.toml"
    AcceptedFile(path).sort([race("pay"), race('say "é"\x7f')], [], accept=True)
    return path


def new_ones(path, *findings):
    return [each.name for each in AcceptedFile(path).sort(findings, [], accept=False).new]


def test_an_accepted_fault_stays_accepted_on_other_lines_and_in_new_pairs(path):
    moved = race("pay", at=("pay.py:70", "pay.py:71"))
    assert new_ones(path, moved, race("pay", "refund", theirs=ADD), race('say "é"\x7f')) == []


def test_another_route_or_another_harm_is_new(path):
    assert new_ones(path, race("pay"), race("refund", "pay")) == ["pay with refund: account.n"]
    assert new_ones(path, race("pay"), race("pay", harm="receipt")) == ["pay: receipt"]
    assert new_ones(path, race("pay"), race("pay", harm="a deadlock", rank=3)) == [
        "pay: a deadlock"
    ]


def test_accepting_again_keeps_what_the_user_wrote_and_drops_only_what_is_gone(path):
    text = path.read_text().replace('reason = ""', 'reason = "rare"  # asked Support', 1)
    path.write_text("\ufeff" + text.replace("\n", "\r\n"), newline="")
    unraced = AcceptedFile(path).sort([race("pay")], {"pay"}, accept=True)
    assert "was not raced in this run" in unraced.notes[1] and "goes wrong" in path.read_text()

    done = AcceptedFile(path).sort([race("pay"), race("ship")], {"pay", 'say "é"\x7f'}, accept=True)
    assert [(each.name, each.reason) for each in done.accepted] == [
        ("pay: account.n", "rare"),
        ("ship: account.n", ""),
    ]
    assert "# asked Support" in path.read_text() and "say" not in path.read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2", "Upgrade deadheat"),
        ("ignore = []", "format = 1"),
        ("format = 1\n<<<<<<< HEAD", "not a valid file of accepted findings"),
        ('format = 1\nignored = ["a"]', "unknown field `ignored`"),
        ('format = 1\n[[finding]]\nroutes = "pay"', "Expected `array`"),
    ],
)
def test_a_wrong_file_is_refused_and_left_alone(path, text, message):
    path.write_text(text)
    with pytest.raises(UsageError, match=message):
        AcceptedFile(path)
    assert path.read_text() == text
