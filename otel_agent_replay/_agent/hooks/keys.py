"""Lets a replayed agent parse a key for which it has only a placeholder."""

from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.hooks.reads import read_at
from otel_agent_replay.model import lazy_regex
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.redact import origins, placeholders

_FROM_STANDARD = bytes.maketrans(b"+/", b"-_")
_ENCODED_PLACEHOLDER = lazy_regex.pattern(rb"otr[-+]redacted[-+][\w+/-]{24,90}=*")

# For the fingerprint of each key that a replay has generated, that of the key which it replaces.
_recorded_fingerprints: dict[str, str] = {}
# The generated keys, by the latter.
_generated: dict[str, Any] = {}


def install_base64(base64: ModuleType) -> None:
    @patch(base64, "b64decode")
    def decode(original: Any, s: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(s, str | bytes) and s[:3] == ("otr" if isinstance(s, str) else b"otr"):
            data = s.encode(errors="replace") if isinstance(s, str) else s
            if _ENCODED_PLACEHOLDER.fullmatch(data):
                text = data.rstrip(b"=").translate(_FROM_STANDARD).decode()
                if origins.variable_of(text):
                    return (text + origins.DECODED).encode()
        return original(s, *args, **kwargs)


def fingerprint(public_key: Any) -> str:
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    return der_fingerprint(public_key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))


def der_fingerprint(public_key_info: bytes) -> str:
    actual = "public" + placeholders.checksum_of(public_key_info.hex(), 12)
    return _recorded_fingerprints.get(actual, actual)


def _generate_like(public_key: Any) -> Any:
    """Return a new private key, whose public half passes for this one."""
    from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

    if (recorded := fingerprint(public_key)) not in _generated:
        key: Any
        if isinstance(public_key, rsa.RSAPublicKey):
            key = rsa.generate_private_key(65537, public_key.key_size)
        elif isinstance(public_key, ec.EllipticCurvePublicKey):
            key = ec.generate_private_key(public_key.curve)
        else:
            is_ed448 = isinstance(public_key, ed448.Ed448PublicKey)
            key = (ed448.Ed448PrivateKey if is_ed448 else ed25519.Ed25519PrivateKey).generate()
        _generated[recorded], _recorded_fingerprints[fingerprint(key.public_key())] = key, recorded
    return _generated[recorded]


def install_private_keys(serialization: ModuleType) -> None:
    """Record the public half of a private key from a variable. A replay generates a key of the same type."""

    @patch(serialization, "load_pem_private_key")
    def load(original: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        name = origins.variable_of(data.decode("latin-1")) if isinstance(data, bytes) else ""
        if not name or scopes.current() is None:
            return original(data, *args, **kwargs)
        loaded = []

        def public_half() -> str:
            loaded.append(key := original(data, *args, **kwargs))
            encoding, layout = serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
            return str(key.public_key().public_bytes(encoding, layout).hex())

        public = read_at(name, "public key", public_half, incidental=True)
        if loaded:
            return loaded[0]
        with scopes.muted():
            return _generate_like(serialization.load_der_public_key(bytes.fromhex(public)))
