"""Getting a target and a scratch database ready for a step."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from ...models.contracts import workloads_of
from ...models.errors import UsageError
from ...targets.actor import Actor, dismiss
from ...targets.database_source import DatabaseSource
from ...targets.environment import Environment, InspectedTarget, set_up
from ...targets.ids import accepted_id
from ...targets.scratch_database import Database
from ...targets.shared_import import shareable
from .probe import yields
from .protocol import Plan


class Preparation:
    def __init__(
        self, env: Environment, inspected: InspectedTarget, workload: str | None, isolate: bool
    ) -> None:
        """It is for the target's first contract, and by default for that one's first workload."""
        self.env, self.inspected, self._isolate = env, inspected, isolate
        self.contract = contract = inspected.contracts[0]
        workloads = workloads_of(contract)
        self.workload = name = workload or next(iter(workloads))
        if name not in workloads:
            raise UsageError(
                f"The {contract.name} contract has no workload {name}. Use "
                f"{' or '.join(workloads)}."
            )
        if lacks := workloads[name](contract, inspected.profile, 1, None).lacks():
            raise UsageError(f"The {name} workload needs {lacks}. Use another --workload.")
        # An id as the workers will make them, so that a pattern with no room is refused here.
        accepted_id(inspected.profile, f"{'f' * 8}-w100u100-1000000")
        self._yielding: dict[str, bool] = {}
        self._modules: list[str] = []

    @contextmanager
    def step(
        self, source: DatabaseSource, claimers: int, rate: float | None
    ) -> Iterator[tuple[Plan, Database]]:
        """Each step has a new database, so that none is slowed by the rows of those before it."""
        isolated = self._isolate or not self._yields(source)
        with self._database(source) as database:
            plan = Plan(
                prefix=f"{secrets.token_hex(4)}-",
                contract=self.contract.name,
                workload=self.workload,
                profile=self.inspected.profile,
                database=database.kind,
                url=database.url,
                scratch="" if source.is_embedded else urlsplit(database.url).path[1:],
                environment=dict(database.environment),
                isolated=isolated,
                modules=self._modules,
                timeout=self.env.timeout,
                claimers=claimers,
                rate=rate,
            )
            yield plan, database

    def _yields(self, source: DatabaseSource) -> bool:
        target, profile = self.inspected.target, self.inspected.profile
        if target.kind == "python" and source.is_embedded:
            return False  # There is no socket to wait on.
        if source.kind not in self._yielding:
            with self._database(source) as database:
                found = yields(target, profile, self.contract, database, self.env.timeout)
                self._yielding[source.kind] = found
        return self._yielding[source.kind]

    @contextmanager
    def _database(self, source: DatabaseSource) -> Iterator[Database]:
        target, timeout = self.inspected.target, self.env.timeout
        with source.scratch() as database:
            actor = Actor.launch(self.env.launcher, "setup")
            try:
                actor.open(target, database)
                actor.expect(timeout)
                # A service has one database for all steps, and is set up once.
                if database.url or not self._modules:
                    set_up(actor, target, self.inspected.profile, timeout)
                actor.tell("describe")
                self._modules = shareable(actor.expect(timeout)[1])
            finally:
                dismiss([actor])
            yield database
