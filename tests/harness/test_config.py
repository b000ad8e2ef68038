"""`[tool.deadheat]` in pyproject.toml."""

import codecs
import json
import re
from pathlib import Path

import click
import pytest
from command_line import parsed
from paths import DOCS

from deadheat.models.errors import UsageError

MANUAL = (DOCS / "ci.md").read_text()
TWO_WINNERS = """
class Store:
    databases = ["sqlite"]
    def __init__(self, url): pass
    def claim(self, message, handle): return True
"""


@pytest.fixture
def parse(tmp_path, monkeypatch):
    def run(settings, *argv, within="."):
        text = settings if isinstance(settings, bytes) else f"[tool.deadheat]\n{settings}".encode()
        (tmp_path / "pyproject.toml").write_bytes(text)
        (tmp_path / within).mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(tmp_path / within)
        return parsed(argv or ["check"])

    return run


def test_keys_are_the_flags_and_it_says_which_it_took(parse, capsys):
    args = parse(
        'target = "s.py:S"\nengine = ["model", "faults"]\nwaive = "expiry"\nbudget = 1.5\n'
        "server-crashes = 2\njson = true"
    )
    assert (args.target, args.engine, args.waive) == ("s.py:S", ("model", "faults"), ("expiry",))
    assert (args.budget, args.server_crashes, args.as_json, args.actors) == (1.5, 2, True, 8)
    assert capsys.readouterr() == (
        "",
        "From pyproject.toml: target, engine, waive, budget, server-crashes, json\n",
    )


def test_the_command_line_wins_even_with_a_default_value_and_replaces_lists(parse):
    settings = 'target = "s.py:S"\nengine = ["model", "faults"]\nactors = 3\nseed = 5'
    args = parse(settings, "check", "reference", "--engine", "explore", "--actors=8")
    assert (args.target, args.engine, args.actors, args.seed) == ("reference", ("explore",), 8, 5)


def test_a_commands_table_wins_over_the_shared_one_and_serves_it_alone(parse):
    settings = 'seed = 1\nengine = "model"\n[tool.deadheat.check]\nseed = 2\nengine = []'
    assert (parse(settings).seed, parse(settings).engine) == (2, ())
    assert parse(settings, "regressions").seed == 1


def test_a_list_serves_for_a_flag_that_takes_commas(parse):
    settings = "[tool.deadheat.load]\nclaimers = [2, 3]"
    assert parse(settings, "load").claimers == parse("", "load", "--claimers", "2,3").claimers


def test_shared_keys_neither_weaken_a_replay_or_the_catalogue_nor_reach_serve(parse):
    settings = 'db = "postgresql://db/live"\npreemptions = 0\nengine = "model"'
    replay = parse(settings, "replay", "f.json")
    assert (replay.db, replay.preemptions) == ((), None)
    assert parse(settings, "regressions").engine == ()
    assert parse(settings, "serve").db == "sqlite"
    assert parse('[tool.deadheat.replay]\ndb = "sqlite"', "replay", "f.json").db == ("sqlite",)


@pytest.mark.parametrize("argv", [["check"], ["load"], ["verify", "h"], ["replay", "f"]])
def test_a_contract_of_ones_own_serves_every_command_from_any_folder(parse, argv):
    assert parse('contract = "q.py:Q"', *argv, within="below").contract == "../q.py:Q"


def test_a_built_in_contracts_name_narrows_only_a_check(parse):
    assert parse('contract = "claims"').contract == "claims"
    assert parse('contract = "claims"', "replay", "f").contract is None


def test_a_header_goes_only_to_the_target_that_it_was_written_for(parse):
    settings = 'target = "http://127.0.0.1:1"\nheader = "Authorization: Bearer x"'
    assert parse(settings).header == ("Authorization: Bearer x",)
    assert parse(settings, "check", "http://127.0.0.1:1").header == ("Authorization: Bearer x",)
    assert parse(settings, "check", "http://127.0.0.1:2").header == ()


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("app/store.py:S", "../../app/store.py:S"),
        ("app.store:S", "../../app/store.py:S"),
        ("installed.store:S", "installed.store:S"),
        ("/srv/store.py:S", "/srv/store.py:S"),
        ("exec:python app/store.py app 'a b'", "exec:python ../../app/store.py app 'a b'"),
        ("http://127.0.0.1:1/x:y", "http://127.0.0.1:1/x:y"),
        ("regression:role-drift", "regression:role-drift"),
        ("reference", "reference"),
    ],
)
def test_paths_are_relative_to_the_file(parse, tmp_path, written, meant):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/store.py").touch()
    args = parse(f'target = "{written}"\nout = "reports"', within="a/b")
    assert (args.target, args.out) == (meant, Path("../../reports"))


