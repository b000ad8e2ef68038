"""One PostgreSQL session through the proxy: which messages go on, and which wait for a turn.

One request is with the server at a time, so a pipeline is stepped like anything else.

An autocommit statement is two steps, run and commit, or a race inside one statement would never
show. In the extended protocol the Sync is what commits, so it is held back and a Flush is sent in
its place. A simple query is sent as extended messages for that. One with several statements, which
the server would run as one transaction, is given a hidden transaction.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from ..proxy.wire_session import AUTOCOMMIT, WireSession
from ..stepping.state import SchedulerState
from ..stepping.statements import ParsedSql, Statement, parse_sql, split
from ..stepping.stepped_actor import SteppedActor
from . import wire
from .inspector import Inspector
from .notifications import Notifications

_BEGIN, _COMMIT, _ROLLBACK = (wire.query(sql) for sql in (b"BEGIN", b"COMMIT", b"ROLLBACK"))
_UNKNOWN = "(a statement prepared elsewhere)"
#: The errors of `lock_timeout` and `statement_timeout`. NOWAIT has the first code too.
_TIMEOUTS = ("55P03", "57014")

#: The type bytes of the client's messages, and then of the server's.
_PARSE, _BIND, _EXECUTE, _SYNC, _FLUSH, _QUERY, _CALL = b"PBESHQF"
_READY, _ERROR, _COMPLETE, _ROW, _KEY, _AUTH, _COPY_IN, _NOTICE = b"ZECDKRGN"
_COLUMNS = ord("T")
_ENDS_A_REQUEST = frozenset(b"ESHQFX")
#: The extended messages that get an answer, and the messages that complete such an answer.
_IS_ANSWERED = frozenset(b"PBDCE")
_ANSWERS = frozenset(b"123TnCsI")
#: ParseComplete, BindComplete and NoData, which a simple query does not get.
_ONLY_EXTENDED = frozenset(b"12n")
#: Transaction states in a ReadyForQuery.
_IDLE, _FAILED = b"IE"


def _autocommit() -> Statement:
    return Statement("COMMIT (autocommit)", AUTOCOMMIT, commits=True)


class _WireStatement(Statement):
    """Its `values` are a Bind message, which is decoded only for a report."""

    def parameters(self) -> list[str]:
        return wire.parameters(self.values) if isinstance(self.values, bytes) else []


class PostgresSession(WireSession):
    def __init__(
        self,
        state: SchedulerState,
        opener: SteppedActor,
        inspector: Inspector,
        notifications: Notifications | None,
        on_answer: Callable[[PostgresSession, Statement], None],
    ) -> None:
        super().__init__(state, opener)
        self._inspector, self._notifications, self._on_answer = inspector, notifications, on_answer
        self._client, self._server = wire.Frames(startup=True), wire.Frames()
        self._has_sent_startup = False
        self._queue: deque[bytes] = deque()
        #: The request that waits for its turn, taken off the queue.
        self._request: tuple[list[bytes], Statement | None] | None = None
        self._prepared: dict[bytes, str] = {}
        self._portals: dict[bytes, tuple[str, bytes]] = {}
        #: The shape of the latest statement, and by shape the column of those that give just one.
        #: A driver that keeps a statement prepared asks for its columns only once.
        self._shape = ""
        self._only_columns: dict[str, tuple[str, int]] = {}
        #: What the server still owes: answers to extended messages, and ReadyForQuery messages.
        self._answers_due = self._readies_due = 0
        #: Whether an autocommit statement awaits its Sync, and whether the server is ignoring
        #: messages until the next Sync, after an error.
        self._uncommitted = self._skipping = False
        #: Answers kept from the client until the commit, so that it cannot act on them sooner.
        self._withheld: list[bytes] | None = None
        #: The statements of a simple query that are still to run.
        self._simple_query: deque[str] | None = None
        #: Whether we have opened a transaction around them, whether there were several, and whether
        #: the next answer is to our own BEGIN or COMMIT, which the client must not see.
        self._wrapped = self._several = self._hides_answer = False
        #: Whether that simple query went as extended messages, and still needs its Sync.
        self._translated = False

    @property
    def busy(self) -> bool:
        return bool(self._answers_due or self._readies_due)

    @property
    def awaits_autocommit(self) -> bool:
        return self._uncommitted or self._translated

    def from_client(self, data: bytes) -> None:
        for message in self._client.feed(data):
            self._inspector.note_isolation(message)
            if self.logged_in or (self._has_sent_startup and message[0] != ord("p")):
                self._queue.append(self._traced(message))
            elif self._has_sent_startup:
                self.to_server += message
            elif wire.startup_code(message) in (wire.SSL_REQUEST, wire.GSS_REQUEST):
                self.to_client += b"N"
            else:
                if (database := wire.database_in(message)) is not None:
                    self._check_login(database)
                self.to_server += self._traced(message, is_startup=True)
                self._has_sent_startup, self._readies_due = True, 1
        self.advance()

    def _traced(self, message: bytes, is_startup: bool = False) -> bytes:
        return self._notifications.traced(message, is_startup) if self._notifications else message

    def advance(self) -> None:
        self.held = None
        if self.awaits_rows:
            self._send_copy_data()
        while (self._queue or self._request or self._simple_query is not None) and not self.busy:
            send = self._next_request if self._simple_query is None else self._next_simple_statement
            if not send():
                break

    def _parse(self, sql: str) -> ParsedSql:
        """What the statement is to be stepped as."""
        parsed = parse_sql(sql)
        self._shape = parsed.shape
        if self._stepping:
            return self._inspector.classify(parsed, self.pid)
        return parsed._replace(kind="session") if parsed.kind in ("lookup", "unlock") else parsed

    def _has_commit_step(self, parsed: ParsedSql) -> bool:
        """Whether this statement, run in autocommit, gets a commit step of its own."""
        if parsed.kind == "read":
            # No other actor can tell when a plain read commits.
            return self._stepping and not self._state.reduce
        # A binary cursor's rows would come as text if a FETCH were sent as extended messages.
        fetches = parsed.shape.startswith("fetch")
        return self._stepping and parsed.kind in ("data", "other") and not fetches

    def _next_request(self) -> bool:
        """Send the client's next request. False if it is incomplete or must wait for a turn."""
        queue = self._queue
        if self._request is None:
            size = next((n for n, each in enumerate(queue, 1) if each[0] in _ENDS_A_REQUEST), 0)
            if not size:
                return False
            is_query = queue[size - 1][0] == _QUERY
            if is_query and size == 1 and not self._skipping:
                sql = queue.popleft()[5:-1].decode(errors="surrogateescape")
                self._simple_query = deque(split(sql) if self._stepping else [sql])
                self._several, self._withheld = len(self._simple_query) > 1, self._withheld or []
                return True
            # A simple query that follows other messages is a request of its own.
            size -= is_query and size > 1
            messages = [queue.popleft() for _ in range(size)]
            self._request = messages, self._statement_of(messages)
        messages, statement = self._request
        last = messages[-1][0]
        if last == _SYNC and self._uncommitted:
            statement = _autocommit()
        if statement is not None and not self._skipping:
            executes = last in (_EXECUTE, _CALL) or statement.parsed is AUTOCOMMIT
            if not self._take_turn(statement, executes):
                return False
        self._request = None
        self.to_server += b"".join(messages)
        if not self._skipping:
            self._answers_due = len([message for message in messages if message[0] in _IS_ANSWERED])
        if last == _EXECUTE and statement is not None:
            last = self._after_execute(statement)
        if last == _SYNC or (last == _CALL and not self._skipping):
            self._readies_due, self._skipping, self._uncommitted = 1, False, False
        elif self._answers_due:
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
        return _WireStatement(found[0], parsed, found[1], parsed.is_commit, session=self.pid)

    def _after_execute(self, statement: Statement) -> int:
        """Also send a Sync that follows, unless it is a step. Return the last type byte sent."""
        kind = statement.parsed.kind
        if kind in ("begin", "end") and not self._skipping:
            self.in_block, self._uncommitted = kind == "begin", False
        elif not self.in_block and not self._skipping and self._has_commit_step(statement.parsed):
            self._uncommitted = True
        if not self._queue or self._queue[0][0] != _SYNC:
            return _EXECUTE
        if self._uncommitted:
            self._withheld = self._withheld or []
            return _EXECUTE
        self.to_server += self._queue.popleft()
        return _SYNC

    def _next_simple_statement(self) -> bool:
        """Send a simple query's next statement, or its commit. False if that must wait."""
        assert self._simple_query is not None
        if not self._simple_query:
            if not self._take_turn(_autocommit()):
                return False
            self._end_implicit_transaction(wire.SYNC if self._translated else _COMMIT)
            return True
        sql = self._simple_query[0]
        parsed = self._parse(sql)
        if not self._take_turn(Statement(sql, parsed, commits=parsed.is_commit, session=self.pid)):
            return False
        self._simple_query.popleft()
        text, self._readies_due = sql.encode(errors="surrogateescape"), 1
        if parsed.kind in ("begin", "end"):
            self._wrapped = False
        elif not self.in_block and self._several:
            self.to_server += _BEGIN
            self._wrapped, self._hides_answer, self._readies_due = True, True, 2
        elif not self.in_block and self._has_commit_step(parsed):
            self._translated, self._answers_due, self._readies_due = True, 4, 0
        self.to_server += wire.uncommitted_query(text) if self._translated else wire.query(text)
        return True

    def _end_implicit_transaction(self, how: bytes) -> None:
        self.to_server += how
        self._wrapped = self._translated = False
        self._hides_answer, self._readies_due = True, 1

    def _send_copy_data(self) -> None:
        while self._queue and self.awaits_rows:
            message = self._queue.popleft()
            # The server ignores these during a COPY, and the client sends a Sync again after it.
            if message[0] not in (_SYNC, _FLUSH):
                self.to_server += message
                self.awaits_rows = message[0] == ord("d")
        if not self.awaits_rows and (self._simple_query is None or self._translated):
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
                    if self._state.tracing:
                        self._note_value(statement, message)
            elif kind == _COMPLETE and self._hides_answer:
                continue
            elif kind in _ANSWERS:
                self._answers_due -= self._answers_due > 0
                if kind == _COLUMNS and (column := wire.only_column(message)):
                    self._only_columns[self._shape] = column
                count = message[5:-1].rpartition(b" ")[2] if kind == _COMPLETE else b""
                if statement is not None and count.isdigit():
                    statement.rows = int(count)
                if self._translated and kind in _ONLY_EXTENDED:
                    continue
            elif kind == _ERROR:
                self._on_error(message)
            elif kind == _NOTICE:
                if self._notifications and self._notifications.takes(message, self._is_in_a_call):
                    continue
            elif kind == _KEY:
                self.pid = int.from_bytes(message[5:9])
            elif kind == _AUTH:
                message = wire.without_channel_binding(message)
            elif kind == _COPY_IN:
                self.awaits_rows = True
                self._readies_due = 0 if self._simple_query is None else self._readies_due
                self._send_withheld()
            if self._withheld is None:
                self.to_client += message
            else:
                self._withheld.append(message)
        if not self.busy:
            self._finish_statement()
        self.advance()

    def _note_value(self, statement: Statement, row: bytes) -> None:
        # A client that asks for only so many rows gets no count.
        statement.fetched = (statement.fetched or 0) + 1
        column, bind = self._only_columns.get(statement.parsed.shape), statement.values
        if column and statement.parsed.shape.lstrip("(").startswith("select"):
            statement.value = wire.only_value(row, column, bind if isinstance(bind, bytes) else b"")

    def _on_error(self, message: bytes) -> None:
        fields = wire.error_fields(message)
        if self.running is not None:
            detail = f" ({fields['D']})" if fields.get("C") == "40P01" and "D" in fields else ""
            self.running.error = f"{fields.get('C')}: {fields.get('M')}{detail}"
            interrupted = fields.get("R") == "ProcessInterrupts"
            self.running.timed_out = interrupted and fields.get("C") in _TIMEOUTS
        self.awaits_rows, self._preparing = False, None
        if self._simple_query is None:
            self._skipping = bool(self._answers_due) and not self._readies_due
            self._answers_due, self._uncommitted = 0, False
            self._send_withheld()
            return
        self._simple_query.clear()
        if self._translated:
            self._answers_due = 0
            self._end_implicit_transaction(wire.SYNC)
        elif self._hides_answer and self._withheld and self._withheld[-1][0] == _COMPLETE:
            # Our COMMIT failed. Without the proxy the server would have committed first, and would
            # never have reported the last statement as complete.
            self._withheld.pop()

    def _on_ready(self, message: bytes) -> None:
        self.logged_in, self._hides_answer = True, False
        self._readies_due -= self._readies_due > 0
        self.in_block = message[5] != _IDLE
        if self._readies_due:
            return
        if self._wrapped and message[5] == _FAILED:
            self._end_implicit_transaction(_ROLLBACK)
        elif not self._simple_query and not self._wrapped:
            self._simple_query = None
            self._send_withheld()
            self.to_client += message

    def _finish_statement(self) -> None:
        if (statement := self.running) is not None:
            self.running, statement.left_open = None, self.in_block or self.awaits_autocommit
            self._on_answer(self, statement)
            self._note_answer(statement)

    def _send_withheld(self) -> None:
        if self._withheld is not None:
            self.to_client += b"".join(self._withheld)
            self._withheld = None

    def server_closed(self) -> None:
        self._send_withheld()
        self._answers_due = self._readies_due = 0
        self._simple_query = self.held = self._request = None
        self.awaits_rows = self._translated = self._uncommitted = False
        self._queue.clear()
        self._finish_statement()
