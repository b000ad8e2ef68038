"""What one race is of: some of a file's calls, where they are sent, and what comes before them."""

from __future__ import annotations

from typing import NamedTuple

from .race_file import Call


class CallGroup(NamedTuple):
    calls: tuple[Call, ...]
    #: For each call, the instance of the service that it is sent to. Empty if all go to the first.
    instances: tuple[int, ...] = ()
    #: How often the first call is made beforehand, to get to the edge of a limit.
    repeats: int = 0

    def apart(self) -> CallGroup:
        """With an instance for each call."""
        return self._replace(instances=tuple(range(len(self.calls))))

    def instance_of(self, index: int) -> int:
        return self.instances[index] if self.instances else 0

    @property
    def has_requests(self) -> bool:
        return not all(call.run for call in self.calls)

    @property
    def names(self) -> str:
        return " with ".join(call.name for call in self.calls)

    @property
    def circumstances(self) -> list[str]:
        """How it differs from a plain pair on one instance."""
        count = ("two", "three")[len(self.calls) > 2]
        apart = [f"across {count} instances"] * (bool(self.instances) and self.has_requests)
        times = "once" if self.repeats == 1 else f"{self.repeats} times"
        return [*[f"after {self.calls[0].name} was sent {times}"] * bool(self.repeats), *apart]
