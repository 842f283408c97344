"""Requests and response heads in the one form that all clients share."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from inspect import CO_VARARGS, CO_VARKEYWORDS
from itertools import chain, islice
from types import FrameType
from typing import Any
from urllib.parse import quote, urlsplit

from otel_agent_replay import providers
from otel_agent_replay._agent.boundary import ActiveCall
from otel_agent_replay.model import callers
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.buffer import Buffer
from otel_agent_replay.model.call import BODY_LIMIT, Call
from otel_agent_replay.model.callers import Code
from otel_agent_replay.model.run import Kind
from otel_agent_replay.providers import noise, wire
from otel_agent_replay.redact import credentials, names, origins, placeholders, secrets, signatures

Headers = Iterable[tuple[str, str]]
BAGGAGE_PREFIX = "otr."

# These only forward a call that was made elsewhere.
_FORWARDING_PACKAGES = ("anyio", "asyncio", "concurrent", "contextlib", "otel_agent_replay", "threading")
_FORWARDING_METHODS = ("__aenter__", "__await__", "__enter__")
# These add no idempotency key, date or id of their own.
_PLAIN_CLIENTS = frozenset(
    ("aiohttp", "http", "httpcore", "httpx", "requests", "urllib", "urllib3", *_FORWARDING_PACKAGES)
)
_MAX_DEPTH = 4
_MAX_ITEMS = 100

_latest_credential: tuple[object, list[str]] = None, []


def is_recorded() -> bool:
    """Return whether a request made here is recorded. Check this before reading its body."""
    return scopes.current() is not None and not callers.is_telemetry()


def request(
    method: str,
    url: str,
    headers: Headers,
    body: bytes | Buffer,
    adapt: Callable[[Any], Any] | None = None,
    *,
    find_generated: bool = True,
) -> Call:
    """With `find_generated`, this thread's stack is searched for the headers that the agent itself gave."""
    pairs = [(name.lower(), value) for name, value in headers]
    signers = signatures.origins_in(url, pairs, b"" if isinstance(body, Buffer) else body)
    url = secrets.redact_url(url)
    fields = {"method": method, "url": url, **_request_headers(pairs, find_generated)}
    if signers:
        fields["credentials"].append(f"{signatures.ENTRY}: {' '.join(signers)}")
    kind: Kind = "model" if providers.identify(method, url) else "http"
    call = Call(kind, f"{method} {urlsplit(url).path or '/'}", fields, adapt=adapt)
    if call.kind == "model" and (keys := _credential_variables(pairs)):
        call.input["keys"] = keys
    if len(body) > BODY_LIMIT:
        call.missing = f"its request is over the limit of {BODY_LIMIT // 2**20} MiB"
    elif isinstance(body, Buffer):
        call.spilled_body = body
    else:
        call.body = secrets.redact_body(body, wire.header(pairs, "content-type"))
    return call


def _request_headers(pairs: list[tuple[str, str]], find_generated: bool) -> dict[str, Any]:
    """Split headers into ordinary ones, credentials and cookies with their origins, and those that a library added."""
    recorded: dict[str, str] = {}
    sent: list[str] = []
    for name, value in pairs:
        if _is_ordinary(name):
            recorded[name] = f"{recorded[name]}, {value}" if name in recorded else value
        elif name == "cookie":
            secrets.learn_sent(name, value)
            sent += (f"cookie {cookie}: {origin}" for cookie, origin in origins.of_cookies(value).items())
        elif names.is_credential_header(name):
            sent += _describe_credential(name, value)
        else:
            is_signature = names.is_signature(name) and names.parameter_holds_secret(name, value)
            is_redacted = is_signature or names.holds_secret(name, value) or noise.is_random_id(name, value)
            value = secrets.redact(name, value) if is_redacted else value
            recorded[name] = f"{recorded[name]}, {value}" if name in recorded else value
    described = {"headers": recorded, "credentials": sorted(sent)}
    if candidates := noise.may_be_generated(recorded):
        is_signed = "signature=" in wire.header(pairs, "authorization").lower()
        values = {name: recorded[name] for name in candidates}
        described["generated"] = _generated_headers(values, is_signed=is_signed) if find_generated else []
    return described


@lru_cache(maxsize=1024)
def _is_ordinary(name: str) -> bool:
    """Return whether a header's name alone shows that its value is recorded as it is."""
    return not (names.certainty(name) or names.is_signature(name) or noise.is_sometimes_generated(name))


def _describe_credential(name: str, value: str) -> list[str]:
    """Learn a credential, and return its header with its origin if it is the agent's. Most requests repeat one."""
    global _latest_credential
    subject, (latest_subject, described) = (name, value, secrets.version()), _latest_credential
    if subject != latest_subject:
        secrets.learn_sent(name, value)
        described = [f"{name}: {origins.of_header(name, value)}"] if _is_agent_credential(name, value) else []
        _latest_credential = subject, described
    return described


