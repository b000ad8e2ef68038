"""`deadheat init`: an adapter that passes, and a test that checks it, to start from."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

import click

from ...models.errors import UsageError
from .. import options

_TEMPLATES = Path(__file__).parent.with_name("templates")


@click.command()
@click.argument("folder", type=options.PATH, default=".", metavar="[DIR]")
@click.option("--contract", type=click.Choice(("claims", "transcript")), default="claims")
@click.option(
    "--language",
    type=click.Choice(("python", "typescript")),
    help="By default python, or typescript in a folder with a package.json and no pyproject.toml.",
)
def init(folder: Path, contract: str, language: str | None) -> int:
    """Write an adapter and a test to start from."""
    from ...reports.text import printable

    language = language or _language_of(folder)
    folder, templates, commands = _LAYOUTS[language](folder, contract)
    texts = {
        folder / name: (_TEMPLATES / language / template)
        .read_text(encoding="utf-8")
        .replace("@CONTRACT@", contract)
        for name, template in templates.items()
    }
    _write_all_or_none(texts)
    if folder != Path():
        commands = [f"cd {shlex.quote(str(folder))}", *commands]
    lines = ["Wrote:", *(f"  {path}" for path in texts), "", "Next:", *(f"  {c}" for c in commands)]
    lines += ["", f"It passes as it is. Then make {next(iter(templates))} call your own store."]
    print("\n".join(map(printable, lines)))
    return 0


def _language_of(folder: Path) -> str:
    node, python = (os.path.lexists(folder / name) for name in ("package.json", "pyproject.toml"))
    return "typescript" if node and not python else "python"


def _python(folder: Path, contract: str) -> tuple[Path, dict[str, str], list[str]]:
    """Where the files go, the template for each, and the commands to run there."""
    store, test = f"{contract}_store.py", f"test_{contract}_store.py"
    commands = [f"deadheat check {store}:Store", f"pytest {test}"]
    return folder, {store: store, test: "test_store.py.in"}, commands


def _typescript(folder: Path, contract: str) -> tuple[Path, dict[str, str], list[str]]:
    """A package of its own, since the user's folder has a package.json already."""
    templates = {
        "src/store.ts": f"{contract}_store.ts",
        "src/store.test.ts": "store.test.ts",
        "src/protocol.ts": "protocol.ts",
        "package.json": "package.json.in",
        "tsconfig.json": "tsconfig.json",
        ".gitignore": "gitignore",
    }
    commands = ["npm install", "npm run build", "deadheat check 'exec:node dist/store.js'"]
    return folder / f"{contract}-store", templates, [*commands, "npm test"]


_LAYOUTS = {"python": _python, "typescript": _typescript}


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
