"""The writes and reads that are worth racing, and where the specification says that each leads."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import cast

from msgspec.structs import replace

from ..calls import Calls, Transition
from ..history import Operation
from ..profile import Profile
from ..scenario import Request, Scenario
from .chat import WRITES, Chat, call_of, sent
from .messages import OLD, Message, long_chat, many, message
from .requests import CHAT, Transcripts, append, create, finalize, persist, read, turn
from .specification import Rows, Specification

#: A chat's rows, or None before it is created.
State = Rows | None
_WITHOUT_WAIVERS = Specification(Profile(), Chat(CHAT))


class TranscriptCalls(Calls):
    contract = "transcript"
    initial = None

    def __init__(self, profile: Profile, key: int = 1) -> None:
        self._can = Transcripts(profile)
        self._chat = CHAT if key == 1 else f"{CHAT}-{key}"

    def state_name(self, state: State) -> str:
        return "new chat" if state is None else "filled chat" if state else "empty chat"

    def moves(self, state: State) -> list[Request]:
        return [create(self._chat), persist(OLD, self._chat)]

    def choices(self, state: State, actor: str) -> list[Request]:
        """New ids that are the actor's own, and ones that all actors send, in both orders."""
        can, chat = self._can, self._chat

        def new(*keys: str) -> list[Message]:
            draft = actor if can.rewrites else 1
            return [message(k, "user" if k.endswith("1") else "assistant", draft) for k in keys]

        own, shared = new(f"{actor}-1", f"{actor}-2"), new("x1", "x2")
        known = OLD[1:] if state and can.resends else []
        old = [message(each["id"], each["role"], actor) for each in OLD]
        batches = [own, shared, shared[::-1]]
        found = [persist([*known, *batch], chat) for batch in batches]
        found += [append(batch[0], chat) for batch in batches[:2]] * can.appends
        if state and can.turn_finalizes:
            for done, more in ((old[1:], own), (old, shared), (old[::-1], own)):
                found.append(turn([*done, more[0]], [each["id"] for each in done], chat))
        elif can.turns:
            found += [turn(batch, [batch[0]["id"]] * can.turn_finalizes, chat) for batch in batches]
        found += [
            finalize(each, chat) for each in (old[::-1] if state else shared[:1])
        ] * can.finalizes
        return [*found, create(chat), *self.look()]

    def step(self, state: State, request: Request) -> Transition | None:
        if request.op == "create_chat":
            return Transition(state or (), state is None, state is None)
        if state is None:
            return None
        if request in self.look():
            return Transition(state, False, None, state)
        call = call_of(Operation("", request.op, request.args, 0, 0, None))
        rows, finalizes = call.rows, call.finalizes
        stored = {row.id: row for row in state}
        for row in (row for row in rows if row.id in stored and row.id not in finalizes):
            if not (self._can.resends if row == stored[row.id] else self._can.rewrites):
                return None
        if request.op == "persist_turn" and not self._can.resends and stored.keys() & finalizes:
            return None
        case = tuple((row.id in stored, row.id in finalizes) for row in rows)
        after = cast("Rows", _WITHOUT_WAIVERS.step(state, call))
        return Transition(after, after != state, (bool(state), case))

    def look(self) -> list[Request]:
        return self._can.look(self._chat)

    def closing(self, requests: Sequence[Request]) -> list[Request]:
        # Without `next_position`, a position that was used up shows only at the next write.
        gap_is_hidden = not self._can.next_position and self._can.profile.holds("gapless")
        return [persist([message("last")], self._chat)] * gap_is_hidden + self.look()

    def witnesses(self, request: Request, actor: str) -> list[list[Request]]:
        if request.op == "create_chat":
            return [[persist([message(f"{actor}-1")], self._chat)]]
        return [[read(self._chat)]]

    def after_a_fault(self, write: Request) -> list[list[Request]]:
        look = self.look()
        retry = [*look, write, *look] if self._can.resends else look
        # One more write would hang on any lock that the interrupted one left behind.
        last = [persist([message("last")], self._chat), *look]
        return [([write] if write.op == "create_chat" else retry) + last]

    def shared(self, one: Request, other: Request) -> Hashable:
        """For each id that both send, its place in either batch."""
        ours, theirs = _ids(one), _ids(other)
        return tuple((at, theirs.index(key)) for at, key in enumerate(ours) if key in theirs)

    def title(self, request: Request) -> str:
        return request.op + (f" of {' '.join(ids)}" if (ids := _ids(request)) else "")

    def extra_races(self) -> Iterator[Scenario]:
        yield self._first_writes("ab")
        if self._can.appends and self._can.resends:
            scripts = [[append(message("x1"))]] * 3
            filled = [create(), persist(OLD)]
            yield replace(self.scenario("three appends of one id", filled, scripts), alike=3)
        yield self._reading_a_long_chat()

    def extra_crowds(self, actors: Sequence[str]) -> Iterator[Scenario]:
        chats = {actor: f"{CHAT}-{actor}" for actor in actors[:4]}
        # A store that locks every chat deadlocks only while all chats are being written, which is
        # in the first round alone. So that round is long.
        scripts = [
            [persist([message(f"{actor}-{number}")], chat) for number in range(120)]
            for actor, chat in chats.items()
        ]
        after = [each for chat in chats.values() for each in self._can.look(chat)]
        name = "many persists to a chat each"
        yield Scenario(self.contract, name, [*map(create, chats.values())], scripts, after)
        yield self._first_writes(actors[:4])
        scripts = [[persist(many())], [persist([message("b-1")])], self.look()]
        yield self.scenario("a write during a long batch", [create()], scripts)
        yield self._reading_a_long_chat()

    def extra_faults(self) -> Iterator[Scenario]:
        write = persist(many())
        [after] = self.after_a_fault(write)
        yield Scenario(self.contract, "a long batch", [create()], [[write]], after)

    def _first_writes(self, actors: Sequence[str]) -> Scenario:
        scripts = [[create(), persist([message(f"{actor}-1")])] for actor in actors]
        return self.scenario("first writes, new chat", [], scripts)

    def _reading_a_long_chat(self) -> Scenario:
        """Both ends change during the read, so a store that reads in pages shows half of that."""
        can, batches = self._can, long_chat()
        ends = [message(old["id"], old["role"], 2) for old in (batches[0][0], batches[-1][-1])]
        new = [message("a-1"), message("a-2", "assistant")]
        writes = [persist(new), *([finalize(each) for each in ends] if can.finalizes else ())]
        if can.turn_finalizes:
            writes = [turn([*ends, *new], [each["id"] for each in ends])]
        before = [create(), *map(persist, batches)]
        return Scenario(self.contract, "a read of a long chat", before, [writes, [read()]])


def _ids(request: Request) -> list[str]:
    return [each["id"] for each in sent(request)] if request.op in WRITES else []
