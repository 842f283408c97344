"""A server's address, as URLs and `Host` headers write it."""

import ipaddress
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"
DEFAULT_PORTS = {"http": 80, "https": 443}


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, authority: str, scheme: str = "http") -> "Address":
        """Raises `ValueError` if the text names no host, or an invalid port."""
        parts = urlsplit(f"//{authority}")
        if not parts.hostname:
            raise ValueError(f"{authority!r} names no host")
        return cls(parts.hostname, parts.port or DEFAULT_PORTS[scheme])

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def authority(self, scheme: str) -> str:
        """Return the address without the scheme's default port."""
        return str(self).removesuffix(f":{DEFAULT_PORTS[scheme]}")

    def stand_in(self, port: int) -> "Address":
        """Return the address of this server's stand-in. It keeps the name, which a certificate may depend on."""
        return Address(self.host if self.host == "localhost" else LOOPBACK, port)

    @property
    def is_loopback(self) -> bool:
        address = ip_address(self.host)
        return self.host == "localhost" if address is None else address.is_loopback or address.is_unspecified


def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None
