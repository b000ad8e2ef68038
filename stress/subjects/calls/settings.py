"""What is raced and how far to search, whether it was given to `race()` or in a race file."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple


class Terms(NamedTuple):
    """How messages name what the user wrote, so that a remedy fits how the race was given."""

    #: What is raced, such as "function".
    call: str
    #: A sentence, without its full stop, that asks for a judge other than the serial orders.
    give_a_check: str
    #: Completes "Clear it …" and "Undo that …".
    in_reset: str
    #: A sentence, without its full stop, on how to reach the database.
    use_the_url: str


@dataclass(kw_only=True)
class RaceSettings:
    #: What to call each actor's call in a report, by the actors' names: a, b, c and so on.
    labels: dict[str, str]
    terms: Terms
    timeout: float
    preemptions: int = 2
    #: Past so many schedules, a search goes on only until it has had all with one preemption.
    most_schedules: float = math.inf
    budget: float | None = None
    faults: bool = False
    #: For schedules that are sampled at random.
    seed: int = 0
    #: Whether a check judges each trial in place of the serial orders, and whether it sees results.
    has_check: bool = False
    check_takes_results: bool = False
    #: Whether the check must hold whichever calls fail, as a race file's invariants must.
    check_allows_failures: bool = False
    #: Whether the user puts back, before each trial, what the snapshot does not.
    has_reset: bool = False
    #: The tables, and the columns as `table.column`, that the user has left out of the comparison.
    ignored: tuple[str, ...] = ()
