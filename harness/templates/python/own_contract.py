"""A contract of your own: what a correct store does when it gets one call at a time.

An instance is the state of one key. Raise ValueError for a call that the store must reject.
"""

from deadheat.models import operation


class Stock:
    def __init__(self) -> None:
        self.units = 3

    @operation(amount=[1, 2])  # The values to send: a list, or a Hypothesis strategy.
    def reserve(self, amount: int) -> bool:
        if amount > self.units:
            return False
        self.units -= amount
        return True

    @operation()
    def remaining(self) -> int:
        return self.units
