"""The operations of the queue contract, with the shapes of their arguments and results."""

from __future__ import annotations

from typing import Annotated, Any, NotRequired, TypedDict

from msgspec import Meta

from ..history import Operation
from ..signature import ADVANCE, ANYTHING, BOOL, TEXT, Shape, Signature, by_name

TAKES = ("take", "take_many")
PUTS = ("put", "put_once")
#: The calls that a worker makes on a job that it took, each with the promise that fences it.
FENCES = {"ack": "fenced-ack", "fail": "fenced-fail", "extend": "fenced-extend"}


class _Delivery(TypedDict):
    job: str
    receipt: NotRequired[Any]


_DELIVERY = '{"job": a string, "receipt": any JSON value, if you need one}'
_LIMIT = Shape(Annotated[int, Meta(ge=1)], "an integer, 1 or more")
_ANSWER = Shape(bool | None, "true, false or null")
_ON_A_JOB = {"queue": TEXT, "worker": TEXT, "job": TEXT, "receipt": ANYTHING}

OPERATIONS = by_name(
    Signature("put", {"queue": TEXT, "job": TEXT}, required=True),
    Signature(
        "take",
        {"queue": TEXT, "worker": TEXT},
        Shape(_Delivery | None, f"null, or {_DELIVERY}"),
        required=True,
    ),
    Signature("ack", _ON_A_JOB, _ANSWER, required=True, omissible=("receipt",)),
    Signature("create_queue", {"queue": TEXT}, prepares=True, repeatable=False),
    Signature(
        "take_many",
        {"queue": TEXT, "worker": TEXT, "limit": _LIMIT},
        Shape(list[_Delivery], f"a list of {_DELIVERY}"),
    ),
    Signature("fail", _ON_A_JOB, _ANSWER, omissible=("receipt",)),
    Signature("extend", _ON_A_JOB, _ANSWER, omissible=("receipt",)),
    ADVANCE,
    Signature("reap", {"queue": TEXT}),
    Signature("put_once", {"queue": TEXT, "job": TEXT}, BOOL),
)


def deliveries(result: Any) -> list[dict[str, Any]]:
    """What a take or a take_many handed out."""
    return [result] if type(result) is dict else result if type(result) is list else []


def is_short(take: Operation) -> bool:
    """Whether it handed out fewer jobs than it was asked for, and so says that no more is ready."""
    return take.ok is None if take.op == "take" else len(take.ok) < take.args["limit"]
