import pytest


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return "sqlite" if request.param == "sqlite" else request.getfixturevalue("server_url")
