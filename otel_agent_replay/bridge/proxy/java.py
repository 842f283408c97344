"""Leads a JVM to the proxy. It reads neither the proxy variables nor a PEM bundle, only its system properties."""

import hashlib
import re
import shlex
import shutil
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from otel_agent_replay.bridge.proxy.addresses import Address

STORE_FILE = "certificates.jks"
STORE = "javax.net.ssl.trustStore"
_PASSWORD = f"{STORE}Password"
# The command line overrides the first, and the second overrides the command line.
_WEAK_VARIABLE, _STRONG_VARIABLE = "JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS"
_OWN_PROXIES = ("http.proxyHost", "https.proxyHost", "socksProxyHost")
_JKS_MAGIC, _TRUSTED_ENTRY = b"\xfe\xed\xfe\xed", 2
# The start of a certificate in DER, with its length: two nested sequences, and then a version or a serial number.
_CERTIFICATE = re.compile(rb"\x30\x82(..)\x30(?:\x81.|\x82..)[\xa0\x02]", re.DOTALL)


def properties(environment: Mapping[str, str], command: Sequence[str]) -> dict[str, str]:
    """Return the system properties that a JVM gets from these variables and this command line."""

    def options(name: str) -> list[str]:
        with suppress(ValueError):  # The JVM refuses an unmatched quote too.
            return shlex.split(environment.get(name, ""))
        return []

    words = [*options(_WEAK_VARIABLE), *options("JDK_JAVA_OPTIONS"), *command, *options(_STRONG_VARIABLE)]
    return dict(word[2:].partition("=")[::2] for word in words if word.startswith("-D"))


def program(environment: Mapping[str, str], command: Sequence[str]) -> str:
    """Return the `java` that a command is likeliest to start, or ""."""
    named = [word for word in command if Path(word).name == "java"]
    homes = [f"{home}/bin/java"] if (home := environment.get("JAVA_HOME")) else []
    return next(filter(None, map(shutil.which, (*named, *homes, "java"))), "")


def roots(java: str, given: Mapping[str, str]) -> list[bytes]:
    """Return the certificates that a `java` with these properties trusts, in DER, or none if they cannot be read."""
    home = Path(java).resolve().parent.parent
    own = [home / jre / "lib/security" / name for name in ("jssecacerts", "cacerts") for jre in ("", "jre")]
    for store in [Path(given[STORE])] if STORE in given else own if java else []:
        with suppress(OSError, ValueError):
            return _read_store(store.read_bytes(), given.get(_PASSWORD, ""))
    return []


def _read_store(content: bytes, password: str) -> list[bytes]:
    """Only a PKCS #12 file with a password hides its certificates."""
    found = _CERTIFICATE.finditer(content)
    if plain := [content[start.start() : start.end(1) + int.from_bytes(start[1])] for start in found]:
        return plain
    from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

    store = pkcs12.load_pkcs12(content, password.encode())
    return [entry.certificate.public_bytes(Encoding.DER) for entry in (store.cert, *store.additional_certs) if entry]


def for_proxy(
    environment: Mapping[str, str],
    command: Sequence[str],
    proxy: Address,
    store: Path,
    trusted: list[bytes],
    *more: str,
) -> dict[str, str]:
    """Write a trust store of these certificates, and return the variable to set, with any `more` options.

    A JVM that has been given a proxy of its own is left alone.
    """
    given = properties(environment, command)
    if any(map(given.get, _OWN_PROXIES)):
        return {}
    store.write_bytes(_as_store(trusted, given.get(_PASSWORD, "changeit")))
    # An empty list of exceptions also sends loopback to the proxy.
    ours = {"http.nonProxyHosts": "", STORE: str(store)}
    for scheme in ("http", "https"):
        ours |= {f"{scheme}.proxyHost": proxy.host, f"{scheme}.proxyPort": str(proxy.port)}
    is_overridden = STORE in properties({**environment, _WEAK_VARIABLE: ""}, command)
    name = _STRONG_VARIABLE if is_overridden else _WEAK_VARIABLE
    options = shlex.join([*(f"-D{key}={value}" for key, value in ours.items()), *more])
    return {name: f"{environment.get(name, '')} {options}".lstrip()}


def _as_store(certificates: list[bytes], password: str) -> bytes:
    """Return a JKS file, which a JVM also reads where it expects PKCS #12. The password only protects its integrity."""
    entries = [
        struct.pack("!IH8sQH5sI", _TRUSTED_ENTRY, 8, b"%08d" % alias, 0, 5, b"X.509", len(certificate)) + certificate
        for alias, certificate in enumerate(certificates)
    ]
    content = b"".join([_JKS_MAGIC, struct.pack("!II", 2, len(entries)), *entries])
    signed = password.encode("utf-16-be") + b"Mighty Aphrodite" + content
    return content + hashlib.sha1(signed, usedforsecurity=False).digest()
