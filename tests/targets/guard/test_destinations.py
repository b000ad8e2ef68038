"""The guard's decisions, with no traffic and no name lookup."""

import socket
import sys
from pathlib import Path

import pytest

from deadheat.models.errors import UsageError
from deadheat.targets.guard.addresses import Address, destination_in, host_of
from deadheat.targets.guard.allow import parse_allow
from deadheat.targets.guard.destinations import DestinationRules
from deadheat.targets.guard.refusals import Attempts

NAMES = {"pay.example": {host_of("192.0.2.7"), host_of("2001:db8::7")}}


def decide(destination, *allow):
    policy = DestinationRules(
        parse_allow(allow, Path("/shop")), [host_of("192.0.2.53")], lambda n: NAMES.get(n, set())
    )
    policy.scratch.add(Address(host_of("127.0.0.1"), 40000))
    if isinstance(destination, tuple):
        destination = Address(host_of(destination[0]), destination[1])
    return policy.decide(destination, is_own=lambda: False)


@pytest.mark.parametrize(
    ("destination", "entry"),
    [
        (("127.0.0.1", 6379), "localhost:6379"),
        (("::1", 6379), "127.0.0.1:6379"),
        (("::1", 40000), "[::1]:40000"),
        (("::ffff:192.0.2.7", 443), "192.0.2.7"),
        (("192.0.2.7", 53), "pay.example"),
        (("2001:db8::7", 443), "PAY.example:443"),
        (("192.0.2.53", 80), "192.0.2.53:80"),
        ("/shop/tmp/cache.sock", "tmp/cache.sock"),
        ("/srv/postgresql/.s.PGSQL.5432", "/srv/postgresql"),
        ("@cache", "@cache"),
    ],
)
def test_what_is_outside_is_refused_unless_it_is_named(destination, entry):
    others = (
        "localhost:1",
        "pay.example:1",
        "192.0.2.8",
        "other.example",
        "/srv/post",
        "tmp/cache",
    )
    assert (decide(destination), decide(destination, *others)) == ("refused", "refused")
    assert (decide(destination, entry), decide(destination, "*")) == ("allowed", "allowed")


@pytest.mark.parametrize(
    "destination",
    [
        ("::ffff:127.0.0.1", 40000),
        ("192.0.2.53", 53),
        "/run/nscd/socket",
        "/run/systemd/resolve/io.systemd.Resolve",
    ],
)
def test_the_scratch_database_and_name_lookups_are_free(destination):
    assert decide(destination) == "free"


def test_a_mapped_address_is_read_as_the_one_that_it_leads_to():
    host = socket.inet_pton(socket.AF_INET6, "::ffff:192.0.2.7")
    sockaddr = socket.AF_INET6.to_bytes(2, sys.byteorder) + (443).to_bytes(2) + bytes(4) + host
    assert str(destination_in(sockaddr, Path)) == "192.0.2.7:443"


@pytest.mark.parametrize(
    "entry",
    ["", "6379", ":6379", "db:", "db:0", "db:65536", "db:x", "[::1", "a\0", "*.example", "a,b",
     "192.0.2.0/24", "192.0.2.300", "redis://db:6379"],
)  # fmt: skip
def test_a_malformed_entry_says_what_to_write(entry):
    with pytest.raises(UsageError, match="Write HOST:PORT"):
        parse_allow([entry], Path("/shop"))


@pytest.mark.parametrize(
    ("service", "control", "explained"),
    [
        (Attempts(0, [0.01]), Attempts(1, []), True),
        (Attempts(1, [0.01]), Attempts(1, []), False),
        (Attempts(5, [2.0]), Attempts(3, [2.4]), True),
        (Attempts(0, [0.1]), Attempts(0, [5.0]), False),
        (Attempts(0, [*range(1, 60)]), Attempts(0, [1, 2, 3]), True),
        (Attempts(0, [n / 10 for n in range(10, 600)]), Attempts(0, [1, 2, 3]), False),
    ],
)
def test_only_what_a_service_also_tries_with_no_request_is_background(service, control, explained):
    assert (service.first_unexplained(control) is None) == explained
