"""A stand-in that accepts every mail, and any login."""

from __future__ import annotations

import email
import email.policy
import re
from email.message import Message

from ..proxy.wire_session import WireError
from .conversation import MOST_BYTES, Conversation, OutsideCall, fields_of, parts_of

_ANSWERS = {
    "EHLO": "250-deadheat\r\n250-8BITMIME\r\n250-SMTPUTF8\r\n250 AUTH PLAIN LOGIN",
    "DATA": "354 Go on",
    "QUIT": "221 Bye",
    **dict.fromkeys(("HELO", "MAIL", "RCPT", "RSET", "NOOP"), "250 OK"),
}
#: "Username:" and "Password:" in base 64, which some clients insist on.
_LOGIN = ["334 VXNlcm5hbWU6", "334 UGFzc3dvcmQ6"]
_ADDRESS = re.compile(r":\s*<?([^\s>]*)")


class SmtpConversation(Conversation):
    def __init__(self) -> None:
        super().__init__()
        self._unread, self._recipients = bytearray(), list[str]()
        #: The lines of the mail that is being sent, if one is.
        self._mail: bytearray | None = None
        #: The answers to the next lines, during a login.
        self._login: list[str] = []
        self._say("220 deadheat ESMTP")

    def receive(self, data: bytes) -> None:
        self._unread += data
        if len(self._unread) + len(self._mail or b"") > MOST_BYTES:
            raise WireError("too long a mail")

    def next_call(self) -> OutsideCall | None:
        while not self.has_ended and (end := self._unread.find(b"\n") + 1):
            line = bytes(self._unread[:end])
            del self._unread[:end]
            if self._mail is None:
                self._obey(line.decode(errors="replace"))
            elif line.rstrip(b"\r\n") != b".":
                self._mail += line.removeprefix(b".")
            else:
                mail, self._mail = bytes(self._mail), None
                return _call_of(mail, sorted(self._recipients))
        return None

    def answer(self) -> str:
        self._say("250 OK")
        return "accepted"

    def _obey(self, line: str) -> None:
        verb, *words = line.upper().split() or [""]
        if verb == "AUTH" and not self._login:
            prompts = _LOGIN if words[:1] == ["LOGIN"] else ["334 "]
            self._login = [*prompts[len(words[1:]) :], "235 OK"]
        if self._login:
            self._say(self._login.pop(0))
            return
        if verb == "MAIL":
            self._recipients = []
        elif verb == "RCPT":
            self._recipients += _ADDRESS.findall(line)[:1]
        self._mail, self.has_ended = bytearray() if verb == "DATA" else None, verb == "QUIT"
        self._say(_ANSWERS.get(verb, "502 This stand-in speaks plain SMTP, with no TLS"))

    def _say(self, text: str) -> None:
        self.to_client += f"{text}\r\n".encode()


def _call_of(mail: bytes, recipients: list[str]) -> OutsideCall:
    """`Date` and `Message-ID` are left out, since they are new each time."""
    message, to = email.message_from_bytes(mail), ", ".join(recipients)
    subject, parts = _header(message, "subject"), parts_of(message)
    row = {"to": to, "from": _header(message, "from"), "subject": subject}
    text = fields_of(parts) if len(parts) != 1 else parts[0][1]
    key = _header(message, "idempotency-key") or None
    return OutsideCall("mail", f"mail to {to}: {subject}", {**row, "text": text}, key)


def _header(message: Message, name: str) -> str:
    """Read as plain text, since the parser of addresses raises on some that are malformed."""
    raw = next((value for key, value in message.raw_items() if key.lower() == name), "")
    return str(email.policy.default.header_fetch_parse("subject", raw))
