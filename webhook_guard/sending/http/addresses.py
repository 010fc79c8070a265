"""Which URLs and addresses the sender will post to, and through which proxy. Nothing here does I/O.

The table is our own because `ipaddress.is_global` passes NAT64, multicast and more, and differs between Pythons.
"""

import socket
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from string import punctuation
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

from webhook_guard.errors import ConfigError, InvalidURL
from webhook_guard.sending.settings import check_text

MAX_URL_LENGTH = 2048

_GLOBAL_IPV6 = ip_network("2000::/3")
_NOT_PUBLIC = [
    ip_network(network)
    for network in (
        "0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12",
        "192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15",
        "198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/4", "240.0.0.0/4",
        "168.63.129.16/32",  # Azure's platform endpoint, which is inside every virtual network.
        "2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20",
    )
]  # fmt: skip


class AddressPolicy:
    """Allows HTTPS to public addresses, and also plain HTTP or other networks where the arguments say so."""

    def __init__(
        self, allow_http: bool = False, allow_networks: Iterable[str | IPv4Network | IPv6Network] = ()
    ) -> None:
        if isinstance(allow_http, str):  # "false" would mean yes.
            raise ConfigError(f"allow_http must be True or False, not {allow_http!r}")
        self._schemes = ("https", "http") if allow_http else ("https",)
        networks = [allow_networks] if isinstance(allow_networks, str | IPv4Network | IPv6Network) else allow_networks
        try:
            self._allowed = [ip_network(str(network).strip(), strict=False) for network in networks]
        except (ValueError, TypeError) as error:
            raise ConfigError(f"allow_networks takes networks such as '10.1.0.0/16': {error}") from None

    def allows(self, address: str | IPv4Address | IPv6Address) -> bool:
        """Say whether a connection may be made to this address."""
        ip = ip_address(address)
        if isinstance(ip, IPv6Address):
            ip = ip.ipv4_mapped or ip
        if any(ip in network for network in self._allowed):
            return True
        return (ip.version == 4 or ip in _GLOBAL_IPV6) and not any(ip in network for network in _NOT_PUBLIC)

    def check_url(self, url: str) -> str:
        """Return the URL as it will be requested, or raise `InvalidURL`. A name is checked only when it is dialled."""
        from yarl import URL  # The parser that the client dials by, so that the two cannot disagree.

        url = url.strip("\ufeff \t\r\n") if isinstance(url, str) else ""
        if len(url) > MAX_URL_LENGTH or not url.isprintable() or " " in url or "\\" in url:
            raise InvalidURL(
                f"a URL holds no spaces, backslashes or invisible marks, and at most {MAX_URL_LENGTH} characters"
            )
        try:
            parsed = URL(url)
            # yarl would rewrite escapes such as %2F, which breaks a URL that is itself signed.
            rest = quote(URL(url, encoded=True).raw_path_qs, safe=punctuation)
            host, port = (parsed.raw_host or "").rstrip("."), parsed.port
            host.encode("idna")  # This raises for a name that no resolver would take.
        except (ValueError, IndexError):
            raise InvalidURL("the URL's host or port is not valid") from None
        if parsed.scheme not in self._schemes or not host or not port or ("%" in host and ":" not in host):
            raise InvalidURL(f"the URL must start with {' or '.join(f'{s}://' for s in self._schemes)} and name a host")
        if parsed.raw_user or parsed.raw_password:
            raise InvalidURL("the URL must not hold a user name or password; the signature authenticates a delivery")
        literal = _literal(host)
        if literal and not self.allows(literal):
            refusal = InvalidURL(f"{literal} is not a public address")
            refusal.add_note("allow_networks makes exceptions")  # A customer is shown only the message.
            raise refusal
        if literal and not f".{host}".endswith(".localhost"):
            parsed = parsed.with_host(str(literal))
        url = f"{parsed.origin()}{rest}"
        if len(url) > MAX_URL_LENGTH:
            raise InvalidURL(f"once it is encoded, a URL holds at most {MAX_URL_LENGTH} characters")
        return url


@dataclass(frozen=True, slots=True)
class Proxy:
    """An HTTP proxy.

    header: the line that carries its credentials, or nothing.
    secrets: the forms in which its password could be echoed.
    """

    host: str
    port: int
    header: str = field(default="", repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def parse(cls, url: str) -> "Proxy":
        """Read a proxy's URL, or raise a `ConfigError` that does not quote it, since it may hold a password."""
        try:
            parts = urlsplit(url)
            host = (parts.hostname or "").encode("idna").decode()
            port = 80 if parts.port is None else parts.port
            has_more = parts.path.strip("/") or parts.query or parts.fragment
            is_valid = parts.scheme == "http" and host and port and " " not in host and not has_more
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ConfigError(
                "proxy must look like http://host:3128 or http://user:password@host:3128, "
                "with any / ? # or @ in the password percent-encoded"
            )
        if parts.username is None:
            return cls(host, port)
        token = b64encode(unquote_to_bytes(f"{parts.username}:{parts.password or ''}")).decode()
        return cls(host, port, f"Proxy-Authorization: Basic {token}\r\n", (token, unquote(parts.password or "")))


def check_proxy(url: object) -> str | None:
    """Return a proxy's URL without the space around it, or raise `ConfigError`. None is no proxy."""
    if url is None:
        return None
    text = check_text(url, "proxy", 1, MAX_URL_LENGTH)
    Proxy.parse(text)
    return text


def _literal(host: str) -> IPv4Address | IPv6Address | None:
    """Return the address that a host spells, in any form that resolvers accept: 0x7f.1, 2130706433, 0177.0.0.1."""
    if f".{host}".endswith(".localhost"):
        return IPv4Address("127.0.0.1")
    try:
        return IPv6Address(host) if ":" in host else IPv4Address(socket.inet_aton(host))
    except (ValueError, OSError):
        if ":" in host or host.rpartition(".")[2].isdigit():
            raise InvalidURL("the host is neither a name nor an address") from None
        return None
