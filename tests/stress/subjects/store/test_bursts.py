"""Long scripts are contended in short bursts, on the same keys."""

import re

from paths import STORES

from deadheat.models.contracts import find_contract, parse_profile
from deadheat.models.derivation import Derivation
from deadheat.stress.subjects.store.crowd import bursts

#: Fails in the first round alone, and only after more writes to a chat than one burst has.
STORE = """
import sys
sys.path.insert(0, {stores!r})
from transcripts import Log

class Store(Log):
    def persist(self, chat, messages):
        sql = "select (select count(*) from chat), count(*) from entry where chat = %s"
        chats, stored = self.db.execute(sql, (chat,)).fetchone()
        if chats == 4 and stored == 100:
            raise RuntimeError("deadlock")
        super().persist(chat, messages)
"""


def test_bursts_keep_every_call_in_order_and_leave_short_scenarios_whole():
    contract = find_contract("transcript")
    profile = parse_profile({"ops": list(contract.operations)}, "a test")
    long, *others = Derivation(contract, profile).crowds(8)
    parts = bursts(long)
    assert {len(script) for part in parts for script in part.actors} == {12}
    for index, script in enumerate(long.actors):
        assert [call for part in parts for call in part.actors[index]] == script
    assert [bursts(each) for each in others] == [[each] for each in others]


def test_a_fault_that_needs_a_long_first_round_is_found(deadheat, server_url, tmp_path):
    (store := tmp_path / "store.py").write_text(STORE.format(stores=str(STORES)))
    flags = ["--engine=contend", "--fail-fast", "--waive=concurrent-setup", "--json"]
    [finding] = deadheat("check", f"{store}:Store", "--db", server_url, *flags).json["findings"]
    assert finding["invariant"] == "no-leaked-error"
    assert "many persists to a chat each, round 1" in finding["where"]
    assert finding["repeated"] == [0, 2]


def test_each_burst_counts_as_a_round_and_must_overlap_by_itself(deadheat, server_url):
    flags = ["--engine=contend", "--scenario=to a chat each", "--waive=concurrent-setup", "--json"]
    done = deadheat("check", f"{STORES}/transcripts.py:Log", "--db", server_url, *flags)
    [run] = done.json["runs"]
    rounds, _, overlapped = map(int, re.findall(r"\d+", run["covered"])[:3])
    assert rounds % 10 == 0
    assert 10 < overlapped <= rounds
