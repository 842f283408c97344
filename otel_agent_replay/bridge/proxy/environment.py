"""The variables that lead an agent's clients to the proxy, and make them trust it."""

import base64
import errno
import re
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from otel_agent_replay.bridge.proxy.addresses import LOOPBACK, Address

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
# The proxy applies the user's own exceptions when it connects. With this value, clients make none.
_NO_EXCEPTIONS = dict.fromkeys(("no_proxy", "NO_PROXY"), "otr.invalid")
_BUNDLE_VARIABLES = """
    SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO DENO_CERT CARGO_HTTP_CAINFO
""".split()
# The clients that read these fall back on SSL_CERT_FILE, so they are changed only if they are set.
_OPTIONAL_BUNDLE_VARIABLES = "AWS_CA_BUNDLE NIX_SSL_CERT_FILE PIP_CERT HTTPLIB2_CA_CERTS".split()
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")

_URL = re.compile(r"(?i)(?P<scheme>https?)://(?:[^/@\s]*@)?(?P<authority>[\w.:\[\]-]+)(?:[/?#]\S*)?")
_BARE_ADDRESS = re.compile(r"(?P<scheme>)(?P<authority>[\w.:\[\]-]+:\d+)")
_NOT_THE_AGENTS = re.compile(r"(?i)(OTEL|OTR|npm|PIP|UV)_.*|.*PROXY")
# Such a variable may tell the agent where to listen, or where others reach it.
_MAY_BE_OWN_ADDRESS = re.compile(r"(?i)HOST|LISTEN|BIND|ADDR|PUBLIC|CALLBACK|REDIRECT|ORIGIN|ASPNETCORE|APP_URL")


def for_proxy(environment: Mapping[str, str], proxy: Address, bundle: Path) -> dict[str, str]:
    """Return the variables to set. `bundle` is the file of the certificates to trust."""
    bundles = [*_BUNDLE_VARIABLES, *filter(environment.get, _OPTIONAL_BUNDLE_VARIABLES)]
    return dict.fromkeys(_PROXY_VARIABLES, f"http://{proxy}") | _NO_EXCEPTIONS | dict.fromkeys(bundles, str(bundle))


def trusted_certificates(environment: Mapping[str, str]) -> bytes:
    """Return what clients trust without the proxy: the system's bundle, and any that the variables name."""
    files = [environment.get(name) for name in (*_BUNDLE_VARIABLES, *_OPTIONAL_BUNDLE_VARIABLES)]
    if not environment.get("SSL_CERT_FILE"):
        import ssl

        import certifi

        files.append(ssl.get_default_verify_paths().cafile or certifi.where())
    certificates: list[bytes] = []
    for file in dict.fromkeys(filter(None, files)):
        with suppress(OSError):
            certificates += _CERTIFICATE.findall(Path(file).read_bytes())
    return b"".join(certificate + b"\n" for certificate in dict.fromkeys(certificates))


def as_der(bundle: bytes) -> Iterator[bytes]:
    for certificate in _CERTIFICATE.findall(bundle):
        with suppress(ValueError):  # A damaged one must not keep the agent from starting.
            yield base64.b64decode(certificate.split(b"-----")[2])


def loopback_servers(environment: Mapping[str, str]) -> dict[str, Address]:
    """Return the loopback server that each variable names. Go and others skip a proxy for those."""
    return {
        name: server
        for name, value in environment.items()
        if (server := server_in(name, value)) and server.is_loopback and not _NOT_THE_AGENTS.fullmatch(name)
        if not _MAY_BE_OWN_ADDRESS.search(name) or _is_in_use(server.port)
    }


def server_in(name: str, value: str) -> Address | None:
    with suppress(ValueError):
        if match := _address_in(name, value):
            return Address.parse(match["authority"], match["scheme"].lower() or "http")
    return None


def with_address(name: str, value: str, address: str) -> str:
    """Return a variable's value with another server's address."""
    match = _address_in(name, value)
    return value[: match.start("authority")] + address + value[match.end("authority") :] if match else value


def written_address(name: str, value: str) -> str:
    match = _address_in(name, value)
    return match["authority"] if match else ""


def _address_in(name: str, value: str) -> re.Match[str] | None:
    """Any other address without a scheme may be a database's."""
    return _URL.fullmatch(value) or (_BARE_ADDRESS.fullmatch(value) if name == "OLLAMA_HOST" else None)


def _is_in_use(port: int) -> bool:
    with socket.socket() as probe:
        # Else the closed connections of the agent's last run would count. On BSD it would hide a server too.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform == "linux")
        try:
            probe.bind((LOOPBACK, port))
        except OSError as error:
            return error.errno == errno.EADDRINUSE
    return False
