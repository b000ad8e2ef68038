"""Following the server's answer to one command, to tell where it ends and what it says."""

from __future__ import annotations

from collections.abc import Generator

from . import wire

#: It is sent the body of each packet, and returns after the last.
_Reader = Generator[None, bytes, None]


class Answer:
    def __init__(self, command: int, capabilities: int, is_ours: bool = False) -> None:
        """`is_ours` says that the proxy sent the command, so the client must not see the answer."""
        self.command, self.is_ours = command, is_ours
        self._has_eofs = not capabilities & wire.NO_EOF
        self.packets: list[bytes] = []
        self.error: tuple[int, str] | None = None
        #: The last status that the server gave. An error gives none.
        self.status: int | None = None
        #: How many results there were, and the rows that the last one changed or had.
        self.results, self.changed, self.fetched = 0, -1, -1
        self.digest = 0
        #: The definition of the column and the first row, of a result with one column.
        self.only_cell: tuple[bytes, bytes] | None = None
        #: Whether the server waits for the client to send a file.
        self.awaits_file = False
        #: For each packet with a status, its place in `packets` and that of the status in it.
        self._statuses: list[tuple[int, int]] = []
        self._reader = self._read()
        next(self._reader)

    def add(self, body: bytes) -> bool:
        """Whether that was the last packet."""
        self.packets.append(body)
        self.awaits_file = False
        # No row and no definition of a column begins with this byte.
        if body[:1] == b"\xff":
            self.error = wire.error_in(body)
            return True
        try:
            self._reader.send(body)
        except StopIteration:
            return True
        return False

    def with_status(self, on: int, off: int) -> list[bytes]:
        """Its packets, with these flags of their status changed."""
        for index, at in self._statuses if on or off else ():
            body = self.packets[index]
            status = (wire.integer(body, at, 2) | on) & ~off
            self.packets[index] = body[:at] + status.to_bytes(2, "little") + body[at + 2 :]
        return self.packets

    def _read(self) -> _Reader:
        if self.command in (wire.QUERY, wire.EXECUTE):
            yield from self._result()
            while (self.status or 0) & wire.MORE_RESULTS:
                yield from self._result()
        elif self.command in (wire.FETCH, wire.FIELD_LIST):
            yield from self._rows()
        elif self.command == wire.PREPARE:
            head = yield
            for count in (wire.integer(head, 7, 2), wire.integer(head, 5, 2)):
                for _ in range(count + (count > 0 and self._has_eofs)):
                    yield
        elif (body := (yield))[:1] == b"\0":
            self._note_ok(body)

    def _result(self) -> _Reader:
        head = yield
        self.results += 1
        if head[0] == wire.LOCAL_FILE:
            self.awaits_file = True
            head = yield
        if head[0] == wire.OK:
            self.changed = self._note_ok(head)
            return
        columns = []
        for _ in range(wire.length(head, 0)[0]):
            columns.append((yield))
        if self._has_eofs:
            self._note_status((yield), 3)
            # The rows then stay in the server until the client fetches them.
            if (self.status or 0) & wire.HAS_CURSOR:
                return
        first = len(self.packets)
        yield from self._rows()
        if len(columns) == 1 and self.fetched > 0:
            self.only_cell = columns[0], self.packets[first]

    def _rows(self) -> _Reader:
        count = 0
        # A row begins with the byte of an EOF only if its first value fills a whole packet.
        while (body := (yield))[0] != wire.EOF or len(body) >= wire.FULL:
            count, self.digest = count + 1, hash((self.digest, body))
        if self._has_eofs:
            self._note_status(body, 3)
        else:
            self._note_ok(body)
        if count or not (self.status or 0) & wire.HAS_CURSOR:
            self.fetched = count

    def _note_ok(self, body: bytes) -> int:
        changed, at = wire.length(body, 1)
        self._note_status(body, wire.length(body, at)[1])
        return changed

    def _note_status(self, body: bytes, at: int) -> None:
        self.status = wire.integer(body, at, 2)
        self._statuses.append((len(self.packets) - 1, at))
