import pytest


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return "sqlite" if request.param == "sqlite" else request.getfixturevalue("server_url")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """A finding is written under the current folder."""
    monkeypatch.chdir(tmp_path)