@pytest.mark.parametrize(
    ("written", "meant"),
    [("x.db", "../x.db"), ("sqlite:///x.db", "sqlite:///../x.db"), ("postgres", "postgres")],
)
def test_so_is_the_services_database(parse, written, meant):
    assert parse(f'[tool.deadheat.serve]\ndb = "{written}"', "serve", within="a").db == meant


def test_only_the_nearest_file_counts(parse, tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/pyproject.toml").write_text('[project]\nname = "inner"\n')
    assert parse("budget = 1", within="inner").budget is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(parse, encoding):
    assert parse("[tool.deadheat]\r\n# é\r\nseed = 4\r\n".encode(encoding)).seed == 4


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("preemtions = 1", "'preemtions' in [tool.deadheat]. Did you mean preemptions?"),
        ("server_crashes = 1", "Did you mean server-crashes?"),
        ("[tool.deadheat.chek]\nseed = 1", "Did you mean check?"),
        ("[tool.deadheat.load]\nclaimer = 1", "[tool.deadheat.load]. Did you mean claimers?"),
        ("port = 1", "It belongs in [tool.deadheat.serve]."),
        ("check = 1", "Write it as [tool.deadheat.check]."),
        ("actors = 1", "actors in [tool.deadheat]: '1' is not a whole number from 2 to 64"),
        ("actors = [2, 3]", "is not a whole number"),
        ("seed = true", "it must be one string or number"),
        ("budget = nan", "is not a positive number of seconds"),
        (
            'engine = ["explorer"]',
            "'explorer' is not one of 'model', 'contend', 'explore', 'faults'",
        ),
        ('json = "yes"', "it must be true or false"),
        ("target = 3", "it must be one string"),
        ('out = "a\\u0000"', "it must be one string"),
        ('header = { Authorization = "hunter2" }', "it must be one string"),
        ("seed = ", "not valid TOML: Invalid value (at "),
        (b"[tool.deadheet]\nseed = 1", "Did you mean [tool.deadheat]?"),
        (b"[tool]\ndeadheat = 1", "Write it as [tool.deadheat]."),
        (codecs.BOM_UTF8 + b"# \xe9", "Save it as UTF-8."),
    ],
)
def test_a_mistake_is_named_with_its_remedy(parse, settings, complaint):
    with pytest.raises(UsageError, match=re.escape(complaint)) as error:
        parse(settings)
    assert "pyproject.toml" in str(error.value) and "hunter2" not in str(error.value)


def test_help_needs_no_valid_file(parse, capsys):
    with pytest.raises(click.exceptions.Exit):
        parse("seed = ", "check", "--help")
    assert "--seed" in capsys.readouterr().out


def test_the_manuals_example(parse):
    (settings,) = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    check, load = parse(settings.encode()), parse(settings.encode(), "load")
    assert (check.target, check.budget) == (load.target, 900) == ("claims_store.py:Store", 900)
    assert (check.db, load.db) == (("sqlite", "postgres"), ("postgres",))


def test_check_and_replay_take_the_target_from_a_folder_below(deadheat, tmp_path):
    below, settings = tmp_path / "below", tmp_path / "pyproject.toml"
    below.mkdir()
    (tmp_path / "store.py").write_text(TWO_WINNERS)
    settings.write_text(
        '[tool.deadheat]\ntarget = "store.py:Store"\nengine = "explore"\nactors = 2'
    )
    found = deadheat("check", "--json", cwd=below)
    assert "one-winner" in found.violated
    replay = found.json["findings"][0]["replay"]
    assert json.loads((below / replay).read_text())["target"] == "../store.py:Store"
    assert deadheat("replay", replay, cwd=below).code == 1
    settings.unlink()
    assert "name the target yourself" in deadheat("replay", replay, cwd=below).err
