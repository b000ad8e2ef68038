"""Shrinking, on scenarios alone."""

from deadheat.models.claims.contract import CLAIMS
from deadheat.models.claims.requests import claim
from deadheat.models.scenario import Scenario
from deadheat.models.shrink import with_own_callers


def test_actors_get_their_own_handles_and_the_holder_another():
    actors = [[claim("b"), claim("w")], [claim("c")]]
    scenario = Scenario("claims", "claim by b against claim by c, live", [claim("a")], actors)
    renamed = with_own_callers(CLAIMS, scenario)
    assert renamed.name == "claim by a against claim by b, live"
    assert renamed.actors == [[claim("a"), claim("w")], [claim("b")]]
    assert renamed.before == [claim("c")]


def test_actors_that_share_a_handle_go_on_sharing_it():
    scenario = Scenario("claims", "twice", [claim("a")], [[claim("b")], [claim("b")]])
    renamed = with_own_callers(CLAIMS, scenario)
    assert renamed.actors == [[claim("a")], [claim("a")]]
    assert renamed.before == [claim("b")]
