"""The Locust user that runs any workload."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from locust import User, task
from locust.exception import StopUser

from ...models.errors import UsageError
from .user_group import Member, Over, UserGroup


class StoreUser(User):
    abstract = True
    workload: str
    #: In a locustfile: as the command's TARGET, --db, --header, --timeout, --isolate and --out.
    target: str
    db: str | None = None
    headers: Sequence[str] = ()
    timeout: float = 10.0
    isolate: bool = False
    out: str = ".deadheat"

    _member: Member | None = None

    def on_start(self) -> None:
        self._group: UserGroup = self.environment.deadheat_worker.await_group()
        self._or_stop(self._join)

    def on_stop(self) -> None:
        if self._member is not None:
            self._group.leave(self._member)

    @task
    def take_turn(self) -> None:
        assert self._member is not None
        self._or_stop(self._member.take_turn)

    def _join(self) -> None:
        self._member = self._group.join()
        self._group.workload.prepare(self._member)
        self._group.ready.add(self._member)

    def _or_stop(self, work: Callable[[], None]) -> None:
        try:
            work()
        except (Over, UsageError) as error:
            if isinstance(error, UsageError):
                self._group.fail(error)
            raise StopUser from None
