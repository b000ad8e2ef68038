"""What the service and its client agree on."""

from __future__ import annotations

import ipaddress

DEFAULT_PORT = 8412
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
MAX_BODY = 4 * 2**20
#: The longest that one `inbox` request waits for a receipt, in seconds.
MAX_WAIT = 60


def is_loopback(host: str) -> bool:
    """Names are not resolved, because a domain's owner can point it at any address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
