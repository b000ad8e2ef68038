"""`concurrent-setup`: several instances of a store start at once on an empty database.

Starting is no operation of a contract, so its scenario is the same for all of them.
"""

from __future__ import annotations

from .scenario import Request, Scenario

CONCURRENT_SETUP = "concurrent-setup"
#: Here it stands for creating the instance too, since many stores make their tables then.
SETUP = Request("setup", {})


def setup_scenario(contract: str, actors: int) -> Scenario:
    name = f"{actors} instances start on an empty database"
    return Scenario(contract, name, actors=[[SETUP]] * actors, alike=actors)


def is_setup_scenario(scenario: Scenario) -> bool:
    only_actors = len(scenario.actors) > 1 and not scenario.before and not scenario.after
    return only_actors and all(script == [SETUP] for script in scenario.actors)
