"""Recognising credentials by their names, so that no report shows them."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import parse_qsl, quote_plus

from ...targets.secrets import remember

_NAMES = re.compile(
    r"authori[sz]|(^|[\W_])(auth|pass|pin|otp|access|refresh)($|[\W_])|cookie|passw|passphrase|"
    r"pwd|secret|token|(api|private|access).?key|session|credential|jwt|signature|csrf",
    re.IGNORECASE,
)
#: A statement's parameter is cut to this length before anything in it is hidden.
_SHOWN_OF_A_PARAMETER = 200


def remember_credential(value: str) -> None:
    """Also each part that may turn up alone: a token without its scheme, or one cookie's value."""
    parts = [value, *value.split()[-1:], *re.findall(r"=([^;\s=][^;\s]*)", value)]
    for part in (each for each in parts if "${" not in each):
        for form in (part, part[:_SHOWN_OF_A_PARAMETER], quote_plus(part)):
            remember(form)


def remember_credentials(tree: Any, name: str = "") -> None:
    """From a race file, a request or a reply."""
    if isinstance(tree, dict):
        for key, value in tree.items():
            remember_credentials(value, key)
    elif isinstance(tree, list):
        for item in tree:
            remember_credentials(item, name)
    elif isinstance(tree, str) and _NAMES.search(name):
        remember_credential(tree)
    elif isinstance(tree, str) and name in ("path", "body"):
        remember_credentials(dict(parse_qsl(tree.rpartition("?")[2])))
        remember_credentials(dict(re.findall(r'"([^"]+)"\s*:\s*"([^"]*)"', tree)))
