"""What the two Hypothesis machines share.

A machine only chooses requests; the checker judges the history that they leave. It never looks at a
result, so a seed gives the same requests on every store that offers the same operations.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, Protocol

import hypothesis
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test

from .scenario import Request


class Caller(Protocol):
    """One case on the target."""

    def send(self, request: Request) -> None: ...

    def finish(self) -> None: ...


class Machine(RuleBasedStateMachine):
    def __init__(self, caller: Caller) -> None:
        super().__init__()
        self._caller = caller
        self.number = itertools.count(1).__next__

    def send(self, *requests: Request) -> None:
        for request in requests:
            self._caller.send(request)

    def teardown(self) -> None:
        self._caller.finish()


def drive(factory: Callable[[], Machine], seed: int, examples: int, steps: int) -> None:
    settings = hypothesis.settings(
        max_examples=examples,
        stateful_step_count=steps,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    seeded: Any = hypothesis.seed(seed)(factory)
    run_state_machine_as_test(seeded, settings=settings)
