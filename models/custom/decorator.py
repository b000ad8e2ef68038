"""`@operation`, which marks a method of the user's model as an operation of the contract."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, overload

Method = TypeVar("Method", bound=Callable[..., Any])

#: The attribute in which a marked method keeps its values.
VALUES = "_deadheat_values"


@overload
def operation(method: Method, /) -> Method: ...


@overload
def operation(**values: Any) -> Callable[[Method], Method]: ...


def operation(method: Any = None, /, **values: Any) -> Any:
    """Each keyword names a parameter, with the values to send: a list, or a Hypothesis strategy."""

    def mark(method: Method) -> Method:
        setattr(method, VALUES, values)
        return method

    if method is not None and not callable(method):
        raise TypeError("@operation takes keywords, as in @operation(amount=[1, 2])")
    return mark if method is None else mark(method)
