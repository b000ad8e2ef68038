"""The rules of docs/architecture.md that import-linter cannot state."""

import ast
import graphlib

import grimp
from paths import ROOT

from deadheat.models.contracts import CONTRACTS, INVARIANTS, OPERATIONS
from deadheat.models.profile import DATABASES

PACKAGES = ["models", "targets", "reference", "stress", "reports", "harness"]
MAY_NAME_A_CONTRACT = ("stress/load/users.py", "harness/templates/")
#: Every contract has these invariants. The rest are also words of SQL, files and verdicts.
ORDINARY_WORDS = {"no-leaked-error", "progress", "read", "release", "fail"}


def strings_in(*packages, inside=ast.Module):
    for path in sorted(path for each in packages for path in (ROOT / each).rglob("*.py")):
        parts = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, inside))
        for node in (node for part in parts for node in ast.walk(part)):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield f"{path.relative_to(ROOT)}:{node.lineno}", node.value


def test_only_a_contracts_folder_names_it_or_its_operations():
    names = {*CONTRACTS, *OPERATIONS, *INVARIANTS} - ORDINARY_WORDS
    found = strings_in("targets", "stress", "harness")
    named = [(at, text) for at, text in found if text in names]
    assert [each for each in named if not each[0].startswith(MAY_NAME_A_CONTRACT)] == []


def test_no_engine_asks_which_database_it_is():
    compared = list(strings_in("stress", inside=ast.Compare | ast.MatchValue))
    assert compared and [each for each in compared if each[1] in DATABASES] == []


def test_no_modules_import_each_other_even_for_types_or_from_inside_functions():
    roots = (f"deadheat.{each}" for each in PACKAGES)
    graph = grimp.build_graph(*roots, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 100
