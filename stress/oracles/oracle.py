"""An oracle: what decides whether a trial went wrong."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Generic

from ..findings.flaws import Flaw
from ..search.trial import T


class Oracle(ABC, Generic[T]):
    @abstractmethod
    def flaws(self, trial: T) -> list[Flaw]:
        """What is wrong with the trial, with the flaw that tells the reader most first."""

    def look_again(self, trial: T, slowly: bool = False) -> bool:
        """Learn more of what varies by itself, as it bears on this trial. False if nothing can."""
        return False

    def only_varies(self, trial: T) -> bool:
        """For a flaw that never came again: whether all that differs also varies by itself."""
        return False
