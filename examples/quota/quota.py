"""A contract of your own: each key may spend three units, and a retry must not spend twice."""

from deadheat.models import operation


class Quota:
    def __init__(self):
        self.spent = {}

    @operation(receipt=["r1", "r2"], amount=[1, 2])
    def spend(self, receipt, amount):
        if receipt not in self.spent:
            if self.total() + amount > 3:
                return False
            self.spent[receipt] = amount
        return True

    @operation()
    def total(self):
        return sum(self.spent.values())
