"""`deadheat init`: a race file for the project, or a store's adapter and its test."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

import click

from ...models.errors import UsageError
from ...models.profile import DATABASES
from .. import options

_TEMPLATES = Path(__file__).parent.with_name("templates")
_CONTRACTS = sorted(path.stem.removesuffix("_store") for path in _TEMPLATES.glob("*/*_store.py"))
_STARTERS = ("postgres", "sqlite")
_OWN_MODEL = "own_contract.py"
_FIRST_EDIT = "It is for {}. First give its requests real values, and seed the rows that they need."


@click.command()
@click.argument("folder", type=options.PATH, default=".", metavar="[DIR]")
@click.option(
    "--contract",
    type=click.Choice(_CONTRACTS),
    help=f"Write a store's adapter for it; by default {_CONTRACTS[0]}. "
    "With own, it also writes a contract for you to change.",
)
@click.option(
    "--language",
    type=click.Choice(("python", "typescript")),
    help="By default python, or typescript in a folder with a package.json and no pyproject.toml.",
)
@click.option(
    "--db",
    "database",
    type=click.Choice(DATABASES),
    help="By default postgres. A Python store of a built-in contract also runs on sqlite.",
)
def init(folder: Path, contract: str | None, language: str | None, database: str | None) -> int:
    """Write a race file for the Django, FastAPI, Express or Rails project in DIR.

    In any other folder, or with --contract or --language, write a store's adapter and a test.
    """
    from ..projects import find_project, race_file_for

    if not (contract or language) and (project := find_project(folder)):
        file = folder / "race.toml"
        if os.path.lexists(file):
            raise UsageError(
                f"Nothing was written, as {file} would be overwritten. Move it away, or for a "
                "store's adapter give --contract."
            )
        _write_all_or_none({file: race_file_for(project, database)})
        _tell(folder, [file], ["deadheat race race.toml"], _FIRST_EDIT.format(project.framework))
        return 0
    if database not in (None, *_STARTERS):
        raise UsageError(
            f"The starters are written for {' and '.join(_STARTERS)}. Leave out --db, change the "
            f'SQL, and give the store databases = ["{database}"].'
        )
    contract = contract or _CONTRACTS[0]
    node, python = (os.path.lexists(folder / name) for name in ("package.json", "pyproject.toml"))
    flag = f"{_OWN_MODEL}:Stock" if contract == "own" else contract
    check = f"deadheat check --contract {flag}" if contract == "own" else "deadheat check"
    if language == "typescript" or (not language and node and not python):
        # A package of its own, since the user's folder has a package.json already.
        folder, store = folder / f"{contract}-store", "src/store.ts"
        variant = ".sqlite" if database == "sqlite" else ""
        templates = {
            store: f"typescript/{contract}_store{variant}.ts",
            "src/store.test.ts": "typescript/store.test.ts",
            "src/protocol.ts": "typescript/protocol.ts",
            "package.json": f"typescript/package{variant}.json.in",
            "tsconfig.json": "typescript/tsconfig.json",
            ".gitignore": "typescript/gitignore",
        }
        steps = ["npm install", "npm run build", f"{check} 'exec:node dist/store.js'", "npm test"]
    elif contract == "own" and database == "sqlite":
        raise UsageError(
            "The Python starter for a contract of your own is on PostgreSQL. Leave out --db, or "
            "add --language typescript."
        )
    else:
        store = f"{contract}_store.py"
        templates = {store: f"python/{store}", f"test_{store}": "python/test_store.py.in"}
        steps = [f"{check} {store}:Store", f"pytest test_{store}"]
    if contract == "own":
        templates[_OWN_MODEL] = f"python/{_OWN_MODEL}"

    texts = {}
    for name, template in templates.items():
        text = (_TEMPLATES / template).read_text(encoding="utf-8")
        texts[folder / name] = text.replace("@CONTRACT@", contract).replace("@FLAG@", flag)
    _write_all_or_none(texts)
    _tell(folder, [*texts], steps, f"It passes as it is. Then make {store} call your own store.")
    return 0


def _tell(folder: Path, written: list[Path], steps: list[str], advice: str) -> None:
    from ...reports.text import printable

    if folder != Path():
        steps = [f"cd {shlex.quote(str(folder))}", *steps]
    lines = ["Wrote:", *(f"  {path}" for path in written), "", "Next:", *(f"  {s}" for s in steps)]
    print("\n".join(map(printable, [*lines, "", advice])))


def _write_all_or_none(texts: dict[Path, str]) -> None:
    if taken := [str(path) for path in texts if os.path.lexists(path)]:
        raise UsageError(
            f"Nothing was written, as {', '.join(taken)} would be overwritten. "
            "Name another folder: deadheat init DIR"
        )
    made: list[Path] = []
    try:
        for path, text in texts.items():
            for folder in reversed(path.parents):
                if not folder.is_dir():
                    folder.mkdir()
                    made.append(folder)
            with path.open("x", encoding="utf-8") as file:
                made.append(path)
                file.write(text)
    except OSError as error:
        for path in reversed(made):
            (path.rmdir if path.is_dir() else path.unlink)()
        raise UsageError(
            f"Nothing was written, as {error.filename or 'a file'} cannot be created: "
            f"{error.strerror}. Name another folder: deadheat init DIR"
        ) from None
