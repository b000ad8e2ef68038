"""One caller's transcripts, chosen by a Hypothesis machine."""

from __future__ import annotations

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from ..machine import Caller, Machine
from ..profile import Profile
from ..scenario import Request
from .messages import ODD, OLD, ORDINARY, ROLES, Message, message
from .requests import CHAT, OTHER, Transcripts, append, create, finalize, persist, read, turn
from .sequences import rejections

_PICK = st.integers(0, 11)


class TranscriptMachine(Machine):
    def __init__(self, profile: Profile, caller: Caller) -> None:
        super().__init__(caller)
        self.can = Transcripts(profile)
        self.bodies = [{}, {}, *ORDINARY[:4], *(ODD if self.can.any_text else ())]
        #: What a client believes each chat to hold, and its earlier, now stale, snapshots.
        self.logs: dict[str, dict[str, Message]] = {}
        self.snapshots: dict[str, list[list[Message]]] = {}
        self.chat = CHAT

    @property
    def log(self) -> dict[str, Message]:
        return self.logs[self.chat]

    @initialize(filled=st.booleans())
    def first_chat(self, filled: bool) -> None:
        self.switch(CHAT)
        if filled:
            self._write(persist(OLD), OLD)

    @rule(chat=st.sampled_from([CHAT, OTHER]))
    def switch(self, chat: str) -> None:
        self.chat = chat
        self.logs.setdefault(chat, {})
        self.snapshots.setdefault(chat, [[]])
        self.send(create(chat), *self.can.look(chat))

    @rule(new=st.lists(_PICK, max_size=3), age=_PICK, edit=st.booleans(), backwards=st.booleans())
    def persist(self, new: list[int], age: int, edit: bool, backwards: bool) -> None:
        batch = [*self._snapshot(age, edit), *map(self._new, new)]
        batch = batch[::-1] if backwards else batch
        self._write(persist(batch, self.chat), batch)

    @precondition(lambda self: self.can.appends)
    @rule(kind=_PICK, again=st.booleans(), edit=st.booleans())
    def append_once(self, kind: int, again: bool, edit: bool) -> None:
        known = self._snapshot(0, edit) if again else []
        body = known[kind % len(known)] if known else self._new(kind)
        self._write(append(body, self.chat), [body])

    @precondition(lambda self: self.can.finalizes and self.log)
    @rule(pick=_PICK, kind=_PICK, wrong_role=st.booleans())
    def finalize(self, pick: int, kind: int, wrong_role: bool) -> None:
        body = self._redraft([*self.log.values()][pick % len(self.log)], kind, wrong_role)
        self._write(finalize(body, self.chat), [body], [body["id"]])

    @precondition(lambda self: self.can.turns)
    @rule(new=st.lists(_PICK, min_size=1, max_size=2), age=_PICK, named=st.sets(_PICK, max_size=2))
    def persist_turn(self, new: list[int], age: int, named: set[int]) -> None:
        batch = [*self._snapshot(age, edit=age % 2 == 1), *map(self._new, new)]
        places = sorted({n % len(batch) for n in named}) if self.can.turn_finalizes else []
        for place in places:
            batch[place] = self._redraft(batch[place], age, wrong_role=age % 4 == 3)
        ids = [batch[place]["id"] for place in places]
        self._write(turn(batch, ids, self.chat), batch, ids)

    @precondition(lambda self: self.can.malformed)
    @rule(kind=st.integers(0, 7), pick=_PICK)
    def malformed(self, kind: int, pick: int) -> None:
        writes = [*rejections(self.can, range(kind, kind + 1), f"r{self.number()}-", self.chat)]
        self._write(writes[pick % len(writes)], [])

    def teardown(self) -> None:
        self.send(*(read(chat) for chat in self.logs))
        super().teardown()

    def _write(self, write: Request, bodies: list[Message], named: list[str] | None = None) -> None:
        self.send(write, *self.can.look(self.chat))
        for body in bodies:
            stored = self.log.setdefault(body["id"], body)
            if body["id"] in (named or ()) and stored["role"] == body["role"]:
                self.log[body["id"]] = body
        self.snapshots[self.chat].append(list(self.log.values()))

    def _snapshot(self, age: int, edit: bool) -> list[Message]:
        if not self.can.rewrites:
            return list(self.log.values()) if self.can.resends else []
        past = self.snapshots[self.chat]
        snapshot = list(past[-1 - age % len(past)])
        if edit and snapshot:
            snapshot[-1] = self._redraft(snapshot[-1], 0, wrong_role=age % 3 == 2)
        return snapshot

    def _new(self, kind: int) -> Message:
        return message(f"m{self.number()}", ROLES[kind % 4], **self.bodies[kind % len(self.bodies)])

    def _redraft(self, body: Message, kind: int, wrong_role: bool) -> Message:
        role = ROLES[body["role"] == "user"] if wrong_role and self.can.roles else body["role"]
        return message(body["id"], role, self.number() + 1, **self.bodies[kind % len(self.bodies)])
