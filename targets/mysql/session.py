"""One MySQL session through the proxy: which commands go on, and which wait for a turn.

One command is with the server at a time, so a pipeline is stepped like anything else. A text with
several statements is sent one statement at a time, and the client gets all the answers together.

An autocommit statement that locks or writes is two steps, run and commit, or a race inside one
statement would never show. The proxy puts a transaction of its own around it, and keeps the answer
from the client until that has committed.
"""

from __future__ import annotations

import re
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from ..proxy.wire_session import AUTOCOMMIT, WireSession
from ..stepping.state import SchedulerState
from ..stepping.stepped_actor import SteppedActor
from . import dialect, wire
from .answer import Answer
from .dialect import Sql
from .inspector import Inspector
from .login import Login, Refusal
from .statement import MysqlStatement

#: The session's own `completion_type` must not apply to a transaction that it knows nothing of.
_COMMIT, _ROLLBACK = (b"\3%s AND NO CHAIN NO RELEASE" % each for each in (b"COMMIT", b"ROLLBACK"))
_BEGIN, _PING, _RESET = b"\3START TRANSACTION", bytes([wire.PING]), bytes([wire.RESET])
_OUR_COMMIT = dialect.read("COMMIT")._replace(parsed=AUTOCOMMIT)
_RESETS = dialect.read("(the session is reset)")
#: MariaDB's drivers execute a statement under this id before they have been told its real one.
_LAST_PREPARED = 0xFFFFFFFF
_ROW_COUNT = re.compile(r"\brow_count\(\)", re.IGNORECASE)
_AUTOCOMMIT_ON = re.compile(r"\bautocommit\W+(?!0|off|false)\w", re.IGNORECASE)
_LOCKS_TABLES = re.compile(r"lock table|flush .*(with read lock|for export)")
#: The errors of the timeouts on locks, and of MariaDB's and MySQL's on statements.
_TIMEOUTS = (1205, 1969, 3024)


@dataclass
class _Prepared:
    sql: str
    count: int
    types: bytes = b""
    #: The parameters whose values have come ahead of the next execution.
    sent_apart: set[int] = field(default_factory=set)


@dataclass
class _Request:
    """A command of the client's, from when it is taken off the queue until it is answered."""

    body: bytes
    #: The statements that it has still to send.
    texts: deque[str] = field(default_factory=deque)
    values: tuple[str, ...] = ()
    #: What the client is to get, and where the part for the latest statement begins.
    packets: list[bytes] = field(default_factory=list)
    latest: int = 0
    #: What the proxy has put into that statement, and the text that it stands for.
    replaced: tuple[bytes, bytes] | None = None


