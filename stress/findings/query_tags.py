"""The comments in which a framework says where a statement came from.

sqlcommenter writes `/*controller='orders',file='app%2Fcart.rb%3A12'*/`. Marginalia and Rails' query
logs write that, or `/*controller:orders,action:create,line:/app/cart.rb:12:in 'add'*/`.
"""

from __future__ import annotations

import re
from urllib.parse import unquote_plus

from ...targets.stepping.statements import comments_in

_TAG = re.compile(r"(?:^|,)\s*(\w+)(?:='((?:[^'\\]|\\.)*)'|:([^,]*))")
_KNOWN = {
    *("action", "application", "controller", "db_driver", "file", "framework", "job", "line"),
    *("route", "source_location", "traceparent"),
}
_FILE_AND_LINE = re.compile(r".+?\.\w+:\d+")


def without_tags(sql: str) -> tuple[str, str]:
    """The statement without such comments, and the source that they give."""
    source = ""
    for start, end in reversed([*comments_in(sql)]):
        text = sql[start + 2 : end - 2].strip()
        tags = {key: unquote_plus(quoted) or bare for key, quoted, bare in _TAG.findall(text)}
        if _TAG.match(text) and _KNOWN & tags.keys():
            sql, source = sql[:start].rstrip() + sql[end:], source or _source(tags)
    return sql.strip(), source


def _source(tags: dict[str, str]) -> str:
    for key in ("source_location", "line", "file"):
        if place := _FILE_AND_LINE.match(tags.get(key, "")):
            # Marginalia takes the application's folder off the path, and leaves the slash.
            return place[0].removeprefix("/") if key == "line" else place[0]
    handler = "#".join(tags[key] for key in ("controller", "action") if tags.get(key))
    return handler or tags.get("job") or tags.get("route", "")
