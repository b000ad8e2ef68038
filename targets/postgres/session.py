"""One PostgreSQL session through the proxy: which messages go on, and which wait for a turn.

It does no I/O. Bytes come in through `from_client` and `from_server`, and go out in `to_client` and
`to_server`. One request is with the server at a time, so a pipeline is stepped like anything else.

An autocommit statement is two steps, run and commit, or a race inside one statement would never
show. In the extended protocol the Sync is what commits, so it is held back and a Flush is sent in
its place. A simple query is sent as extended messages for that. One with several statements, which
the server would run as one transaction, is given a hidden transaction.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from ..stepping.scheduler import Scheduler, SteppedActor
from ..stepping.statements import ParsedSql, Statement, parse_sql, split
from . import wire
from .evidence import Evidence

_BEGIN, _COMMIT, _ROLLBACK = (wire.query(sql) for sql in (b"BEGIN", b"COMMIT", b"ROLLBACK"))
_AUTOCOMMIT = ParsedSql("(autocommit)", "end", False)
_UNKNOWN = "(a statement prepared elsewhere)"
#: The errors of `lock_timeout` and `statement_timeout`. NOWAIT has the first code too.
_TIMEOUTS = ("55P03", "57014")

_PARSE, _BIND, _EXECUTE, _SYNC, _FLUSH, _QUERY, _CALL = b"PBESHQF"
_READY, _ERROR, _COMPLETE, _ROW, _KEY, _AUTH, _COPY_IN = b"ZECDKRG"
_ENDS_A_REQUEST = frozenset(b"ESHQFX")
_IS_ANSWERED = frozenset(b"PBDCE")
_ANSWERS = frozenset(b"123TnCsI")
#: ParseComplete, BindComplete and NoData, which a simple query does not get.
_ONLY_EXTENDED = frozenset(b"12n")
_IDLE, _FAILED = b"IE"


class _WireStatement(Statement):
    """Its `values` are a Bind message, which is decoded only for a report."""

    def parameters(self) -> list[str]:
        return wire.parameters(self.values) if isinstance(self.values, bytes) else []


class Session:
    def __init__(
        self,
        scheduler: Scheduler,
        actor: SteppedActor,
        evidence: Evidence,
        on_answer: Callable[[SteppedActor, Statement, Session], None],
    ) -> None:
        self._scheduler, self._actor = scheduler, actor
        self._evidence, self._on_answer = evidence, on_answer
        self.to_client, self.to_server = bytearray(), bytearray()
        self.pid = 0
        #: The statement that waits for a turn, and the one that is with the server.
        self.held: Statement | None = None
        self.running: Statement | None = None
        self._preparing: Statement | None = None
        self._client, self._server = wire.Frames(startup=True), wire.Frames()
        self._phase = "startup"
        self._queue: deque[bytes] = deque()
        #: The request that waits for its turn, taken off the queue.
        self._parsed: tuple[list[bytes], Statement | None] | None = None
        self._prepared: dict[bytes, str] = {}
        self._portals: dict[bytes, tuple[str, bytes]] = {}
        #: What the server still owes: answers to extended messages, and ReadyForQuery messages.
        self._answers = self._readies = 0
        #: Whether it is inside BEGIN, and whether the server awaits the rest of the client's COPY.
        self.in_block = self.awaits_rows = False
        #: Whether an autocommit statement awaits its Sync, and whether the server is ignoring
        #: messages until the next Sync, after an error.
        self._uncommitted = self._skipping = False
        #: Answers kept from the client until the commit, so that it cannot act on them sooner.
        self._withheld: list[bytes] | None = None
        #: The statements of a simple query that are still to run.
        self._script: deque[str] | None = None
        #: Whether we have opened a transaction around them, whether there were several, and whether
        #: the next answer is to our own BEGIN or COMMIT, which the client must not see.
        self._hidden = self._several = self._swallowing = False
        #: Whether that simple query went as extended messages, and still needs its Sync.
        self._translated = False

    @property
    def busy(self) -> bool:
        """Whether the server owes an answer."""
        return bool(self._answers or self._readies)

    @property
    def awaits_autocommit(self) -> bool:
        return self._uncommitted or self._translated

    def from_client(self, data: bytes) -> None:
        for message in self._client.feed(data):
            if self._phase == "ready" or (self._phase == "login" and message[0] != ord("p")):
                self._queue.append(message)
            elif self._phase == "login":
                self.to_server += message
            elif wire.startup_code(message) in (wire.SSL_REQUEST, wire.GSS_REQUEST):
                self.to_client += b"N"
            else:
                self.to_server += message
                self._phase, self._readies = "login", 1
        self.advance()

    def advance(self) -> None:
        """Send on all that may go now."""
        self.held = None
        if self.awaits_rows:
            self._send_copy_data()
        while (self._queue or self._parsed or self._script is not None) and not self.busy:
            if not (self._next_of_script() if self._script is not None else self._next_request()):
                break

    def _parse(self, sql: str) -> ParsedSql:
        """What the statement is to be stepped as."""
        parsed = parse_sql(sql)
        if self._actor.stepping:
            return self._evidence.confirmed(parsed, self.pid)
        return parsed._replace(kind="session") if parsed.kind in ("lookup", "unlock") else parsed

    def _gets_through(self, statement: Statement) -> bool:
        if statement.parsed.kind == "session" or not self._actor.stepping:
            return True
        if self._preparing is not None and self._preparing.sql == statement.sql:
            return True
        self._actor.waits_in_client = False
        if not self._actor.may_step:
            self.held = statement
        return self.held is None

    def _run(self, statement: Statement, executes: bool = True) -> None:
        """Preparing can take locks and a snapshot, and drivers do it only now and then. So it
        takes the turn, and the run that follows shares that turn."""
        if statement.parsed.kind == "session":
            return
        if not self._actor.stepping:
            if not self._actor.acting and self._actor.process.doing != "starting":
                self._scheduler.unseen.stray(self._actor.name, statement)
            return
        if self._preparing is not None and self._preparing.sql == statement.sql:
            self._preparing.values = statement.values
            statement = self._preparing
        else:
            self._scheduler.note_sent(self._actor, statement)
        self.running, self._preparing = statement, None if executes else statement

    def _splits(self, parsed: ParsedSql) -> bool:
        """Whether this statement, run in autocommit, gets a commit step of its own."""
        if parsed.kind == "read":
            # No other actor can tell when a plain read commits.
            return self._actor.stepping and not self._scheduler.reduce
        # A binary cursor's rows would come as text if a FETCH were sent as extended messages.
        fetches = parsed.shape.startswith("fetch")
        return self._actor.stepping and parsed.kind in ("data", "other") and not fetches

    def _next_request(self) -> bool:
        queue, size = self._queue, 0
        if self._parsed is None:
            for size, message in enumerate(queue, 1):  # noqa: B007 - the count is used below
                if message[0] in _ENDS_A_REQUEST:
                    break
            else:
                return False
            if message[0] == _QUERY and size == 1 and not self._skipping:
                sql = queue.popleft()[5:-1].decode(errors="surrogateescape")
                self._script = deque(split(sql) if self._actor.stepping else [sql])
                self._several, self._withheld = len(self._script) > 1, self._withheld or []
                return True
            size -= message[0] == _QUERY and size > 1
            messages = [queue.popleft() for _ in range(size)]
            self._parsed = messages, self._statement_of(messages)
        messages, statement = self._parsed
        last = messages[-1][0]
        if last == _SYNC and self._uncommitted:
            statement = Statement("COMMIT (autocommit)", _AUTOCOMMIT, commits=True)
        if statement is not None and not self._skipping:
            if not self._gets_through(statement):
                return False
            self._run(statement, last in (_EXECUTE, _CALL) or statement.parsed is _AUTOCOMMIT)
        self._parsed = None
        self.to_server += b"".join(messages)
        if not self._skipping:
            self._answers = len([message for message in messages if message[0] in _IS_ANSWERED])
        if last == _EXECUTE and statement is not None:
            last = self._after_execute(statement)
        if last == _SYNC or (last == _CALL and not self._skipping):
            self._readies, self._skipping, self._uncommitted = 1, False, False
        elif self._answers:
            self.to_server += wire.FLUSH
        return True

    def _statement_of(self, messages: list[bytes]) -> Statement | None:
        """What these messages run or prepare."""
        found: tuple[str, bytes] | None = None
        for message in messages:
            kind = message[0]
            if kind == _PARSE:
                name, sql = wire.two_strings(message)
                self._prepared[name] = sql.decode(errors="replace")
                found = self._prepared[name], b""
            elif kind == _BIND:
                portal, name = wire.two_strings(message)
                found = self._portals[portal] = self._prepared.get(name, _UNKNOWN), message
            elif kind == _EXECUTE:
                found = self._portals.get(message[5:-5], (_UNKNOWN, b""))
            elif kind == _CALL:
                found = "(a function call)", b""
        if found is None:
            return None
        parsed = self._parse(found[0])
        return _WireStatement(found[0], parsed, found[1], commits=parsed.is_commit)

    def _after_execute(self, statement: Statement) -> int:
        """Send the Sync along if it is no step; return the kind of the last message sent."""
        kind = statement.parsed.kind
        if kind in ("begin", "end") and not self._skipping:
            self.in_block, self._uncommitted = kind == "begin", False
        elif not self.in_block and not self._skipping and self._splits(statement.parsed):
            self._uncommitted = True
        if not self._queue or self._queue[0][0] != _SYNC:
            return _EXECUTE
        if self._uncommitted:
            self._withheld = self._withheld or []
            return _EXECUTE
        self.to_server += self._queue.popleft()
        return _SYNC

    def _next_of_script(self) -> bool:
        assert self._script is not None
        if not self._script:
            commit = Statement("COMMIT (autocommit)", _AUTOCOMMIT, commits=True)
            if not self._gets_through(commit):
                return False
            self._run(commit)
            self._end_hidden(wire.SYNC if self._translated else _COMMIT)
            return True
        sql = self._script[0]
        parsed = self._parse(sql)
        statement = Statement(sql, parsed, commits=parsed.is_commit)
        if not self._gets_through(statement):
            return False
        self._run(statement)
        self._script.popleft()
        text, self._readies = sql.encode(errors="surrogateescape"), 1
        if parsed.kind in ("begin", "end"):
            self._hidden = False
        elif not self.in_block and self._several:
            self.to_server += _BEGIN
            self._hidden, self._swallowing, self._readies = True, True, 2
        elif not self.in_block and self._splits(parsed):
            self._translated, self._answers, self._readies = True, 4, 0
        self.to_server += wire.uncommitted_query(text) if self._translated else wire.query(text)
        return True

    def _end_hidden(self, how: bytes) -> None:
        self.to_server += how
        self._hidden, self._translated, self._swallowing, self._readies = False, False, True, 1

    def _send_copy_data(self) -> None:
        while self._queue and self.awaits_rows:
            message = self._queue.popleft()
            # The server ignores these during a COPY, and the client sends a Sync again after it.
            if message[0] not in (_SYNC, _FLUSH):
                self.to_server += message
                self.awaits_rows = message[0] == ord("d")
        if not self.awaits_rows and (self._script is None or self._translated):
            self.to_server += wire.FLUSH

    def from_server(self, data: bytes) -> None:
        for message in self._server.feed(data):
            kind, statement = message[0], self.running
            if kind == _READY:
                self._on_ready(message)
                continue
            if kind == _ROW:
                if statement is not None:
                    statement.digest = hash((statement.digest, message))
            elif kind == _COMPLETE and self._swallowing:
                continue
            elif kind in _ANSWERS:
                self._answers -= self._answers > 0
                count = message[5:-1].rpartition(b" ")[2] if kind == _COMPLETE else b""
                if statement is not None and count.isdigit():
                    statement.rows = int(count)
                if self._translated and kind in _ONLY_EXTENDED:
                    continue
            elif kind == _ERROR:
                self._on_error(message)
            elif kind == _KEY:
                self.pid = int.from_bytes(message[5:9])
            elif kind == _AUTH:
                message = wire.without_channel_binding(message)
            elif kind == _COPY_IN:
                self.awaits_rows = True
                self._readies = 0 if self._script is None else self._readies
                self._release()
            if self._withheld is None:
                self.to_client += message
            else:
                self._withheld.append(message)
        if not self.busy:
            self._finish_statement()
        self.advance()

    def _on_error(self, message: bytes) -> None:
        fields = wire.error_fields(message)
        if self.running is not None:
            detail = f" ({fields['D']})" if fields.get("C") == "40P01" and "D" in fields else ""
            self.running.error = f"{fields.get('C')}: {fields.get('M')}{detail}"
            interrupted = fields.get("R") == "ProcessInterrupts"
            self.running.timed_out = interrupted and fields.get("C") in _TIMEOUTS
        self.awaits_rows, self._preparing = False, None
        if self._script is None:
            self._skipping = bool(self._answers) and not self._readies
            self._answers, self._uncommitted = 0, False
            self._release()
            return
        self._script.clear()
        if self._translated:
            self._answers = 0
            self._end_hidden(wire.SYNC)
        elif self._swallowing and self._withheld and self._withheld[-1][0] == _COMPLETE:
            # Left alone, the server commits before it calls the last statement complete.
            self._withheld.pop()

    def _on_ready(self, message: bytes) -> None:
        self._phase, self._swallowing = "ready", False
        self._readies -= self._readies > 0
        self.in_block = message[5] != _IDLE
        if self._readies:
            return
        if self._hidden and message[5] == _FAILED:
            self._end_hidden(_ROLLBACK)
        elif not self._script and not self._hidden:
            self._script = None
            self._release()
            self.to_client += message

    def _finish_statement(self) -> None:
        if (statement := self.running) is not None:
            self.running, statement.left_open = None, self.in_block or self.awaits_autocommit
            self._on_answer(self._actor, statement, self)

    def _release(self) -> None:
        if self._withheld is not None:
            self.to_client += b"".join(self._withheld)
            self._withheld = None

    def server_closed(self) -> None:
        """Pass on the server's last messages, such as why it ended the session."""
        self._release()
        self._answers = self._readies = 0
        self._script = self.held = self._parsed = None
        self.awaits_rows = self._translated = self._uncommitted = False
        self._queue.clear()
        self._finish_statement()
