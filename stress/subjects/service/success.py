"""Whether a request got through to the code that it is meant to race.

A status below 400 does not settle that. A site sends a stranger to its login page with a 302, and
many report an error by a redirect, or under a 200. Racing such a request proves nothing.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from urllib.parse import parse_qsl, urlsplit

from ...oracles.serial.answers import Answer
from .client import parsed
from .race_file import Call

_LOGIN = re.compile(
    r"log[_-]?[io]n|sign[_-]?in|sessions?/new|(^|/)(sso|auth|authenticate|authorize|oauth2?)/?$"
)
#: These rightly end at the login page.
_LEADS_TO_LOGIN = re.compile(r"(log|sign)[_-]?(out|off|up)|regist|password|verif|confirm|activat")
_RETURNS_TO = re.compile(r"next|continue|goto|from|destination|(return|redirect|callback).*")
_ERROR_IN_PATH = re.compile(r"(^|/)(errors?|40[134]|500|forbidden|denied|unauthori[sz]ed)(/|\.|$)")
_ERROR_IN_TITLE = re.compile(
    r"<(title|h1)[^>]*>\s*(40[134]|500|(an |internal |server )*error|(page )?not found|forbidden|"
    r"access denied|unauthori[sz]ed|something went wrong)\b",
    re.IGNORECASE,
)
_LOGIN_IN_TITLE = re.compile(
    r"<(title|h1)[^>]*>\s*(please )?(log|sign)[ -]?in\b|^\W*(please (log|sign) ?in|login required)",
    re.IGNORECASE,
)
_PASSWORD_FIELD = re.compile(r"<input[^>]*type=[\"']?password", re.IGNORECASE)
#: What is written even for a request that is turned away.
_BOOKKEEPING = re.compile(
    r"session|audit|attempt|rate.?limit|throttle|csrf|(?<![a-z])(logs?|visits?|stats)(?![a-z])"
)


def why_no_success(call: Call, answer: Answer, wrote_to: Collection[str]) -> str | None:
    """Completes "It only ever met …". `wrote_to` has the tables that the call is known to write."""
    if call.expect is not None:
        return None if answer.status == str(call.expect) else f"another status than {call.expect}"
    if not answer.succeeded:
        return "a refusal"
    did_work = any(not _BOOKKEEPING.search(table.lower()) for table in wrote_to)
    if call.run:
        return None
    if answer.status[0] == "3":
        return _where_it_leads(call, answer.headers.get("location", ""), did_work)
    if did_work:
        return None
    body = parsed(answer)
    if isinstance(body, dict):
        is_error = body.get("error") or body.get("errors") or body.get("status") == "error"
        denies = any(body.get(key) is False for key in ("ok", "success"))
        return "an error in the reply's body" if is_error or denies else None
    if _ERROR_IN_TITLE.search(answer.body):
        return "an error page"
    # Many a page has a login form in its margin, but a request that posts expects another page.
    has_form = call.method != "GET" and _PASSWORD_FIELD.search(answer.body)
    return "a login page" if has_form or _LOGIN_IN_TITLE.search(answer.body) else None


def _where_it_leads(call: Call, location: str, did_work: bool) -> str | None:
    try:
        url = urlsplit(location.lower())
    except ValueError:
        return None
    query = dict(parse_qsl(url.query))
    if _ERROR_IN_PATH.search(url.path) or query.keys() & {"error", "error_code", "err"}:
        return "an error page"
    if not _LOGIN.search(url.path):
        return None
    own_path = call.path.lower().partition("?")[0]
    comes_back = any(_RETURNS_TO.fullmatch(key) and own_path in it for key, it in query.items())
    if comes_back or not (did_work or _LEADS_TO_LOGIN.search(own_path)):
        return "a login page"
    return None
