"""A result as one HTML page that needs no script and no network."""

from __future__ import annotations

import textwrap
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from ..models.result import Finding, Result
from . import charts, lanes, story, tables
from .text import for_a_file, operation_text

# These bound the page, however long the run was. report.json has everything.
_MOST_FINDINGS = 48
_MOST_ROWS = 120
_MOST_REMARKS = 50


def render(result: Result) -> str:
    shown = _findings(result)
    anchors: dict[str, int] = {}
    for number, (subject, _, _) in enumerate(shown[:_MOST_FINDINGS], 1):
        anchors.setdefault(subject, number)
    return _template().render(
        result=result,
        findings=shown[:_MOST_FINDINGS],
        more_findings=len(shown[_MOST_FINDINGS:]),
        anchors=anchors,
        most_rows=_MOST_ROWS,
        most_remarks=_MOST_REMARKS,
    )


def _findings(result: Result) -> list[tuple[str, Finding, bool]]:
    """Each with the invariant or regression that it is for, and whether it starts unfolded."""
    if result.command == "regressions":
        return [
            (outcome.name, finding, len(result.regressions) <= 3)
            for outcome in result.regressions
            for finding in story.findings_for(result, outcome.name)
        ]
    groups = list(story.clearest(result.findings))
    return [(best.invariant, best, True) for best, _ in groups] + [
        (other.invariant, other, False) for _, others in groups for other in others
    ]


def _finalized(value: object) -> object:
    """Every value passes through here before it is escaped."""
    return for_a_file(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _tidy_sql(sql: str) -> str:
    """Its first line has lost its indentation, and the others have not."""
    first, _, rest = sql.replace("\r\n", "\n").expandtabs(4).partition("\n")
    return f"{first}\n{textwrap.dedent(rest)}".rstrip()


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=_finalized,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(charts=charts, lanes=lanes, story=story, tables=tables)
    environment.filters.update(operation_text=operation_text, tidy_sql=_tidy_sql)
    return environment.get_template("report.html")
