"""The Locust users, one class for each workload. They also work in a locustfile of your own."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import Any

from locust import User, events, task
from locust.exception import StopUser

from ...models.claims.requests import Claims
from ...models.transcript.messages import Message, message
from ...models.transcript.requests import Transcripts
from ...targets.ids import accepted_id
from .crew import Over, Seat
from .station import station_of

__all__ = ["ChurnUser", "HerdUser", "HotChatUser", "ManyChatsUser", "SpreadUser"]

#: One in this many `spread` claims goes for a neighbour's question.
_LAP = 16
#: A chat is read whole to be judged, so each is left for a new one after about this many writes.
_HOT_CHAT_WRITES = 256
_OWN_CHAT_TURNS = 16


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

    _seat: Seat | None = None

    def on_start(self) -> None:
        self.crew = station_of(self.environment).await_crew()
        self._serials = count(1)
        try:
            self.seat = self._seat = self.crew.open()
            self.handle = self._id(self.seat.name)
            self._prepare()
        except Over:
            raise StopUser from None
        self.crew.members.append(self.seat)

    def on_stop(self) -> None:
        if self._seat is not None:
            self.crew.leave(self._seat)

    @task
    def take_turn(self) -> None:
        try:
            self.crew.await_turn(self.seat)
            self._play()
        except Over:
            raise StopUser from None
        finally:
            self.crew.finish(self.seat)

    def _prepare(self) -> None:
        raise NotImplementedError

    def _play(self) -> None:
        raise NotImplementedError

    def _new_subject(self) -> Any:
        """A new message or chat; None if the store failed to make it."""
        raise NotImplementedError

    def _fresh_id(self) -> str:
        return self._id(f"{self.seat.name}-{next(self._serials)}")

    def _id(self, name: str) -> str:
        plan = self.crew.plan
        return accepted_id(plan.profile, plan.prefix + name)

    def _make_for_next_round(self, most: int = 2**31) -> None:
        crew = self.crew
        while most and crew.round.make and not crew.stopped:
            crew.round.make -= 1
            most -= 1
            if (subject := self._new_subject()) is not None:
                crew.made.append(subject)


class _Claimer(StoreUser):
    abstract = True

    def _prepare(self) -> None:
        self.can = Claims(self.crew.plan.profile)
        self.room, self.author = self._id("room"), self._id(f"{self.seat.name}-asks")
        # The first user also loses a claim once, so that even a lone claimer's store is tested.
        rivals = [self._id(f"{self.seat.name}-rival")] * (self.seat.number == 0)
        for request in self.can.join([self.author, self.handle, *rivals], self.room):
            self.seat.call(request.op, request.args)
        if rivals and (question := self._new_subject()) is not None:
            for handle in (self.handle, *rivals):
                self.seat.call("claim", {"message": question, "handle": handle})

    def _new_subject(self) -> Any:
        if not self.can.posts:
            return self._fresh_id()
        args = {"room": self.room, "author": self.author, "text": "Who takes this?"}
        return self.seat.call("post", args)[0]

    def _claim(self, question: Any, due: int) -> Any:
        return self.seat.call("claim", {"message": question, "handle": self.handle}, due)[0]


class HerdUser(_Claimer):
    """All claimers go for each new question."""

    abstract = True
    workload = "herd"

    def _play(self) -> None:
        crew, seat = self.crew, self.seat
        paced = crew.plan.rate is not None
        for index, question in enumerate(crew.round.subjects):
            crew.keep_together(index)
            due = seat.next_arrival() if paced else 0
            if crew.stopped:
                return
            self._claim(question, due)
            crew.passed(index)
            # Posting a whole round's questions at its end would make the next arrival late.
            if paced and index % len(crew.members) == seat.number:
                self._make_for_next_round(1)
        self._make_for_next_round()


class ChurnUser(HerdUser):
    """A herd that comes back to its questions as they are released and as they expire."""

    abstract = True
    workload = "churn"

    def _prepare(self) -> None:
        super()._prepare()
        self._wins = self.seat.number
        self._held: set[Any] = set()

    def _play(self) -> None:
        round = self.crew.round
        if round.advance:
            seconds, round.advance = round.advance, 0
            self.seat.call("advance", {"seconds": seconds})
        if round.subjects:
            self._held.intersection_update(round.subjects)
        super()._play()

    def _claim(self, question: Any, due: int) -> Any:
        if question in self._held and not self.can.repeats:
            return None
        result = super()._claim(question, due)
        if result is True or (type(result) is dict and result["outcome"] == "claimed"):
            self._wins += 1
            self._held.add(question)
            if self.can.releases and self._wins % 2:
                self.seat.call("release", {"message": question, "handle": self.handle})
        return result


class SpreadUser(_Claimer):
    """Each claimer has questions of its own, and now and then goes for a neighbour's."""

    abstract = True
    workload = "spread"

    def _play(self) -> None:
        crew, seat = self.crew, self.seat
        for index in range(_LAP):
            if index == _LAP - 1 and crew.newest is not None and crew.newest[1] is not seat:
                question, crew.newest = crew.newest[0], None
            elif (question := self._new_subject()) is not None:
                crew.newest = question, seat
            due = seat.next_arrival()
            if crew.stopped:
                return
            if question is not None:
                self._claim(question, due)