class MysqlSession(WireSession):
    def __init__(
        self,
        state: SchedulerState,
        opener: SteppedActor,
        inspector: Inspector,
        uses_tls: bool,
        on_answer: Callable[[MysqlSession, MysqlStatement], None],
    ) -> None:
        super().__init__(state, opener)
        self._inspector, self._on_answer = inspector, on_answer
        self._client, self._server = wire.Packets(), wire.Packets()
        self.login = Login(uses_tls, self._check_login)
        #: What must go to the server before TLS begins, if it is about to.
        self.tls_request = b""
        self._queue: deque[tuple[bytes, int]] = deque()
        self._request: _Request | None = None
        self._owed: deque[Answer] = deque()
        self._prepared: dict[int, _Prepared] = {}
        self._status = wire.AUTOCOMMIT
        self._takes_several = False
        #: Its default database, or "" if it has none.
        self.database = ""
        #: Whether the proxy has a transaction open around an autocommit statement.
        self.awaits_autocommit = False
        #: Whether it may hold locks that outlast a transaction: on tables, or with a name.
        self.locks_tables = self.has_named_locks = False
        #: What ROW_COUNT() must give, and whether a statement of ours has made the server forget.
        self._row_count, self._is_count_lost = -1, False
        #: The latest statement that was sent, and when the client last sent anything.
        self._reading, self.last_used = _RESETS, time.monotonic()

    @property
    def busy(self) -> bool:
        return bool(self._owed) or self.login.awaits_server

    @property
    def autocommits(self) -> bool:
        return bool(self._status & wire.AUTOCOMMIT)

    @property
    def may_hold_locks(self) -> bool:
        in_transaction = self.in_block or self.awaits_autocommit or self.running is not None
        return in_transaction or self.locks_tables or self.has_named_locks

    @property
    def _backslashes(self) -> bool:
        return not self._status & wire.NO_BACKSLASHES

    def from_client(self, data: bytes) -> None:
        self.last_used = time.monotonic()
        for body, number in self._client.feed(data):
            if wire.is_command(body, number) and not self.awaits_rows:
                self._check_databases(body)
                self._queue.append((body, number))
                continue
            self._client.number = number
            if self.awaits_rows:
                self.awaits_rows = bool(body)
            elif not self.login.is_over:
                body = self._log_in(body)
            self.to_server += self._server.framed(body)
        self.advance()

    def _log_in(self, body: bytes) -> bytes:
        try:
            body = self.login.from_client(body)
        except Refusal as refusal:
            self.to_client += self._client.framed(refusal.packet)
            raise
        if request := self.login.tls_request:
            self.tls_request, self.login.tls_request = self._server.framed(request), b""
        return body

    def _check_databases(self, body: bytes) -> None:
        for name in self._inspector.other_databases.named_by(body, self.login):
            self._check_login(name)

    def advance(self) -> None:
        self.held = None
        while self.login.is_over and not self._owed and (self._request or self._queue):
            if not self._send_next(self._request or self._next_request()):
                break

    def _next_request(self) -> _Request:
        body, self._client.number = self._queue.popleft()
        request = self._request = _Request(body)
        if body[0] == wire.QUERY and self._takes_several:
            request.texts += dialect.split(wire.text_of(body[1:]), self._backslashes)
        elif body[0] in (wire.QUERY, wire.PREPARE):
            request.texts.append(wire.text_of(body[1:]))
        elif body[0] == wire.EXECUTE and (it := self._prepared.get(wire.integer(body, 1, 4))):
            request.texts.append(it.sql)
            request.values, it.types = wire.parameters(body, it.count, it.types, it.sent_apart)
            it.sent_apart.clear()
        return request

    def _send_next(self, request: _Request) -> bool:
        """False if it must wait for a turn."""
        if self.awaits_autocommit:
            commit = self._statement("COMMIT (autocommit)", _OUR_COMMIT, commits=True)
            if not self._take_turn(commit):
                return False
            self.awaits_autocommit, self._is_count_lost = False, True
            self._send(_COMMIT, is_ours=True)
            return True
        return self._send_statement(request) if request.texts else self._send_other(request)

    def _statement(self, sql: str, reading: Sql, commits: bool) -> MysqlStatement:
        values = self._request.values if self._request and reading is not _OUR_COMMIT else ()
        shown = dialect.with_standard_quotes(sql.strip(), self._backslashes)
        return MysqlStatement(
            shown,
            reading.parsed,
            values,
            commits,
            session=self.pid,
            reading=reading,
            was_in_transaction=self.in_block or self.awaits_autocommit,
            had_tables_locked=self.locks_tables,
        )

    def _send_statement(self, request: _Request) -> bool:
        sql, command = request.texts[0], request.body[0]
        reading, executes = self._read(sql), command != wire.PREPARE
        wraps = executes and self._has_commit_step(reading)
        commits = executes and not wraps and self._commits(reading)
        if not self._take_turn(self._statement(sql, reading, commits), executes):
            return False
        if self.running is not None:
            # It may be the one that took the turn as it was prepared.
            self.running.commits = commits
            self.running.commits_implicitly = (
                commits and self.in_block and not reading.parsed.is_commit
            )
        request.texts.popleft()
        request.latest, self._reading = len(request.packets), reading
        if executes:
            self._note_effects(sql, reading)
        if wraps:
            self.awaits_autocommit = self._is_count_lost = True
            self._send(_BEGIN, is_ours=True)
        if executes and self._is_count_lost and "row_count" in reading.parsed.words:
            sql = self._with_row_count(sql, request)
        is_text = command == wire.QUERY
        self._send(b"\3" + sql.encode(errors="surrogateescape") if is_text else request.body)
        return True

    def _read(self, sql: str) -> Sql:
        """With the kind that the statement is to be stepped as."""
        reading = dialect.read(sql, self._backslashes)
        kind = reading.parsed.kind
        if kind == "session" and self.in_block and not self.autocommits:
            kind = "end" if reading.code.startswith("set") and _AUTOCOMMIT_ON.search(sql) else kind
        elif reading.parsed.ends_own_transaction and not self.in_block:
            # Pools send a ROLLBACK whenever they take a connection back.
            kind = "session"
        elif kind == "read" and self._stepping and self._inspector.reach(reading).may_write:
            kind = "data"
        if kind == reading.parsed.kind:
            return reading
        return reading._replace(parsed=reading.parsed._replace(kind=kind))

    def _has_commit_step(self, reading: Sql) -> bool:
        """A plain read gets none: in a transaction it would take locks under SERIALIZABLE. Nor
        does any statement under LOCK TABLES, since beginning a transaction frees those locks."""
        if not self._stepping or self.in_block or self.locks_tables or not self.autocommits:
            return False
        if reading.parsed.kind != "data" or reading.runs_others:
            return False
        return (
            reading.changes_rows or reading.locks_rows or self._inspector.reach(reading).may_write
        )

    def _commits(self, reading: Sql) -> bool:
        kind = reading.parsed.kind
        if kind == "end":
            return not reading.code.startswith("rollback")
        if reading.commits_first:
            return self.in_block or kind != "begin"
        writes = reading.changes_rows or reading.runs_others or reading.code.startswith("load")
        return writes and self.autocommits and not self.in_block

    def _note_effects(self, sql: str, reading: Sql) -> None:
        self._inspector.note(sql, reading)
        if reading.parsed.kind == "begin" or reading.code.startswith("unlock table"):
            self.locks_tables = False
        self.locks_tables |= _LOCKS_TABLES.match(reading.code) is not None
        may_lock = reading.parsed.kind == "data" and self._inspector.may_take_named_lock(reading)
        self.has_named_locks |= may_lock
        if may_lock and self._stepping:
            self._inspector.keep_other_runs_out()

    def _with_row_count(self, sql: str, request: _Request) -> str:
        """A column is named after its expression, so the number is given the same length as the
        call. The call can then be put back in the answer."""
        if request.body[0] != wire.QUERY:
            self._state.unseen.doubt(
                "A prepared statement used ROW_COUNT() in autocommit, where the proxy's own commit "
                "resets it. Put it in one transaction with the statement that it counts."
            )
        elif call := _ROW_COUNT.search(sql):
            number = f"(0+{self._row_count:>7})"
            request.replaced = number.encode(), call[0].encode()
            return _ROW_COUNT.sub(number, sql)
        return sql

    def _send_other(self, request: _Request) -> bool:
        """A command that has no SQL."""
        body, command = request.body, request.body[0]
        resets = command in (wire.RESET, wire.CHANGE_USER)
        is_a_step = resets and self.may_hold_locks
        if is_a_step and not self._take_turn(self._statement(_RESETS.code, _RESETS, False)):
            return False
        if resets:
            self._prepared.clear()
            self.locks_tables = self.has_named_locks = False
        elif command == wire.SET_OPTION:
            self._takes_several = wire.integer(body, 1, 2) == 0
        elif command == wire.LONG_DATA and (it := self._prepared.get(wire.integer(body, 1, 4))):
            it.sent_apart.add(wire.integer(body, 5, 2))
        elif command == wire.CLOSE:
            self._prepared.pop(wire.integer(body, 1, 4), None)
        elif command == wire.QUIT:
            self.to_server += self.last_words()
        if command == wire.CHANGE_USER:
            self.login.awaits_server, self.login.is_over = True, False
        if command in (wire.QUIT, wire.CLOSE, wire.LONG_DATA, wire.CHANGE_USER):
            self._server.number, self._request = 0, None
            self.to_server += self._server.framed(body)
        else:
            self._send(body)
        return True

    def last_words(self) -> bytes:
        """What to send before the session ends. The server closes its socket first and frees the
        session's locks afterwards, so without this the next step could still meet them."""
        is_needed = self.logged_in and self.may_hold_locks and not self.awaits_rows
        return wire.Packets().framed(_RESET) * is_needed

    def _send(self, body: bytes, is_ours: bool = False) -> None:
        self._server.number = 0
        self.to_server += self._server.framed(body)
        self._owed.append(Answer(body[0], self.login.capabilities, is_ours))

    def from_server(self, data: bytes) -> None:
        for body, number in self._server.feed(data):
            self._server.number = number
            if not self.login.is_over:
                self._on_login_packet(body)
            elif not self._owed:
                # The server says why it is ending the session, or answers `last_words`.
                if body[0] == wire.ERROR:
                    self._client.number = (number - 1) % 256
                    self.to_client += self._client.framed(body)
            elif self._owed[0].add(body):
                self._on_complete(self._owed.popleft())
            elif self._owed[0].awaits_file:
                self.awaits_rows = True
                self._pass_on(self._owed[0].packets[-1:])
                self._owed[0].packets[-1] = b""
        self.advance()

    def _on_login_packet(self, body: bytes) -> None:
        self.to_client += self._client.framed(self.login.from_server(body))
        self.pid = self.login.pid
        if self.login.is_over and body[0] == wire.OK:
            (answer := Answer(wire.PING, self.login.capabilities)).add(body)
            self._note_status(answer)
            self.logged_in, self.database = True, self.login.database
            self._takes_several = bool(self.login.capabilities & wire.MULTI_STATEMENTS)
        if self.login.is_over:
            self._finish_statement()

    def _note_status(self, answer: Answer) -> None:
        if answer.status is not None:
            self._status = answer.status
            self.in_block = bool(answer.status & wire.IN_TRANSACTION) and not self.awaits_autocommit

    def _on_complete(self, answer: Answer) -> None:
        request = self._request
        assert request is not None
        self.awaits_rows = False
        self._note_status(answer)
        if not answer.is_ours:
            self._note_result(answer, request)
        elif answer.error and self.running is not None and self.running.parsed is AUTOCOMMIT:
            # Without the proxy, the statement itself would have had the error of its commit.
            request.packets[request.latest :] = answer.packets
            request.texts.clear()
            self.running.error = "{}: {}".format(*answer.error)
        if self._owed:
            return
        self._finish_statement()
        if not (request.texts or self.awaits_autocommit):
            self._pass_on([])
            self._request = None

    def _note_result(self, answer: Answer, request: _Request) -> None:
        more = wire.MORE_RESULTS * bool(request.texts)
        packets = answer.with_status(more, wire.IN_TRANSACTION * self.awaits_autocommit)
        if replaced := request.replaced:
            packets, request.replaced = [each.replace(*replaced) for each in packets], None
        request.packets += filter(None, packets)
        runs_sql = answer.command in (wire.QUERY, wire.EXECUTE)
        if runs_sql:
            self._row_count, self._is_count_lost = answer.changed, False
        if isinstance(self.running, MysqlStatement):
            self._describe(self.running, answer)
            if runs_sql and not answer.error:
                self._inspector.note_unstepped_parts(self.running, answer.results)
        if answer.error:
            request.texts.clear()
            self._preparing = None
            self._prepared.pop(_LAST_PREPARED, None)
            # An error has no status, and may or may not have ended the transaction.
            self._send(_ROLLBACK if self.awaits_autocommit else _PING, is_ours=True)
            self.awaits_autocommit = False
        elif answer.command == wire.PREPARE:
            head = answer.packets[0]
            prepared = _Prepared(wire.text_of(request.body[1:]), wire.integer(head, 7, 2))
            self._prepared[wire.integer(head, 1, 4)] = self._prepared[_LAST_PREPARED] = prepared
        elif answer.command == wire.INIT_DB:
            self.database = wire.text_of(request.body[1:])
        elif runs_sql and self._reading.code.startswith("use"):
            self.database = self._reading.code[3:].strip(' "')

    def _describe(self, statement: MysqlStatement, answer: Answer) -> None:
        reading, statement.digest = statement.reading, answer.digest
        if answer.error:
            statement.error = "{}: {}".format(*answer.error)
            is_timeout = answer.error[0] in _TIMEOUTS
            statement.timed_out = is_timeout and "nowait" not in reading.parsed.words
        elif answer.fetched >= 0:
            statement.rows = answer.fetched
        elif reading.changes_rows or reading.code.startswith("load"):
            statement.rows = answer.changed
        waited_for_a_name = "get_lock" in reading.parsed.words and bool(self.actor.waits_for)
        if answer.only_cell and reading.is_query and (self._state.tracing or waited_for_a_name):
            statement.value = wire.only_value(*answer.only_cell, answer.command == wire.EXECUTE)
            # GET_LOCK tells that its time ran out by its result, and not by an error.
            statement.timed_out |= waited_for_a_name and statement.value == "0"

    def _finish_statement(self) -> None:
        if isinstance(statement := self.running, MysqlStatement):
            self.running, statement.left_open = None, self.in_block or self.awaits_autocommit
            self._on_answer(self, statement)
            self._note_answer(statement)

    def _pass_on(self, more: list[bytes]) -> None:
        if self._request is not None:
            self.to_client += b"".join(map(self._client.framed, [*self._request.packets, *more]))
            self._request.packets, self._request.latest = [], 0

    def server_closed(self) -> None:
        if self._request is not None and self._request.packets[-1:] != []:
            # An answer that never committed must not reach the client, but a last error may.
            is_error = self._request.packets[-1][0] == wire.ERROR
            self._request.packets[:] = self._request.packets * is_error
            self._pass_on([])
        self._owed.clear()
        self._queue.clear()
        self.held = self._request = None
        self.login.awaits_server = self.awaits_rows = False
        self._finish_statement()
