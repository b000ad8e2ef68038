"""Mistakes in a race file are found before anything is started."""

import pytest

from deadheat.models.errors import UsageError
from deadheat.stress.subjects.service.race_file import read_race_file
from deadheat.stress.subjects.service.references import filled

SERVE, REQUEST = 'serve = "app"\n', '[[request]]\npath = "/"\n'


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('serv = "app"\n' + REQUEST, "Did you mean serve?"),
        (SERVE + REQUEST + "header = {}", "in request 1. Did you mean headers?"),
        (SERVE + REQUEST + "faults = true", "Move it above the first table"),
        (SERVE + 'invariants = "select true"\n' + REQUEST, "invariants must be a list"),
        (SERVE + REQUEST + "method = 1", "request 1, method must be a string"),
        (SERVE + '[request]\npath = "/"', "must begin with the line [[request]]"),
        (SERVE + 'database = "postgre"\n' + REQUEST, "Did you mean postgres?"),
        (SERVE + '[[request]]\npath = "http://elsewhere.invalid/"', "go only to the service"),
        (SERVE + REQUEST + 'method = "GET /x"', "HTTP does not allow"),
        (SERVE + REQUEST + "json = {}\nform = {}", "both json and form"),
        (SERVE + REQUEST + 'run = "job"', "takes only a name"),
        (SERVE + (REQUEST + 'name = "a"\n') * 2, "a name of its own"),
        (SERVE + REQUEST + 'body = "${login.json.id}"', "no earlier [[before]]"),
        (SERVE + REQUEST + 'body = "${NO_SUCH_VARIABLE}"', "is not set"),
        (SERVE + 'env = { PORT = "80" }\n' + REQUEST, "deadheat's to set"),
        (SERVE + 'allow = "localhost:6379"\n' + REQUEST, "allow must be a list"),
        (SERVE + 'allow = ["redis://localhost"]\n' + REQUEST, "is a URL. Write HOST:PORT"),
        (REQUEST, "no service"),
        (SERVE, "nothing to race"),
        ("serve = ", "not valid TOML"),
    ],
)
def test_each_mistake_names_its_remedy(tmp_path, text, told):
    (path := tmp_path / "race.toml").write_text(text)
    with pytest.raises(UsageError) as error:
        read_race_file(path)
    assert told in str(error.value)


def test_a_reference_alone_keeps_its_type():
    replies = {"made": {"json": {"items": [{"id": 7}]}}}
    sent = ["${made.json.items.0.id}", "/${made.json.items.0.id}", "$${made}"]
    assert filled(sent, replies) == [7, "/7", "${made}"]
