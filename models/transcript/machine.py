"""One caller's transcripts: fixed tours that reach every rule, and a Hypothesis machine."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from ..contracts import Profile
from ..machine import NAMES, Caller, Machine
from ..scenario import Request, request
from .requests import (
    CHAT,
    OLD,
    Message,
    Transcripts,
    append,
    create,
    finalize,
    message,
    persist,
    read,
    turn,
)

_OTHER = "Chat"
_ORDINARY: list[dict[str, Any]] = [
    {},
    {"parts": [{"type": "text", "text": "naïve café, 日本語 🙂"}, {"type": "tool", "args": {}}]},
    {"note": 'it\'s "quoted"; -- %s ? :x $1 \\n \\u0000 <b>\n\ttab', "empty": ""},
    {"n": 0, "big": 2_000_000_000, "half": 0.5, "yes": True, "no": False, "none": None, "list": []},
    {"long": "lorem ipsum " * 400},
]
_ODD: list[dict[str, Any]] = [{"note": "a\x00b"}, {"note": "half \ud83d emoji"}, {"note": "\udc00"}]
_ROLES = ["user", "assistant", "system", "tool"]
_PICK = st.integers(0, 11)


def _malformed(key: str) -> list[Message]:
    whole = message(key)
    missing = [{k: v for k, v in whole.items() if k != gone} for gone in ("id", "role")]
    return [*missing, *({**whole, k: v} for k in ("id", "role") for v in ("", None, 7))]


def tours(profile: Profile) -> Iterator[list[Request]]:
    """So that no rule is left to the luck of a seed."""
    can = Transcripts(profile)
    look = can.look()

    def tour(*writes: Request) -> list[Request]:
        return [
            create(),
            *look,
            *(each for write in (persist(OLD), *writes) for each in (write, *look)),
        ]

    bodies = [*_ORDINARY, *(_ODD if can.any_text else ())]
    yield tour(create(), persist([message(name, _ROLES[n % 4]) for n, name in enumerate(NAMES)]))
    yield tour(*(persist([message(f"m{n}", **body)]) for n, body in enumerate(bodies)))
    yield tour(persist([message(f"m{n}", _ROLES[n % 3]) for n in range(130, 0, -1)]))
    if can.appends:
        yield tour(*(append(message(f"m{n}", _ROLES[n % 4], **b)) for n, b in enumerate(bodies)))
    if can.turns:
        yield tour(turn([message("t2", "assistant"), message("t1")], ["t2"]))
    if can.resends:
        yield from (tour(*writes) for writes in _resends(can))
        log = [message(f"m{n}", _ROLES[n % 2]) for n in range(1, 41)]
        marks = [request("next_position", chat=CHAT)] * can.marks
        # The first three are sent alone, which shows what a new message costs.
        batches = [*([each] for each in log[:3]), *(log[:n] for n in range(4, 41))]
        writes = (each for batch in batches for each in (persist(batch), *marks))
        yield [create(), *marks, *writes, read()]
    for script in _finalisations(can, bodies):
        # The same ids in another chat are other messages.
        twin = [create(_OTHER), persist(OLD, _OTHER)] if can.resends else []
        yield [*twin, *tour(*script), *(can.look(_OTHER) if twin else ())]
    if can.malformed:
        yield from (tour(write) for write in _rejections(can, range(8)))


def _resends(can: Transcripts) -> Iterator[list[Request]]:
    n1, n2, n3 = (message(key) for key in ("n1", "n2", "n3"))
    changed = [message("o1", "user", 2), message("o2", "user", 2)]
    writers: list[Callable[[list[Message]], Request]] = [persist, turn]
    for write in writers[: 1 + can.turns]:
        yield [write(OLD), write([*OLD, n1]), write([n2, OLD[1], n3, OLD[0]])]
        # A snapshot that knows nothing of an event stored in the meantime.
        yield [append(n1) if can.appends else persist([n1]), write([*OLD, n2])]
        if can.rewrites:
            yield [write(changed[:1]), write([*changed, n1])]
    if can.appends:
        yield [append(n1), append(n1), append(OLD[0]), append(n2)]
    if can.appends and can.rewrites:
        yield [append(changed[0]), append(changed[1])]
    yield [create(_OTHER), persist([OLD[1], n1], _OTHER), read(_OTHER), persist([n1])]


def _finalisations(can: Transcripts, bodies: list[dict[str, Any]]) -> Iterator[list[Request]]:
    done, other_role = message("o2", "assistant", 2), message("o1", "assistant", 2)
    more = persist([message("n1", "assistant")])
    stale = [persist(OLD)] if can.rewrites else []
    if can.finalizes:
        yield [more, finalize(done), finalize(done), *stale, finalize(message("o1", "user", 2))]
        yield [finalize(message("absent", "assistant")), more]
        yield [
            finalize(message("o2", "assistant", n, **body)) for n, body in enumerate([*bodies, {}])
        ]
    if can.finalizes and can.roles:
        yield [finalize(other_role), finalize(message("o2", "user", 2))]
    if can.turn_finalizes:
        first = message("o1", "user", 2) if can.rewrites else OLD[0]
        yield [more, turn([first, done, message("n2")], ["o2"]), *stale]
        yield [turn([done], ["o2"]), turn([message("o1", "user", 3), done], ["o1", "o2"])]
    if can.turn_finalizes and can.roles:
        yield [turn([other_role, done, message("n2")], ["o1", "o2"])]


def _rejections(
    can: Transcripts, kinds: range, key: str = "r", chat: str = CHAT
) -> Iterator[Request]:
    """Each follows a good message, which a store that validates as it goes would have written."""
    good, done = message(f"{key}1"), message("o2", "assistant", key)
    bad = [_malformed(f"{key}2")[kind] for kind in kinds]
    twice = [
        [good, good],
        [good, message(f"{key}3"), message(f"{key}1", draft=2)],
        [OLD[0], OLD[0]],
    ]
    for batch in [*([good, each] for each in bad), *(twice if can.resends else ())]:
        yield persist(batch, chat)
        if can.turn_finalizes:
            yield turn([done, *batch], ["o2"], chat)
        elif can.turns:
            yield turn(batch, [], chat)
    for each in bad:
        if can.appends:
            yield append(each, chat)
    if can.finalizes:
        right = {"message_id": "o2", "expected_role": "assistant"}
        for body in ({**done, "role": "user"}, {**done, "id": "o1"}, {**done, "id": f"{key}4"}):
            yield finalize(body, chat, **right)
        for gone in ("id", "role"):
            yield finalize({k: v for k, v in done.items() if k != gone}, chat, **right)


class TranscriptMachine(Machine):
    def __init__(self, profile: Profile, caller: Caller) -> None:
        super().__init__(caller)
        self.can = Transcripts(profile)
        self.bodies = [{}, {}, *_ORDINARY[:4], *(_ODD if self.can.any_text else ())]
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

    @rule(chat=st.sampled_from([CHAT, _OTHER]))
    def switch(self, chat: str) -> None:
        self.chat = chat
        self.logs.setdefault(chat, {})
        self.snapshots.setdefault(chat, [[]])
        self.send(create(chat), *self.can.look(chat))

    @rule(new=st.lists(_PICK, max_size=3), age=_PICK, edit=st.booleans(), backwards=st.booleans())
    def persist(self, new: list[int], age: int, edit: bool, backwards: bool) -> None:
        batch = [*self._snapshot(age, edit), *map(self._new, new)]
        if batch := batch[::-1] if backwards else batch:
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
        writes = [*_rejections(self.can, range(kind, kind + 1), f"r{self.number()}-", self.chat)]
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
        return message(
            f"m{self.number()}", _ROLES[kind % 4], **self.bodies[kind % len(self.bodies)]
        )

    def _redraft(self, body: Message, kind: int, wrong_role: bool) -> Message:
        role = _ROLES[body["role"] == "user"] if wrong_role and self.can.roles else body["role"]
        return message(body["id"], role, self.number() + 1, **self.bodies[kind % len(self.bodies)])
