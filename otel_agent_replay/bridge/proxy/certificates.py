"""The certificate authority of one run. Its key is never written to a file."""

import os
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from otel_agent_replay.bridge.proxy.addresses import ip_address

if TYPE_CHECKING:
    import ssl

_PEM = serialization.Encoding.PEM
# Some clients refuse a certificate that is valid for much longer.
_VALIDITY = timedelta(days=390)
_CURVE = ec.SECP256R1()


class Authority:
    def __init__(self, secret: int | None = None) -> None:
        """With the `secret` of another authority, this one's certificates are trusted wherever that one's are."""
        self._key = ec.derive_private_key(secret, _CURVE) if secret else ec.generate_private_key(_CURVE)
        self._key_id = x509.SubjectKeyIdentifier.from_public_key(self._key.public_key())
        # A name of its own keeps it apart from the authority of an enclosing run.
        self._name = x509.Name.from_rfc4514_string(f"CN=otr {self._key_id.digest.hex()[:16]}")
        self._contexts: dict[tuple[str, ...], ssl.SSLContext] = {}

    @property
    def secret(self) -> int:
        return self._key.private_numbers().private_value

    def certificate(self) -> bytes:
        signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        return self._issue(self._name, self._key, [x509.BasicConstraints(True, 0), signs_certificates])

    def server_context(self, hosts: tuple[str, ...]) -> "ssl.SSLContext":
        """Return the TLS settings of a server that has these names or IP addresses."""
        if hosts not in self._contexts:
            key = ec.generate_private_key(_CURVE)
            names = [x509.IPAddress(ip) if (ip := ip_address(host)) else x509.DNSName(host) for host in hosts]
            purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
            subject = x509.Name.from_rfc4514_string("O=otr")
            certificate = self._issue(subject, key, [x509.SubjectAlternativeName(names), purpose])
            key_text = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
            self._contexts[hosts] = _load(certificate, key_text)
        return self._contexts[hosts]

    def _issue(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, uses: list[x509.ExtensionType]) -> bytes:
        start = datetime.now(UTC) - timedelta(days=1)
        serial_number = x509.random_serial_number()
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), serial_number, start, start + _VALIDITY
        )
        key_ids = (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(self._key_id),
        )
        for extension in (*key_ids, *uses):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _load(certificate: bytes, key: bytes) -> "ssl.SSLContext":
    """`ssl` loads a key only from a path, so it is given those of two pipes."""
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    pipes = [os.pipe(), os.pipe()]
    try:
        for (_, writing), text in zip(pipes, (certificate, key), strict=True):
            with open(writing, "wb") as pipe:
                pipe.write(text)
        context.load_cert_chain(f"/dev/fd/{pipes[0][0]}", f"/dev/fd/{pipes[1][0]}")
    finally:
        for reading, _ in pipes:
            os.close(reading)
    return context
