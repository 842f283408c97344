"""The checks that a service makes of its caller's credentials. A replay repeats their outcomes without the keys."""

import binascii
from collections import deque
from contextlib import suppress
from types import ModuleType
from typing import Any

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.hooks import keys
from otel_agent_replay._agent.hooks.patching import patch, patch_native
from otel_agent_replay.model import callers
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.buffer import Buffer
from otel_agent_replay.model.checks import PASSED, Check, Method
from otel_agent_replay.model.scope import RunHandle, Scope
from otel_agent_replay.redact import inbound, origins, payloads, placeholders, secrets

_MAX_SIGNATURES, _MAX_SIGNATURES_OF_TASK = 32, 256
_MAX_TOKEN_BYTES = 128
_MAX_RESPONSE_BYTES = 2**20
_PUBLIC_KEYS = ("rsa.RSAPublicKey", "ec.ECPublicKey", "ed25519.Ed25519PublicKey", "ed448.Ed448PublicKey")


class Signature:
    """An HMAC that was computed while a request was served."""

    def __init__(self, scope: Scope, digest: bytes, key: str, content: str) -> None:
        self.scope, self.key, self.content = scope, key, content
        self.number = _count(scope, "signature")
        self.has_stand_in = False
        # Whether it is a keyed hash of the caller's token, which the service may look up or have read already.
        self.is_of_token = False
        self.digest = digest

    def spellings(self) -> tuple[str, ...]:
        standard = binascii.b2a_base64(self.digest, newline=False).decode()
        url_safe = standard.replace("+", "-").replace("/", "_")
        return self.digest.hex(), url_safe.rstrip("="), standard, url_safe, self.digest.hex().upper()

    def settle(self, stand_in: str) -> None:
        """Record the stand-in that this signature has, if any. In a replay, take on the recorded one."""
        is_hexadecimal = len(stand_in) == 2 * len(self.digest)
        live = stand_in.lower() if is_hexadecimal else payloads.decode_base64(stand_in).hex()
        if outcome := boundary.active().check(
            Check("signature", self.number, self.key, self.content, live), self.scope
        ):
            self.has_stand_in = True
            if not live:
                self.digest = bytes.fromhex(outcome)


class Checks:
    """What the checks of one request need to know."""

    def __init__(self, body: bytes | Buffer) -> None:
        self.body = body
        self.signatures: deque[Signature] = deque(maxlen=_MAX_SIGNATURES)
        # For a key that a library derived by hashing, the description of where it came from.
        self.derived_keys: dict[bytes, str] = {}

    def describe_key(self, key: bytes) -> str:
        for signature in list(self.signatures):
            if signature.digest == key:
                return f"{signature.key} {signature.content}"
        return self.derived_keys.get(key) or origins.describe_key(key.decode(errors="surrogateescape"))

    def describe_content(self, algorithm: str, message: bytes) -> str:
        """Describe signed content by what it was made of, since a replay has the request as it was redacted."""
        if not (text := inbound.signed_texts.get(message)):
            marked = message.replace(bytes(self.body), b"<body>") if 0 < len(self.body) <= len(message) else message
            text = secrets.without_known(marked.decode(errors="surrogateescape"))
            if any(
                payload.start < 2 for payload in payloads.find(f"{text[:4096]}.-")
            ):  # A token shows its own content.
                text = ""
        return algorithm + placeholders.checksum_of(text, 4)

    def signature_in(self, operands: list[bytes]) -> tuple[Signature, bytes, bytes] | None:
        """Return the latest signature that one of two operands holds, that operand, and the other."""
        for signature in reversed(list(self.signatures)):
            forms = signature.digest, *(spelling.encode() for spelling in signature.spellings())
            for computed, other in (operands, operands[::-1]):
                if any(form in computed for form in forms):
                    return signature, computed, other
        return None


def watch(run: RunHandle, body: bytes | Buffer) -> None:
    """Record or replay the checks that a request's run makes from now on."""
    run.checks = Checks(body)


def _current() -> tuple[Scope, Checks] | None:
    scope = scopes.current()
    return (scope, scope.run.checks) if scope is not None and scope.run.checks is not None else None


def is_watching() -> bool:
    return _current() is not None


def _count(scope: Scope, kind: str) -> int:
    count = scope.library_reads[kind] = scope.library_reads.get(kind, 0) + 1
    return count


def _as_bytes(value: Any) -> bytes:
    return value.encode(errors="replace") if isinstance(value, str) else bytes(value)


def signed(digest: bytes, key: Any, content: Any) -> bytes:
    """Return an HMAC as the service gets it. In a replay, one that the caller presented is its stand-in."""
    if (current := _current()) is None:
        return digest
    scope, checks = current
    if scope.library_reads.get("signature", 0) >= _MAX_SIGNATURES_OF_TASK:  # Such as the rounds of a password's hash.
        return digest
    with scopes.muted():
        message = bytes(content)
        description = checks.describe_content(f"HMAC{len(digest) * 8}", message)
        signature = Signature(scope, digest, checks.describe_key(bytes(key)), description)
        known = secrets.presented.known
        stand_in = next((known[form][1] for form in signature.spellings() if form in known), "")
        if len(message) <= _MAX_TOKEN_BYTES and message not in inbound.signed_texts:
            text = message.decode("latin-1")
            signature.is_of_token = placeholders.has_stand_in(clean := secrets.without_presented(text))
            if clean != text and not stand_in:
                stand_in = inbound.stand_in(digest.hex())
        signature.settle(stand_in)
        checks.signatures.append(signature)
    return signature.digest


