"""A schedule as text: a column for each actor, a row for each step."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from .result import Step
from .wording import printable

_MOST_STEPS = 60
_MOST_SQL_LINES = 4


def lanes(steps: Sequence[Step], width: int) -> list[str]:
    actors = sorted({step.actor for step in steps})
    if not actors:
        return []
    size = min((width - 5) // len(actors), 100)
    current = {step.actor: step.operation for step in reversed(steps)}

    def fit(text: str, most: int = 3) -> list[str]:
        text = printable(" ".join(text.split()))
        return textwrap.wrap(
            text, size - 3, subsequent_indent="  ", max_lines=most, placeholder=" …"
        )

    heads = [fit(f"{actor}: {current[actor]}") for actor in actors]
    lines = [
        " " * 5 + "".join(f"{head[row] if row < len(head) else '':{size}}" for head in heads)
        for row in range(max(map(len, heads)))
    ]
    for number, step in enumerate(steps, 1):
        if len(steps) > _MOST_STEPS and _MOST_STEPS // 2 < number <= len(steps) - _MOST_STEPS // 2:
            lines += ["  …"] if lines[-1] != "  …" else []
            continue
        cell = (
            [] if current[step.actor] == step.operation else fit(f"{step.actor}: {step.operation}")
        )
        current[step.actor] = "" if step.returned else step.operation
        first = len(cell)
        cell += fit(step.sql, _MOST_SQL_LINES)
        cell += [
            f"  {line}" for line in fit(f"[{', '.join(step.parameters)}]", 2) if step.parameters
        ]
        for tail in filter(None, (_effect(step), step.returned and f"⇒ {step.returned}")):
            joined = f"{cell[-1]}  {printable(tail)}" if len(cell) > first else ""
            if 0 < len(joined) <= size - 2:
                cell[-1] = joined
            else:
                cell += [f"  {line}" for line in fit(tail, 5)]
        cell += [f"  at {printable(step.source)}"] if step.source else []
        indent = " " * (size * actors.index(step.actor))
        for row, text in enumerate(cell):
            lines.append(f"{number if row == first else '':>3}  {indent}{text}")
    return lines


def _effect(step: Step) -> str:
    if step.waits_for:
        return f"waits for {', '.join(step.waits_for)}"
    return f"→ {step.result}" if step.result else ""
