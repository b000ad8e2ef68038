"""x"""

from ..contract import Contract


def load_contract(text: str) -> Contract:
    raise NotImplementedError
