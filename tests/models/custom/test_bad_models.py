"""A model that cannot serve as a specification is refused, with the line at fault."""

import textwrap

import pytest

from deadheat.models.contracts import find_contract
from deadheat.models.errors import UsageError
from deadheat.models.profile import Profile

HEAD = """\
import random, threading, time
from hypothesis import strategies as st
from deadheat.models import operation
SEEN = []
class Model:
    shared = []
    def __init__(self):
        self.n = 0
"""
#: The lines of the model's `__init__`, and of the first method after it.
INIT, METHOD = 7, 9

BAD = {
    "raises": (
        "@operation()\ndef add(self):\n    self.n += 1\n    return 1 // (3 - self.n)",
        r"add raised ZeroDivisionError.*model.py:12",
    ),
    "draws": (
        "@operation()\ndef add(self):\n    self.n = 1\n    return random.random() < 0.999",
        "add is not deterministic",
    ),
    "reads a clock": (
        "@operation()\ndef add(self):\n    self.n = time.time_ns()",
        "add is not deterministic",
    ),
    "takes a lock": (
        "@operation()\ndef add(self):\n    self.n = threading.Lock()",
        "add leaves state that cannot be copied",
    ),
    "keeps a generator": (
        "@operation()\ndef add(self):\n    self.n = (each for each in [1])",
        "add leaves state that cannot be copied",
    ),
    "changes its class": (
        "@operation()\ndef add(self):\n    self.shared.append(1)",
        "add changes shared, which belongs to its class",
    ),
    "changes its module": (
        "@operation()\ndef add(self):\n    SEEN.append(1)",
        "add changes SEEN, which belongs to its class or module",
    ),
    "returns a set": (
        "@operation()\ndef add(self):\n    return {1}",
        "add returned a set, which is no JSON value",
    ),
    "is async": ("@operation()\nasync def add(self):\n    pass", "add must be a plain method"),
    "takes the key": ("@operation()\ndef add(self, key):\n    pass", "add has a parameter key"),
    "lists a stray name": (
        "@operation(amout=[1])\ndef add(self, amount):\n    pass",
        "add has values for amout",
    ),
    "lists nothing": (
        "@operation(by=[])\ndef add(self, by):\n    pass",
        "add needs a list of values for by",
    ),
    "has an empty strategy": (
        "@operation(by=st.nothing())\ndef add(self, by):\n    pass",
        "add has a strategy that gives no values",
    ),
    "has nothing to send": (
        "@operation()\ndef add(self, by):\n    self.n += by",
        "add has no values to send as by",
    ),
    "never writes": ("@operation()\ndef get(self):\n    return self.n", "get changes nothing"),
    "has nothing to choose": (
        "@operation()\ndef add(self, choose):\n    return choose([])",
        "add raised IndexError: choose was given no options",
    ),
    "has a store's name": ("@operation()\ndef setup(self):\n    pass", "setup has a name that"),
}


@pytest.fixture
def load(tmp_path):
    def contract(body, head=HEAD):
        (tmp_path / "model.py").write_text(head + textwrap.indent(body, "    ") + "\n")
        return find_contract(f"{tmp_path}/model.py:Model").calls(Profile())

    return contract


@pytest.mark.parametrize(("body", "message"), BAD.values(), ids=BAD)
def test_a_bad_method(load, body, message):
    with pytest.raises(UsageError, match=rf"^model.py:{METHOD}: the model's {message}"):
        load(body)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("1 / 0", "raised ZeroDivisionError"),
        ("random.random()", "is not deterministic"),
        ("threading.Lock()", "leaves state that cannot be copied"),
    ],
)
def test_a_bad_first_state(load, value, message):
    with pytest.raises(UsageError, match=rf"^model.py:{INIT}: the model's __init__ {message}"):
        load("@operation()\ndef add(self):\n    self.n = 1", HEAD.replace("= 0", f"= {value}"))


def test_a_class_with_no_operations(load):
    with pytest.raises(UsageError, match="Model has no operations"):
        load("def add(self):\n    pass")
