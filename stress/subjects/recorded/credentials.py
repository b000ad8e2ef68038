"""Keeping the environment's credentials out of replay files, and a request's out of reports.

A replay file has `${NAME}` wherever a request or a row had that variable's value.
"""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from urllib.parse import quote, quote_plus

from ....models.errors import UsageError
from ....targets.credentials import is_credential, is_setting
from ....targets.secrets import remember_credentials, remember_given
from ..service.references import REFERENCE
from .request import RecordedRequest

#: How a value may be written inside a request or a row, by what follows its name in a reference.
_FORMS: dict[str, Callable[[str], str]] = {
    "": lambda value: value,
    ":url": lambda value: quote(value, safe="", errors="replace"),
    ":path": lambda value: quote(value, errors="replace"),
    ":form": lambda value: quote_plus(value, errors="replace"),
    ":json": lambda value: json.dumps(value)[1:-1],
    ":json-utf8": lambda value: json.dumps(value, ensure_ascii=False)[1:-1],
    ":hex": lambda value: os.fsencode(value).hex(),
    ":base64": lambda value: base64.b64encode(os.fsencode(value)).decode(),
    ":last-word": lambda value: value.rpartition(" ")[2],
}
#: A shorter value is taken for a credential only if its name says so.
_LONG = 8
_BASIC = "Basic "


class Credentials:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        #: By each text that gives a credential away, the reference that stands for it.
        self._references = {
            text: f"${{{name}{form}}}"
            for form, written in reversed(_FORMS.items())
            for name, value in sorted(variables.items(), reverse=True)
            if _may_be_secret(name, value) and _may_be_secret(name, text := written(value))
        }
        self._references["${"] = "$${"
        longest_first = sorted(self._references, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)))

    def removed(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._references[found[0]], text)

    def filled(self, text: str) -> str:
        return REFERENCE.sub(lambda it: it[0][1:] if it[1] else self._value(it[2]), text)

    def _value(self, reference: str) -> str:
        name, colon, form = reference.partition(":")
        if name not in self._variables or colon + form not in _FORMS:
            raise UsageError(
                f"The finding needs the variable {name:.80}, whose value its file does not hold. "
                "Export it as it was for the tests."
            )
        return _FORMS[colon + form](self._variables[name])

    def removed_from_header(self, value: str) -> str:
        """A name and a password in Basic form are stored decoded, if they hold a credential."""
        login = _basic_login(value)
        has_one = self.removed(login) != login
        return self.removed(_BASIC + login if has_one else value)

    def filled_header(self, value: str) -> str:
        filled = self.filled(value)
        # Base64 has no colon, and a name and a password have one between them.
        if not (value.startswith(_BASIC) and ":" in filled):
            return filled
        return _BASIC + base64.b64encode(filled.removeprefix(_BASIC).encode()).decode()


def _may_be_secret(name: str, value: str) -> bool:
    if not re.fullmatch(r"\w+", name, re.ASCII):
        return False
    if is_credential(name, value):
        return True
    is_path = value.startswith("/") and os.path.exists(value.partition(":")[0])  # noqa: PTH110
    return len(value) >= _LONG and not (is_setting(name, value) or is_path)


def _basic_login(header: str) -> str:
    with suppress(ValueError):
        if header.startswith(_BASIC):
            return base64.b64decode(header.removeprefix(_BASIC)).decode()
    return ""


def remember_those_of(request: RecordedRequest) -> None:
    """So that no report shows them."""
    body = request.content.decode(errors="replace")
    logins = [*map(_basic_login, request.headers.values())]
    passwords = [{"password": login.partition(":")[2]} for login in logins]
    remember_credentials([request.path, request.headers, body, passwords])
    sent = " ".join([request.path, *request.headers.values(), *logins, body])
    for name, value in os.environ.items():
        if _may_be_secret(name, value) and any(it(value) in sent for it in _FORMS.values()):
            remember_given(name, value)
