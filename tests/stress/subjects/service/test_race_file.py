"""Mistakes in a race file are found before anything is started."""

import subprocess

import pytest

from deadheat.models.errors import UsageError
from deadheat.stress.subjects.service.race_file import read_race_file
from deadheat.stress.subjects.service.references import Scope
from deadheat.stress.subjects.service.shell import filled_command

SERVE, REQUEST = 'serve = "app"\n', '[[request]]\npath = "/"\n'
OUTSIDE = SERVE + REQUEST + '[[outside]]\nname = "pay"\n'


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
        (OUTSIDE + "staus = 200", "in outside 1. Did you mean status?"),
        (OUTSIDE + "status = 99", "from 200 to 599"),
        (OUTSIDE + "smtp = true\njson = {}", "takes no status"),
        (OUTSIDE + '[[outside]]\nname = "pay"', "a name of its own"),
        (SERVE + REQUEST + "[outside]", "must begin with the line [[outside]]"),
        ('env.A = "${pay.uri}"\n' + OUTSIDE, "one of: url, host, port"),
        ('seed = "${pai.url}"\n' + OUTSIDE, "Did you mean pay?"),
        ('setup = "m ${database.hots}"\n' + OUTSIDE, "one of: host, port"),
        ('setup = "m ${NO_SUCH_VARIABLE}"\n' + OUTSIDE, "is not set"),
        ('invariants = ["${database}"]\n' + OUTSIDE, "After database must come"),
        ("start_timeout = nan\n" + OUTSIDE, "above 0"),
        (SERVE + REQUEST + 'name = "a\\nb"', "must be one line"),
        pytest.param(SERVE + REQUEST * 5000, "fewer than 5,000", id="many"),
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
    assert Scope({}, replies).filled(sent) == [7, "/7", "${made}"]


def test_a_huge_file_is_refused_before_it_is_parsed(tmp_path):
    with (path := tmp_path / "race.toml").open("wb") as file:
        file.truncate(200 * 2**20)
    with pytest.raises(UsageError, match="under 200 MB"):
        read_race_file(path)


def test_names_and_the_shells_own_forms_are_accepted(tmp_path):
    (path := tmp_path / "race.toml").write_text(
        r"""database = "PostgreSQL"
        env = { MODE = "a", BOTH = "${MODE}:${PORT}" }
        serve = "app ${PORT} ${DATABASE_URL} ${MODE} ${X:-a.url} ${X-a.b} ${#X} ${X:-${PORT}}"
        setup = "for f in *; do m ${f} ${f%.sql}; done; awk '${NF}' \\${X} # ${old.url}"
        before = [{ name = "вход v1.2", path = "/" }]
        request = [{ path = "/${вход v1.2.json.id}" }, { run = ". ./vars; job ${FROM_VARS}" }]
        """
    )
    assert read_race_file(path).database == "postgres"


@pytest.mark.parametrize("value", ["plain", "", "a  b'; echo no \"$(echo no)` * \\\n$HOME"])
@pytest.mark.parametrize(
    "command",
    [
        "printf %s @",
        'printf %s "@"',
        "printf %s '@'",
        'printf %s "$(printf %s @)"',
        "printf %s \"$(printf %s '@')\"",
        ": \\' \"'\" '\\' # it's\nprintf %s @",
    ],
)
def test_a_value_stays_one_argument_of_a_command(command, value):
    scope = Scope({}, {"login": {"text": value}})
    filled, variables = filled_command(command.replace("@", "${login.text}"), scope)
    assert subprocess.check_output(filled, shell=True, env=variables, text=True) == value
