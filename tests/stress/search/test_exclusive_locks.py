"""A read does not commute with an uncommitted statement that locks a whole table."""

import pytest
from exploring import scheduler_for

from deadheat.models.custom.contract import load_contract
from deadheat.stress.subjects.store.scenario_runner import ScenarioRunner

PROGRAM = '''
import psycopg
from deadheat.models import operation

class Counter:
    def __init__(self):
        self.n = 0

    @operation()
    def add(self):
        self.n += 1

    @operation()
    def total(self):
        return self.n

class Rebuilds:
    """TRUNCATE hides the old rows even from a snapshot that was taken before it."""

    def __init__(self, url):
        self.db = psycopg.connect(url, autocommit=True)
        options = r"-c default_transaction_isolation=repeatable\\ read"
        self.reader = psycopg.connect(url, autocommit=True, options=options, prepare_threshold=None)

    def setup(self):
        self.db.execute("""
            create table setting (name text);
            create table counter (key text, n int);
            create function rebuild(k text) returns void language plpgsql as $$
            declare kept counter[];
            begin
                lock counter;
                kept := array(select (key, n + (key = k)::int)::counter from counter);
                truncate counter;
                insert into counter select * from unnest(kept);
            end $$;
            create table request (key text);
            create function requested() returns trigger language plpgsql
                as $$ begin perform rebuild(new.key); return null; end $$;
            create trigger t after insert on request for each row execute function requested()""")

    def create(self, key):
        self.db.execute("insert into counter values (%s, 0)", [key])

    def add(self, key):
        self.db.execute("select * from setting")
        self.db.execute(ADD, [key])

    def total(self, key):
        self.db.execute("select * from setting")
        row = self.reader.execute("select n from counter where key = %s", [key]).fetchone()
        return row and row[0]
'''


@pytest.mark.parametrize("add", ["select rebuild(%s)", "insert into request values (%s)"])
def test_a_truncate_in_stored_code_is_raced_against_a_read(server_url, tmp_path, add):
    (file := tmp_path / "store.py").write_text(f"{PROGRAM}\nADD = {add!r}\n")
    model = load_contract(f"{file}:Counter")
    with scheduler_for(f"{file}:Rebuilds", server_url, model.name, model) as (context, scheduler):
        scenarios = context.scenarios.pairs()
        scenario = next(each for each in scenarios if each.name.startswith("add() against total()"))
        played = ScenarioRunner(context, scheduler, scenario).search(2)
        assert any("matches-model" in result.judgement.violations for result in played)
