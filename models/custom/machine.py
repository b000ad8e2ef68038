"""One caller's calls of the user's model, chosen by a Hypothesis machine."""

from __future__ import annotations

from hypothesis import strategies as st
from hypothesis.stateful import rule

from ..machine import Caller, Machine
from ..scenario import Request
from .calls import ModelCalls
from .model import Model


class ModelMachine(Machine):
    def __init__(self, model: Model, keys: list[ModelCalls], caller: Caller) -> None:
        super().__init__(caller)
        self.methods, self.keys = list(model.methods.values()), keys
        self.send(*(request for each in keys for request in each.opening([])))

    @rule(data=st.data(), second_key=st.integers(0, 3))
    def call(self, data: st.DataObject, second_key: int) -> None:
        """Most calls go to one key, so that it gets far from its initial state."""
        method = data.draw(st.sampled_from(self.methods))
        args = {"key": self.keys[second_key == 3].key}
        for name, values in method.values.items():
            drawn = data.draw(st.sampled_from(values) if isinstance(values, list) else values)
            args[name] = method.as_json(drawn, "is sent")
        self.send(Request(method.name, args))

    def teardown(self) -> None:
        self.send(*(request for each in self.keys for request in each.look()))
        super().teardown()