def _is_agent_credential(name: str, value: str) -> bool:
    """Return False for a credential that is empty, or that comes from the machine and may be absent in a replay."""
    is_empty = value.removeprefix("Bearer").strip() in ("", "None")
    return not (is_empty or noise.is_noisy_header(name) or secrets.is_ambient(value))


def _credential_variables(pairs: list[tuple[str, str]]) -> list[dict[str, str]]:
    likely = [(name, value) for name, value in pairs if not _is_ordinary(name) and names.is_likely(name)]
    return [key for pair in likely for key in _credential_variable(*pair)]


def _credential_variable(header: str, value: str) -> list[dict[str, str]]:
    """Return the environment variable that a credential came from, if any. A live fork sends it to the same server."""
    scheme, _, secret = value.strip().rpartition(" ")
    if known := credentials.known_values.get(secret):
        variable = known[0]
    elif credentials.PLACEHOLDER in secret and (placeholder := placeholders.PATTERN.fullmatch(secret)):
        variable = placeholder["kind"]
    else:
        return []
    is_plain_scheme = not scheme or (scheme.isalpha() and len(scheme) < 10)
    return [{"variable": variable, "header": header.lower(), "scheme": scheme}] if is_plain_scheme else []


def decode_headers(raw: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in raw]


def head(status: int, reason: str, headers: Headers) -> dict[str, Any]:
    redacted = credentials.redact_response_headers(headers, secrets.redact_response_header)
    return {"status": status, "reason": reason, "headers": redacted}


def head_bytes(status: int, reason: str, headers: Headers, minor_version: int = 1) -> bytes:
    """Serialize a response's head as it would arrive on a socket, for a client's own parser."""
    lines = [f"HTTP/1.{minor_version} {status} {reason}", *(f"{name}: {value}" for name, value in headers), "", ""]
    return "\r\n".join(lines).encode("latin-1", "replace")


def framed(chunk: bytes) -> bytes:
    """Frame a chunk in the chunked transfer encoding, where an empty chunk ends the body."""
    return b"%x\r\n%s\r\n" % (len(chunk), chunk)


def trace_headers(active_call: ActiveCall, present: Iterable[str]) -> dict[str, str]:
    """Return headers that make a recorded service join this trace, except those that the request already has."""
    scope, names = active_call.scope, {name.lower() for name in present}
    if not active_call.performs or not scope.run.trace_id:
        return {}
    headers = {"traceparent": f"00-{scope.run.trace_id}-{active_call.id}-01"}
    if scope.correlation and active_call.kind != "model":  # A user's ids are not sent to a model provider.
        pairs = (f"{BAGGAGE_PREFIX}{quote(key)}={quote(value, safe='')}" for key, value in scope.correlation.items())
        headers["baggage"] = ",".join(pairs)
    return {name: value for name, value in headers.items() if name not in names}


def _library_frames() -> Iterator[tuple[str, FrameType]]:
    """Yield the package and frame of each call beneath the agent's own code, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and callers.code_of(frame) is not Code.OWN:
        yield (frame.f_globals.get("__name__") or "").partition(".")[0], frame
        frame = frame.f_back


def _generated_headers(candidates: dict[str, str], *, is_signed: bool) -> list[str]:
    """Return the candidates that a library added, judging by the arguments of the agent's call.

    A signed request's date header is always generated along with the signature.
    """
    if not is_signed and all(package in _PLAIN_CLIENTS for package, _ in _library_frames()):
        return []
    arguments = _argument_strings()
    return [
        name for name, value in candidates.items() if value not in arguments or (is_signed and name.endswith("date"))
    ]


def _argument_strings() -> set[str]:
    """Return the strings in the arguments of the current library call, and in its client's `headers`."""
    outermost: FrameType | None = None
    for package, frame in _library_frames():
        if package not in _FORWARDING_PACKAGES and frame.f_code.co_name not in _FORWARDING_METHODS:
            outermost = frame
    if outermost is None:
        return set()
    code, variables = outermost.f_code, outermost.f_locals
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & (CO_VARARGS | CO_VARKEYWORDS)).bit_count()
    return {text for name in code.co_varnames[:count] for text in _strings_in(variables.get(name), _MAX_DEPTH)}


def _strings_in(value: Any, depth: int) -> list[str]:
    if isinstance(value, str | bytes):
        return [value if isinstance(value, str) else value.decode("latin-1")]
    if not depth:
        return []
    if isinstance(value, Mapping):
        items: Iterable[Any] = chain.from_iterable(value.items())
    elif isinstance(value, list | tuple):
        items = value
    else:  # Properties are not evaluated, since they could have side effects.
        state = getattr(value, "__dict__", {})
        items = [item for name, item in state.items() if name.endswith("headers") or name == "_client"]
    return [text for item in islice(items, _MAX_ITEMS) for text in _strings_in(item, depth - 1)]
