"""The search that skips commuting steps reaches every outcome that the full one does."""

import pytest
from generated_programs import outcomes, programs, topics_of

CASES = [(kind, topic) for kind in ("sqlite", "postgres") for topic in topics_of(kind)]


@pytest.mark.parametrize(("kind", "topic"), CASES)
def test_the_reduced_search_loses_no_outcome(kind, topic, server_url):
    db, pair = kind if kind == "sqlite" else server_url, programs(kind, topic, seed=1)
    full, every = outcomes(kind, db, pair, reduce=False)
    reduced, fewer = outcomes(kind, db, pair, reduce=True)
    assert reduced == full, pair
    assert fewer <= every
