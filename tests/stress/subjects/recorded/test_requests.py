"""Routes, like pairs, ignored columns and credentials, which need no service to test."""

import base64
import json
from urllib.parse import quote_plus

import pytest

from deadheat.models.errors import UsageError
from deadheat.stress.subjects.calls.ignored import without
from deadheat.stress.subjects.recorded.credentials import Credentials
from deadheat.stress.subjects.recorded.request import RecordedRequest, likeness_of_pair
from deadheat.stress.subjects.recorded.routes import most_general, route_of
from deadheat.targets.snapshot import Change


@pytest.mark.parametrize(
    ("target", "route"),
    [
        ("/v2/orders/17/pay?now=1", "/v2/orders/{id}/pay"),
        ("/oauth2/users/ann@example.com", "/oauth2/users/{id}"),
        ("/orders/0b0e4e9c-7f7a-4b0e-9d0c-1a2b3c4d5e6f.json", "/orders/{id}.json"),
        ("/coupons/SPRING/redeem/", "/coupons/{id}/redeem/"),
        ("/account/request-password-reset-link", "/account/request-password-reset-link"),
    ],
)
def test_the_ids_in_a_path_are_no_part_of_its_route(target, route):
    assert route_of("POST", target, looked_up={"SPRING"}) == f"POST {route}"


def test_a_request_that_looked_nothing_up_joins_the_route_that_fits():
    known = ["POST /coupons/{id}/redeem", "GET /coupons/{id}/redeem"]
    assert most_general("POST /coupons/OLD/redeem", known) == known[0]
    assert most_general("POST /coupons/OLD/void", known) == "POST /coupons/OLD/void"


def test_like_requests_are_paired_once_and_once_more_if_they_swap_their_values():
    def transfer(source, to):
        return RecordedRequest(signature="s", content=json.dumps([source, to]).encode())

    first = transfer(1, 2)
    others = [first, transfer(1, 2), transfer(1, 3), transfer(4, 5), transfer(2, 1)]
    keys = [likeness_of_pair((first, each)) for each in others]
    assert keys == ["s", None, "s s", "s s", "s s swapped"]


def test_a_row_that_differs_only_in_an_ignored_column_has_not_changed():
    changes = {
        '"User"': Change([{"id": 1, "seen": 2}, {"id": 2, "seen": 2}], [{"id": 1, "seen": 1}]),
        "log": Change([{"id": 1}], []),
    }
    assert without(["user.seen", "log"], changes) == {'"User"': Change([{"id": 2}], [])}


SECRET = 'pa"ss w/é'
VARIABLES = {"ADMIN_PASSWORD": SECRET, "PORT": "8000", "HOME": "/tmp", "SHOP": "abc123def456"}


@pytest.mark.parametrize(
    "text",
    [
        SECRET,
        json.dumps({"p": SECRET}),
        f"p={quote_plus(SECRET)}",
        SECRET.encode().hex(),
        "abc123def456",
    ],
)
def test_a_credential_in_any_form_becomes_a_reference_and_comes_back(text):
    credentials, text = Credentials(VARIABLES), f"8000 /tmp ${{literal}} {text}"
    stored = credentials.removed(text)
    assert stored.startswith("8000 /tmp $${literal} ") and stored.count("${") == 2
    assert credentials.filled(stored) == text
    with pytest.raises(UsageError, match="needs the variable"):
        Credentials({}).filled(stored)


def test_a_password_in_a_basic_header_is_found():
    credentials = Credentials(VARIABLES)
    header, other = (
        f"Basic {base64.b64encode(each.encode()).decode()}" for each in (f"ann:{SECRET}", "bob:x")
    )
    assert credentials.removed_from_header(header) == "Basic ann:${ADMIN_PASSWORD}"
    assert credentials.filled_header("Basic ann:${ADMIN_PASSWORD}") == header
    assert credentials.filled_header(credentials.removed_from_header(other)) == other
