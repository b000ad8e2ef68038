"""The service's OpenAPI document, built from the signatures of what it serves."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from importlib.metadata import version
from types import UnionType
from typing import Any, Literal, get_type_hints

import msgspec


class Error(msgspec.Struct):
    """`rejected` means that nothing was written. After `failed`, it is not known."""

    kind: Literal["rejected", "failed"]
    message: str


def arguments(function: Callable[..., Any]) -> inspect.Signature:
    """The arguments that a request may send. The service supplies positional-only ones."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([p for p in parameters if p.kind is not p.POSITIONAL_ONLY])


def document(routes: Mapping[str, Callable[..., Any]], secured: bool) -> dict[str, Any]:
    components: dict[str, Any] = {}

    def schema(hint: Any) -> dict[str, Any]:
        # msgspec will not describe an untagged union of records, so it gets them one at a time.
        if isinstance(hint, UnionType):
            return {"anyOf": [schema(member) for member in hint.__args__]}
        (found,), named = msgspec.json.schema_components(
            [hint], ref_template="#/components/schemas/{name}"
        )
        components.update(named)
        return found

    def body(hints: Mapping[str, Any], required: list[str]) -> dict[str, Any]:
        fields = {name: schema(hint) for name, hint in hints.items()}
        record: dict[str, Any] = {"type": "object", "properties": fields, "required": required}
        record["additionalProperties"] = False
        return {"content": {"application/json": {"schema": record}}}

    def describe(function: Callable[..., Any]) -> dict[str, Any]:
        hints = get_type_hints(function)
        result = hints.pop("return")
        parameters = arguments(function).parameters
        required = [name for name, p in parameters.items() if p.default is p.empty]
        return {
            "description": inspect.getdoc(function) or "",
            "requestBody": {"required": True, **body({p: hints[p] for p in parameters}, required)},
            "responses": {
                "200": {"description": "The result", **body({"ok": result}, ["ok"])},
                "default": {"description": "An error", **body({"error": Error}, ["error"])},
            },
        }

    paths = {
        path: {"post": {"operationId": path.rpartition("/")[2], **describe(function)}}
        for path, function in routes.items()
    }
    bearer = {"token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "deadheat reference service", "version": version("deadheat")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": bearer},
        "security": [{"token": []}] if secured else [],
    }
