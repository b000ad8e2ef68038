"""Getting a target and a scratch database ready for a step."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from ...models.claims.requests import Claims
from ...models.errors import UsageError
from ...models.load import WORKLOADS
from ...targets.actor import Actor, dismiss
from ...targets.database import Database
from ...targets.databases import Databases
from ...targets.environment import Environment, InspectedTarget, set_up
from ...targets.ids import accepted_id
from ...targets.launcher import shareable
from .probe import yields
from .protocol import Plan


class Preparation:
    def __init__(
        self, env: Environment, inspected: InspectedTarget, workload: str, isolate: bool
    ) -> None:
        can = Claims(inspected.profile)
        if workload == "churn" and not (can.releases or can.expires):
            raise UsageError(
                f"The churn workload needs release(message, handle) or advance(seconds), and "
                f"{inspected.target.name} offers neither. Add one, or use --workload herd."
            )
        # An id as the workers will make them, so that a pattern with no room is refused here.
        accepted_id(inspected.profile, f"{'f' * 8}-w100u100-1000000")
        self._env, self._inspected, self.workload = env, inspected, workload
        self._isolated = dict.fromkeys(("sqlite", "postgres"), True) if isolate else {}
        self._modules: list[str] = []

    @contextmanager
    def step(
        self, source: Databases, claimers: int, rate: float | None
    ) -> Iterator[tuple[Plan, Database]]:
        """Each step has a new database, so that none is slowed by the rows of those before it."""
        target, profile, timeout = (
            self._inspected.target,
            self._inspected.profile,
            self._env.timeout,
        )
        if source.kind not in self._isolated:
            with self._database(source) as database:
                contract = WORKLOADS[self.workload]
                trial = yields(target, profile, contract, database, timeout)
                self._isolated[source.kind] = not trial
        with self._database(source) as database:
            plan = Plan(
                prefix=f"{secrets.token_hex(4)}-",
                workload=self.workload,
                profile=profile,
                database=database.kind,
                url=database.url,
                scratch=urlsplit(database.url).path[1:] if database.kind == "postgres" else "",
                environment=dict(database.environment),
                isolated=self._isolated[source.kind],
                modules=self._modules,
                timeout=timeout,
                claimers=claimers,
                rate=rate,
            )
            yield plan, database

    @contextmanager
    def _database(self, source: Databases) -> Iterator[Database]:
        target, timeout = self._inspected.target, self._env.timeout
        with source.scratch() as database:
            actor = Actor.launch(self._env.launcher, "setup")
            try:
                actor.open(target, database)
                actor.expect(timeout)
                # A service has one database for all steps, and is set up once.
                if database.url or not self._modules:
                    set_up(actor, target, self._inspected.profile, timeout)
                actor.tell("describe")
                self._modules = shareable(actor.expect(timeout)[1])
            finally:
                dismiss([actor])
            yield database
