"""Notes which key made each HMAC and each JWT."""

import binascii
from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks import checks
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.redact import origins, signatures

# More than this of what a request's HMAC signs is not described.
_MAX_MESSAGE_BYTES = 16 * 2**20


def _remember(signature: bytes, key: Any) -> None:
    if scopes.current() is not None and isinstance(key, str | bytes | bytearray):
        text = key if isinstance(key, str) else key.decode(errors="surrogateescape")
        signatures.remember(signature, lambda: origins.of_signing_key(text))


def install(hmac: ModuleType) -> None:
    # An HMAC has slots, so its key is kept in a subclass.
    class HMAC(hmac.HMAC):  # type: ignore[misc,name-defined]
        __module__, __qualname__ = "hmac", "HMAC"

        def __init__(self, key: bytes, msg: Any = None, digestmod: Any = "") -> None:
            self._otr_key, self._otr_message = key, bytearray()
            super().__init__(key, None, digestmod)
            if msg is not None:
                self.update(msg)

        def update(self, msg: Any) -> None:
            super().update(msg)
            if checks.is_watching() and len(self._otr_message) < _MAX_MESSAGE_BYTES:
                self._otr_message += memoryview(msg)

        def copy(self) -> Any:
            other = super().copy()
            other._otr_key, other._otr_message = self._otr_key, self._otr_message.copy()
            return other

        def digest(self) -> bytes:
            signature: bytes = super().digest()
            _remember(signature, self._otr_key)
            return checks.signed(signature, self._otr_key, self._otr_message)

        def hexdigest(self) -> str:
            return self.digest().hex()

    vars(hmac)["HMAC"] = HMAC

    @patch(hmac, "digest")
    def digest(original: Any, key: bytes, msg: Any, digest: Any) -> Any:
        _remember(signature := original(key, msg, digest), key)
        return checks.signed(signature, key, msg)


def install_pyjwt(jws: ModuleType) -> None:
    @patch(jws.PyJWS, "encode")
    def encode(original: Any, self: Any, payload: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
        token = original(self, payload, key, *args, **kwargs)
        if isinstance(token, str) and (start := token.rpartition(".")[2][:16]):
            _remember(binascii.a2b_base64(start.replace("-", "+").replace("_", "/") + "=="), key)
        return token

    vars(jws)["encode"] = jws._jws_global_obj.encode
