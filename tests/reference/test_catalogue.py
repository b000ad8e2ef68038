import pkgutil
import subprocess
import sys

import pytest

from deadheat.models.contracts import INVARIANTS
from deadheat.reference.regressions import CATALOGUE
from deadheat.reference.target import Reference


def test_the_catalogue_and_the_client_load_without_sqlalchemy():
    code = (
        "import sys, deadheat.reference.regressions, deadheat.reference.client;"
        "sys.exit('sqlalchemy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_entry_names_a_store_and_an_invariant():
    assert len(CATALOGUE) == 36
    for entry in CATALOGUE.values():
        assert issubclass(pkgutil.resolve_name(entry.location), Reference)
        assert entry.breaks in INVARIANTS


def one_caller(store, name):
    """Every operation once, down each path that a regression overrides."""

    def said(id_, text=""):
        return {"id": id_, "role": "user", "text": text}

    a, b, asker = (name + handle for handle in ("a", "b", "asker"))
    store.join(name, a)
    store.join(name, b)
    message = store.post(name, asker, "?")
    seen = [store.claim(message, handle).outcome for handle in (a, a, b)]
    store.advance(300)
    seen += [store.claim(message, b).previous_holder == a, store.release(message, b)]
    seen += [[receipt.kind for receipt in store.inbox(handle)] for handle in (a, b, asker)]
    seen += [store.claim(message, a).token, store.renew(message, a), store.renew(message, b)]
    store.put(name, "x")
    taken = store.take(name, a)
    seen += [store.take(name, b), store.extend(name, a, "x", taken.receipt)]
    store.advance(300)
    seen += [store.ack(name, b, "x", store.take(name, b).receipt)]
    for call in (lambda: store.append_once(name, said("1")), lambda: store.persist(name, [])):
        with pytest.raises(ValueError, match="does not exist"):
            call()
    store.create_chat(name)
    seen += [store.append_once(name, said(id_)) for id_ in "112"]
    store.persist(name, [said(id_, "new") for id_ in "2345"])
    store.persist_turn(name, [said(id_, "turn") for id_ in "4361"], ["1", "4", "6"])
    seen += [store.append_once(name, said(id_)) for id_ in "67"]
    return [*seen, store.read(name), store.next_position(name)]


def test_races_and_faults_are_correct_for_one_caller(database_url):
    with Reference(database_url) as reference:
        expected = one_caller(reference, "reference")
    for entry in CATALOGUE.values():
        regression = pkgutil.resolve_name(entry.location)
        if "model" not in entry.engines and reference.database in regression.databases:
            with regression(database_url) as store:
                assert one_caller(store, entry.name) == expected, entry.name
