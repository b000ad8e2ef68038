"""A result as GitHub's Markdown, for a job's summary."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..models.result import Result
from . import tables
from .findings import clearest
from .terminal import finding_lines
from .text import for_a_file

# GitHub drops a step's whole summary past 1 MiB, and one step may run several commands.
_MOST_FINDINGS = 10
_MOST_FINDING_TEXT = 12_000
_MOST_REMARKS = 20
#: What could start markup, a link, a mention or an emoji. An underscore within a word cannot.
_SPECIAL = re.compile(
    r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|[\w+-]+:)|(?<=www)\.", re.IGNORECASE
)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\n": " "})


def render(result: Result) -> str:
    mark, seed = tables.MARKS[result.verdict], result.seed
    blocks = [
        f"## {mark} {result.verdict.upper()}: deadheat {result.command}",
        f"Target: {_text(result.target)}{'' if seed is None else f', seed {seed}'}. "
        + tables.summary(result),
        _remarks("Not settled", tables.each_once(result.reasons)),
        _table(tables.load(result)),
        _table(tables.workload_figures(result.load)),
        _table(tables.verdicts(result)),
        _table(tables.routes(result)),
        _table(tables.accepted(result)),
    ]
    if result.command != "regressions":
        findings = [it for it, _ in clearest(result.findings) if not (it.name and it.folded_under)]
        blocks += [_code("\n".join(finding_lines(f, 100))) for f in findings[:_MOST_FINDINGS]]
        if len(findings) > _MOST_FINDINGS:
            blocks.append(f"report.html has {len(findings) - _MOST_FINDINGS} more.")
    blocks.append(_remarks("Note", tables.notes(result)))
    return "".join(f"\n{block}\n" for block in blocks if block)


def _text(text: str) -> str:
    """For within a line: at the start of one, more characters are special."""
    return _SPECIAL.sub(r"\\\g<0>", for_a_file(text, 500)).translate(_ENTITIES)


def _remarks(label: str, remarks: Sequence[str]) -> str:
    return "\n".join(f"- **{label}:** {_text(remark)}" for remark in remarks[:_MOST_REMARKS])


def _code(text: str) -> str:
    text = for_a_file(text, _MOST_FINDING_TEXT)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _table(table: tables.Table) -> str:
    def cell(column: str, text: str) -> str:
        return f"{tables.MARKS[text]} {text}" if column == "status" and text else _text(text)

    rule = ["--:" if column in table.figures else "---" for column in table.columns]
    body = [[*map(cell, table.columns, row)] for row in table.rows]
    heading = [*map(_text, table.columns)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *body)) * bool(body)