def learn_given_out(cookies: list[str], headers: dict[str, str], body: Buffer) -> None:
    """Give a stand-in to each credential that a response gives out: a session's id, or a new token's signature."""
    if (current := _current()) is None:
        return
    with scopes.muted():
        inbound.learn_cookies_set(cookies)
        unsettled = [signature for signature in list(current[1].signatures) if not signature.has_stand_in]
        if not unsettled or len(body) > _MAX_RESPONSE_BYTES:
            return
        text = " ".join([*headers.values(), bytes(body).decode("latin-1")])
        for signature in unsettled:
            if form := next((form for form in signature.spellings() if form in text), None):
                secrets.given_out.append(form)
                signature.settle(inbound.stand_in(form))


def _decide(scope: Scope, method: Method, key: str, content: str, has_passed: bool) -> bool:
    check = Check(method, _count(scope, "comparison"), key, content, PASSED if has_passed else "")
    return bool(boundary.active().check(check, scope))


def _compare(original: Any, a: Any, b: Any, /) -> Any:
    is_equal = original(a, b)
    if not is_watching() or callers.caller()[0] is callers.Code.HOUSEKEEPING:
        return is_equal
    return compared(_as_bytes(a), _as_bytes(b), is_equal)


def compared(a: bytes, b: bytes, is_equal: bool) -> bool:
    """Return the outcome of a constant-time comparison as the service gets it."""
    if (current := _current()) is None:
        return is_equal
    with scopes.muted():
        return _decide_comparison(*current, [a, b], is_equal)


def verified(key: bytes | str, algorithm: str, content: bytes, has_passed: bool) -> bool:
    """Return the outcome of a signature's verification. The key is a secret, or a public key's fingerprint."""
    if (current := _current()) is None:
        return has_passed
    scope, checks = current
    with scopes.muted():
        origin = checks.describe_key(key) if isinstance(key, bytes) else key
        return _decide(scope, "verification", origin, checks.describe_content(algorithm, content), has_passed)


def _decide_comparison(scope: Scope, checks: Checks, operands: list[bytes], is_equal: bool) -> bool:
    if found := checks.signature_in(operands):
        signature, computed, other = found
        if signature.is_of_token:
            return _decide(scope, "verification", signature.key, signature.content, is_equal)
        if signature.has_stand_in:
            return _decide(scope, "match", signature.key, signature.content, is_equal)
        # The other side is stored data, such as a session's signature in a database.
        content = f"{signature.content} {len(computed)}{placeholders.checksum_of(other.decode('latin-1'))}"
        return _decide(scope, "verification", signature.key, content, is_equal)
    texts = [secrets.without_known(operand.decode(errors="surrogateescape")) for operand in operands]
    known = [match for text in texts for match in placeholders.PATTERN.finditer(text)]
    if named := [match for match in known if placeholders.is_named(match["kind"])]:
        return _decide(scope, "match", named[0][0], "", is_equal)
    presented = next(filter(placeholders.has_stand_in, texts), "")
    return _decide(scope, "comparison", "", presented and placeholders.checksum_of(presented), is_equal)


def install(module: ModuleType) -> None:
    """Hook `compare_digest` in `hmac` or in `secrets`."""
    if hasattr(module, "compare_digest") and not hasattr(module.compare_digest, "__wrapped__"):
        patch(module, "compare_digest")(_compare)


def _derived(key: bytes, secret: Any, salt: Any) -> None:
    if current := _current():
        with scopes.muted():
            salted = placeholders.checksum_of(repr(salt), 4)
            current[1].derived_keys[key] = f"{current[1].describe_key(_as_bytes(secret))} salt{salted}"


def install_itsdangerous(signer: ModuleType) -> None:
    @patch(signer.Signer, "derive_key")
    def derive_key(original: Any, self: Any, secret_key: Any = None) -> Any:
        key = original(self, secret_key)
        _derived(key, self.secret_key if secret_key is None else secret_key, (self.salt, self.key_derivation))
        return key


def install_django(crypto: ModuleType) -> None:
    @patch(crypto, "salted_hmac")
    def salted_hmac(original: Any, key_salt: Any, value: Any, secret: Any = None, **options: Any) -> Any:
        mac = original(key_salt, value, secret, **options)
        if key := getattr(mac, "_otr_key", None):
            _derived(key, crypto.settings.SECRET_KEY if secret is None else secret, _as_bytes(key_salt))
        return mac


def install_public_keys(bindings: ModuleType) -> None:
    """Hook the `verify` methods of the public keys of `cryptography`."""

    def verify(original: Any, self: Any, signature: Any, data: Any, *args: Any, **kwargs: Any) -> None:
        if not is_watching():
            return original(self, signature, data, *args, **kwargs)  # type: ignore[no-any-return]
        from cryptography.exceptions import InvalidSignature

        has_passed = False
        with scopes.muted():
            with suppress(InvalidSignature):
                original(self, signature, data, *args, **kwargs)
                has_passed = True
            scheme = (getattr(part, "algorithm", part) for part in (*args, *kwargs.values()))
            algorithm = "+".join(type(part).__name__ for part in scheme)
            key = keys.fingerprint(self)
        if not verified(key, algorithm, bytes(data), has_passed):
            raise InvalidSignature
        return None

    for path in _PUBLIC_KEYS:
        module, _, name = path.partition(".")
        patch_native(getattr(bindings.openssl, module), f"{name}.verify", verify)


def install_jose(backend: ModuleType) -> None:
    """Have python-jose verify an HMAC through `hmac`, as it does without `cryptography`, whose HMAC hides its key."""

    @patch(backend.CryptographyHMACKey, "verify")
    def verify(original: Any, self: Any, msg: Any, sig: Any) -> Any:
        if not is_watching():
            return original(self, msg, sig)
        import hmac

        return hmac.compare_digest(_as_bytes(sig), hmac.digest(self.prepared_key, _as_bytes(msg), self._hash_alg.name))
