"""Signed, expiring tokens, and what each lets its bearer do."""

from __future__ import annotations

import hashlib
import time
from dataclasses import dataclass, replace

import jwt

from ...models.errors import UsageError
from ..validation import check_name, milliseconds

SCOPES = ("read", "write")
MIN_SECRET = 32

_READS = {"describe", "inbox", "read", "count_user_messages", "next_position"}
#: The arguments that say who is calling.
_CALLERS = ("handle", "author", "worker")
# The audience keeps out tokens made for something else with the same secret, and it carries the
# format's version.
_AUDIENCE = "deadheat/1"


@dataclass(frozen=True)
class Grant:
    """What a token says. An operator may act as any handle, and move the test clock."""

    handle: str
    scope: str
    expires: int
    operator: bool = False

    def permit(self, operation: str, arguments: dict[str, object]) -> None:
        if self.scope != "write" and operation not in _READS:
            raise PermissionError(f"{operation} needs a write token")
        if self.operator:
            return
        if operation == "advance":
            raise PermissionError("advance needs an operator's token")
        if any(arguments.get(key, self.handle) != self.handle for key in _CALLERS):
            raise PermissionError("a token acts only as its own handle")


class Signer:
    """Makes and checks tokens, by the real clock even if the store has a test clock."""

    def __init__(self, secret: str) -> None:
        if len(secret) < MIN_SECRET:
            raise UsageError(
                f"The signing secret must have at least {MIN_SECRET} characters. "
                "Make one with: openssl rand -hex 32"
            )
        # Hashed, because PyJWT refuses a secret that looks like a public key.
        self._key = hashlib.sha256(secret.encode(errors="surrogateescape")).hexdigest()

    def mint(self, handle: str, scope: str, lifetime: float, operator: bool = False) -> str:
        check_name("handle", handle)
        return self.sign(Grant(handle, _scope(scope), _expiry(lifetime), operator))

    def exchange(
        self,
        presented: Grant,
        /,
        scope: str | None = None,
        lifetime: float | None = None,
        handle: str | None = None,
    ) -> str:
        """A token that can do no more than the caller's, and lasts no longer."""
        grant = presented
        if scope is not None:
            grant = replace(grant, scope=_scope(scope))
        if lifetime is not None:
            grant = replace(grant, expires=_expiry(lifetime))
        if handle is not None:
            grant = replace(grant, handle=check_name("handle", handle), operator=False)
        # The limit is this token's rights, even if its handle also has a wider token.
        if SCOPES.index(grant.scope) > SCOPES.index(presented.scope):
            raise PermissionError("a read token cannot become a write token")
        if grant.expires > presented.expires:
            raise PermissionError("a token cannot be exchanged for one that expires later")
        if grant.handle != presented.handle and not presented.operator:
            raise PermissionError("a token cannot be exchanged for another handle's")
        return self.sign(grant)

    def sign(self, grant: Grant) -> str:
        fields = {"sub": grant.handle, "scope": grant.scope, "operator": grant.operator}
        return jwt.encode({**fields, "exp": grant.expires, "aud": _AUDIENCE}, self._key, "HS256")

    def verify(self, token: str) -> Grant:
        try:
            required = ["sub", "scope", "operator", "exp"]
            fields = jwt.decode(
                token, self._key, ["HS256"], {"require": required}, audience=_AUDIENCE
            )
            operator = fields["operator"] is True
            return Grant(fields["sub"], _scope(fields["scope"]), fields["exp"], operator)
        except jwt.ExpiredSignatureError:
            raise PermissionError("the token has expired") from None
        except (jwt.InvalidTokenError, ValueError):
            raise PermissionError("the token was not signed by this service") from None


def _scope(scope: object) -> str:
    if not isinstance(scope, str) or scope not in SCOPES:
        raise ValueError("scope must be read or write")
    return scope


def _expiry(lifetime: object) -> int:
    if (span := milliseconds("lifetime", lifetime)) < 1000:
        raise ValueError("lifetime must be at least one second")
    return int(time.time() + span / 1000)
