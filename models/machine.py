"""What the contracts' Hypothesis machines share.

A machine only chooses requests; the checker judges the history that they leave. It never looks at a
result, so a seed gives the same requests on every store that offers the same operations.
"""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

import hypothesis
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test

from .scenario import Request

_QUIET = hypothesis.settings(
    database=None,
    deadline=None,
    derandomize=False,
    phases=[hypothesis.Phase.generate],
    suppress_health_check=list(hypothesis.HealthCheck),
    verbosity=hypothesis.Verbosity.quiet,
)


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
    settings = hypothesis.settings(_QUIET, max_examples=examples, stateful_step_count=steps)
    seeded: Any = hypothesis.seed(seed)(factory)
    with _own_folder():
        run_state_machine_as_test(seeded, settings=settings)


def drawn_from(strategy: hypothesis.strategies.SearchStrategy[Any]) -> list[Any]:
    """Some of its values, the same in every run. Empty if it has none."""
    found = []

    @hypothesis.settings(_QUIET, max_examples=40, derandomize=True)
    @hypothesis.given(strategy)
    def draw(value: Any) -> None:
        found.append(value)

    with _own_folder(), suppress(hypothesis.errors.HypothesisException):
        draw()
    return found


@contextmanager
def _own_folder() -> Iterator[None]:
    """Left alone, Hypothesis would keep its caches in the user's working directory."""
    with tempfile.TemporaryDirectory() as folder:
        if "HYPOTHESIS_STORAGE_DIRECTORY" not in os.environ:
            set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            set_hypothesis_home_dir(None)
