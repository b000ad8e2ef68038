"""The manual's examples run, and its tables and links are whole."""

import importlib
import re
import shlex
from pathlib import Path

import pytest

from deadheat.harness.cli import COMMANDS
from deadheat.models.contracts import INVARIANTS, OPERATIONS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*.md"))]
PAGES += sorted(ROOT.glob("examples/*/README.md"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readme_shows_the_real_failure_and_its_fix(deadheat, tmp_path, server_url):
    [_, store], [shown] = blocks("README.md", "python"), blocks("README.md", "console")
    (tmp_path / "store.py").write_text(store)
    flags = ["--db", server_url]
    done = deadheat("check", "store.py:Leases", *flags, "--engine", "explore")
    assert done.code == 1
    printed = " ".join(done.out.split())
    assert [line for line in shown.splitlines()[1:] if " ".join(line.split()) not in printed] == []

    fixed = store.replace("id text,", "id text primary key,").split("        if self.db")[0]
    fixed += """        sql = "insert into lease values (%s, %s) on conflict do nothing"
        return self.db.execute(sql, [message, handle]).rowcount == 1\n"""
    (tmp_path / "store.py").write_text(fixed)
    replay = re.search(r"deadheat (replay .*)", shown)[1].split()
    assert deadheat(*replay, *flags).code == 0


def test_the_first_commands_of_the_guide_pass(deadheat, server_url):
    script = blocks("docs/check-your-store.md", "sh")[0]
    init, check = (shlex.split(line, comments=True)[1:] for line in script.splitlines())
    assert deadheat(*init).code == 0
    done = deadheat(*check, "--db", server_url, "--actors", 2, "--engine", "explore", "--json")
    assert (done.code, done.json["invariants"]["fenced-ack"]) == (0, "held")


def test_the_contract_in_the_guide_holds_for_its_store(deadheat, tmp_path, server_url):
    page = "docs/check-your-store.md"
    for code in blocks(page, "python"):
        (tmp_path / code.split()[1]).write_text(code)
    command = blocks(page, "sh")[1].split()[1:]
    assert deadheat(*command, "--db", server_url, "--actors", 2, "--engine", "explore").code == 0


def test_the_history_in_the_formats_page_passes(deadheat, tmp_path):
    (tmp_path / "history.jsonl").write_text(blocks("docs/formats.md", "json")[0])
    assert deadheat("verify", "history.jsonl").code == 0


def test_every_operation_invariant_and_command_is_documented():
    contracts, api = ((ROOT / f"docs/{name}.md").read_text() for name in ("contracts", "api"))
    wanted = [f"`{op}({', '.join(args)})`" for op, args in OPERATIONS.items()]
    wanted += [f"| `{name}`" for name in INVARIANTS]
    assert [text for text in wanted if text not in contracts] == []
    assert [name for name in COMMANDS if f"`{name}`" not in api] == []


def test_every_public_name_can_be_imported():
    rows = re.findall(
        r"^\| `(deadheat\.[\w.]+)` \| (.*?) \|", (ROOT / "docs/api.md").read_text(), re.M
    )
    assert len(rows) >= 4
    for module, names in rows:
        # Importing Locust patches the process; the load tests run those names in a child.
        if not module.startswith("deadheat.stress.load"):
            for name in re.findall(r"`(\w+)`", names):
                assert hasattr(importlib.import_module(module), name), (module, name)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / path) if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_workflow_needs_nothing_that_a_fork_lacks():
    [workflow] = blocks("docs/ci.md", "yaml")
    assert "pull_request]" in workflow
    assert not re.search(r"\b(vars|secrets)[.\[]|: write", workflow)