class _Writer(StoreUser):
    abstract = True

    def _prepare(self) -> None:
        self.can = Transcripts(self.crew.plan.profile)

    def _new_subject(self) -> Any:
        chat = self._fresh_id()
        return None if self.seat.call("create_chat", {"chat": chat})[1] else chat

    def _write(self, chat: str, turn: int, sent: list[Message]) -> None:
        """In turn a batch, behind what was `sent` before, and a single event."""
        due = self.seat.next_arrival()
        if self.crew.stopped:
            return
        if turn % 2 and self.can.appends:
            self.seat.call("append_once", {"chat": chat, "message": message(self._fresh_id())}, due)
            return
        new = [message(self._fresh_id(), role) for role in ("user", "assistant")]
        again = sent if self.can.resends else []
        if self.seat.call("persist", {"chat": chat, "messages": [*again, *new]}, due)[1] is None:
            sent += new

    def _look(self, chat: str) -> None:
        self.seat.call("read", {"chat": chat})
        if self.can.counts:
            self.seat.call("count_user_messages", {"chat": chat})


class HotChatUser(_Writer):
    """All writers are on one chat at a time."""

    abstract = True
    workload = "hot-chat"

    def _play(self) -> None:
        crew = self.crew
        turns = max(_HOT_CHAT_WRITES // max(crew.plan.claimers, len(crew.members)), 2)
        for chat in crew.round.subjects:
            sent: list[Message] = []
            for turn in range(turns):
                if crew.stopped:
                    break
                del sent[:-2]
                self._write(chat, turn, sent)
                if turn == turns // 2 and self.seat is crew.members[0]:
                    self._look(chat)
        self._make_for_next_round()
        while crew.round.look:
            self._look(crew.round.look.pop())


class ManyChatsUser(_Writer):
    """Each writer sends a growing snapshot to a chat of its own."""

    abstract = True
    workload = "many-chats"

    def _play(self) -> None:
        if (chat := self._new_subject()) is not None:
            sent: list[Message] = []
            for turn in range(_OWN_CHAT_TURNS):
                self._write(chat, turn, sent)
            self._look(chat)


USERS = {
    each.workload: each for each in (HerdUser, SpreadUser, ChurnUser, HotChatUser, ManyChatsUser)
}


def _on_init(environment: Any, **_: Any) -> None:
    """Only the `locust` command fires this."""
    if ours := [each for each in environment.user_classes if issubclass(each, StoreUser)]:
        from .locustfile import attach

        attach(environment, ours)


events.init.add_listener(_on_init)  # type: ignore[no-untyped-call]
