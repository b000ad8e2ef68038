"""Recognising a web project from its files, for `deadheat init`. None of its code is run."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

_NOT_SOURCE = re.compile(r"\..*|node_modules|v?env|site-packages|dist|build|tests?|spec|vendor")
_MOST_FILES, _MOST_BYTES, _MOST_REQUESTS = 2000, 500_000, 3
#: The words by which a project shows its database. One with a server often has SQLite for tests.
_SIGNS_OF = {"postgres": "postgres|psycopg", "mysql": "mysql|mariadb|trilogy", "sqlite": "sqlite"}
#: As in `app.post("/x"`, and in Rails `post "/x"`.
_ROUTE = re.compile(
    r"""(?:(?:app|api|\w*[rR]outer)\.|^\s*)(post|put|patch|delete)[ (]\s*["'`]([^"'`\s$]*)["'`]""",
    re.MULTILINE,
)
_RESOURCES = re.compile(r"^\s*resources :(\w+)", re.MULTILINE)
_DJANGO_ROUTE = re.compile(
    r"""\bpath\(\s*["'](?!admin|.*log(?:in|out))([^"']+)["'],(?!\s*include)"""
)
_PARAMETER = re.compile(r"\{[^}]*\}|<[^>]*>|:\w+")
_FASTAPI = re.compile(r"^(\w+)(?:: ?[\w.]+)? = (?:fastapi\.)?FastAPI\(", re.MULTILINE)
_DJANGO_DATABASE = (
    "In settings.py, let DATABASES read $DATABASE_URL, as dj_database_url.config() does."
)
_ANY_DATABASE = "The service must take its database from $DATABASE_URL."


class Project(NamedTuple):
    framework: str
    serve: str
    #: Empty if no way to make the tables was found.
    setup: str
    #: The method and the path of each route that may write.
    routes: Sequence[tuple[str, str]]
    #: The names of the packages that it uses, among other words.
    words: str
    env: dict[str, str] = {}
    on_the_database: str = _ANY_DATABASE


def find_project(folder: Path) -> Project | None:
    # Django and Rails come first, since their projects often have a package.json too.
    return _django(folder) or _rails(folder) or _fastapi(folder) or _express(folder)


def _django(folder: Path) -> Project | None:
    if "django" not in _text(folder / "manage.py").lower():
        return None
    files = dict(_sources(folder, ".py"))
    urls = "\n".join(text for path, text in files.items() if path.name == "urls.py")
    return Project(
        "Django",
        "python manage.py runserver --noreload $PORT",
        "python manage.py migrate",
        [("POST", path) for path in _DJANGO_ROUTE.findall(urls)],
        "\n".join(text for path, text in files.items() if "settings" in str(path)),
        on_the_database=_DJANGO_DATABASE,
    )


def _rails(folder: Path) -> Project | None:
    if not _text(folder / "bin/rails"):
        return None
    text = _text(folder / "config/routes.rb")
    has_schema = any(_text(folder / "db" / name) for name in ("schema.rb", "structure.sql"))
    return Project(
        "Rails",
        # Each instance needs a pid file of its own.
        'bin/rails server -b 127.0.0.1 -p $PORT --pid "tmp/pids/deadheat-$PORT.pid"',
        f"bin/rails {'db:schema:load' if has_schema else 'db:migrate'}",
        [*_ROUTE.findall(text), *(("POST", name) for name in _RESOURCES.findall(text))],
        _text(folder / "config/database.yml"),
    )


def _fastapi(folder: Path) -> Project | None:
    files = dict(_sources(folder, ".py"))
    for path, text in files.items():
        if app := _FASTAPI.search(text):
            in_src = path.parts[0] == "src" and Path("src/__init__.py") not in files
            module = ".".join(path.with_suffix("").parts[in_src:]).removesuffix(".__init__")
            target = shlex.quote(f"{module}:{app[1]}")
            everything = "\n".join(files.values())
            return Project(
                "FastAPI",
                f"uvicorn {target}{' --app-dir src' * in_src} --port $PORT",
                "alembic upgrade head" * bool(_text(folder / "alembic.ini")),
                _ROUTE.findall(everything),
                everything,
            )
    return None


def _express(folder: Path) -> Project | None:
    try:
        package = json.loads(_text(folder / "package.json"))
        uses = {**package.get("devDependencies", {}), **package.get("dependencies", {})}
        scripts = {**package.get("scripts", {})}
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None
    if "express" not in uses:
        return None
    files = dict(_sources(folder, ".js", ".mjs", ".cjs", ".ts"))
    listens = (path for path, text in files.items() if ".listen(" in text)
    main = shlex.quote(str(next(listens, package.get("main") or "index.js")))
    tools = {
        "prisma": "npx --no-install prisma migrate deploy",
        "drizzle-kit": "npx --no-install drizzle-kit migrate",
        "knex": "npx --no-install knex migrate:latest",
        "sequelize-cli": "npx --no-install sequelize-cli db:migrate",
    }
    setups = [
        *(f"npm run {name}" for name in ("migrate", "db:migrate") if name in scripts),
        *(command for name, command in tools.items() if name in uses),
        *(f"node {shlex.quote(str(path))}" for path in files if path.stem == "migrate"),
    ]
    return Project(
        "Express",
        "npm start" if "start" in scripts else f"node {main}",
        next(iter(setups), ""),
        _ROUTE.findall("\n".join(files.values())),
        " ".join("postgres" if name == "pg" else name for name in uses),
        # npm would ask its registry for a newer version, which the guard refuses.
        {"npm_config_update_notifier": "false"},
    )


def _sources(folder: Path, *suffixes: str) -> Iterator[tuple[Path, str]]:
    """Each file's path from the folder, with its text. The nearest come first."""

    def walk() -> Iterator[Path]:
        for parent, folders, names in os.walk(folder):
            is_deep = len(Path(parent).relative_to(folder).parts) > 2
            # A folder with one of these is another project, or an environment.
            marks = {"pyvenv.cfg", "pyproject.toml", "package.json", "race.toml"}
            is_other = Path(parent) != folder and not marks.isdisjoint(names)
            wanted = (name for name in folders if not _NOT_SOURCE.fullmatch(name))
            folders[:] = [] if is_deep or is_other else sorted(wanted)
            if not is_other:
                yield from (Path(parent, name) for name in sorted(names) if name.endswith(suffixes))

    for path in sorted(islice(walk(), _MOST_FILES), key=lambda each: len(each.parts)):
        if str(path).isprintable():
            yield path.relative_to(folder), _text(path)


def _text(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                return file.read(_MOST_BYTES)
    return ""


def race_file_for(project: Project, database: str | None) -> str:
    def line(key: str, value: str) -> str:
        return f"{key} = {json.dumps(value, ensure_ascii=False)}"

    used = (kind for kind, signs in _SIGNS_OF.items() if re.search(signs, project.words))
    lines = [
        f"# {project.on_the_database}",
        '# If it reads pieces, pass them in env, as in DB_HOST = "${database.host}".',
        line("serve", project.serve),
        line("setup", project.setup)
        if project.setup
        else '# setup = "a command that makes tables"',
        line("database", database or next(used, "postgres")),
        '# seed = "insert into coupon values (1, 1)"',
        *(line(f"env.{name}", value) for name, value in project.env.items()),
        "",
        "# [[before]]",
        '# name = "login"',
        '# path = "/login"',
        '# json = { user = "ann", password = "${TEST_PASSWORD}" }',
        "",
        "# These paths are guesses from the source. Add any prefix, and real values for the 1s.",
    ]
    routes = dict.fromkeys((method, _PARAMETER.sub("1", path)) for method, path in project.routes)
    for method, path in list(routes)[:_MOST_REQUESTS] or [("POST", "/orders")]:
        lines += [
            "[[request]]",
            line("method", method.upper()),
            line("path", f"/{path.lstrip('/')}"),
        ]
        lines += ["# json = { }", ""]
    return "\n".join(lines)
