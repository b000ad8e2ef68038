from deadheat.models.contracts import CONTRACTS
from deadheat.models.folding import folded
from deadheat.models.result import Fault, Finding, Step
from deadheat.models.scenario import Scenario, request


def finding(invariant, *actors, contract="claims", before="", fault=None):
    """Each script is its operations' names, with spaces between."""
    first, *scripts = ([request(op) for op in each.split()] for each in (before, *actors))
    found = Finding(invariant, "explore", "", None, contract, fault=fault)
    found.scenario = Scenario(contract, "", first, scripts)
    found.steps = [Step("a", "")] * bool(actors)
    return found


def leads(*findings):
    ordered = folded(findings, list(CONTRACTS.values()))
    return [*dict.fromkeys(each.invariant for each in ordered if not each.folded_under)]


def test_a_double_win_leads_the_shorter_races_that_it_causes():
    double = finding("one-winner", "claim", "claim", before="join post")
    assert leads(finding("renewal", "claim", "renew"), double) == ["one-winner"]


def test_a_fault_that_needs_no_race_leads_even_a_double_win():
    alone = finding("release-rights", before="claim release")
    assert leads(finding("one-winner", "claim release", "claim"), alone) == ["release-rights"]


def test_what_an_injected_fault_breaks_too_leads_a_shorter_race():
    short = finding("eligibility", "claim", "leave")
    long = finding("receipts", "claim inbox", "claim")
    assert leads(short, long) == ["eligibility"]
    assert leads(short, long, finding("receipts", "claim", fault=Fault("cut", 3))) == ["receipts"]


def test_a_broad_invariant_follows_a_longer_finding_of_a_narrow_one():
    broad = finding("rejects-malformed", contract="transcript", before="finalize")
    narrow = finding("role-consistent", contract="transcript", before="finalize read")
    assert leads(broad, narrow) == ["role-consistent"]


def test_calls_that_cannot_be_shrunk_past_an_earlier_fault_are_folded_under_it():
    short = finding("no-lost-write", contract="transcript", before="create_chat read")
    long = finding("stable-order", contract="transcript", before="create_chat persist read")
    assert leads(short, long) == ["no-lost-write", "stable-order"]
    long.also_breaks = ["no-lost-write"]
    assert leads(short, long) == ["no-lost-write"]


def test_faults_in_different_operations_stay_apart():
    torn = finding("receipts", "claim", fault=Fault("cut", 3))
    race = finding("release-rights", "release", "release")
    assert leads(torn, race) == ["release-rights", "receipts"]
