"""The providers' URLs, and which API key may be sent to which server."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.run import Run
from otel_agent_replay.redact.credentials import PLACEHOLDER
from otel_agent_replay.runner.forks import aws

# The variable for a server that has no key of its own.
_FALLBACK_VARIABLE = "OTR_API_KEY"


@dataclass(frozen=True, slots=True)
class Key:
    """An environment variable, and how its value is sent."""

    variable: str
    header: str = "authorization"
    scheme: str = "Bearer"

    def headers(self, url: str, body: bytes) -> dict[str, str]:
        """Return the headers that authenticate a request, or an empty dict if the key is not set."""
        if self == _AWS_SIGNATURE:
            return aws.signature_headers(url, body)
        value = os.environ.get(self.variable, "").strip()
        return {self.header: f"{self.scheme} {value}".lstrip()} if value else {}


_AWS_SIGNATURE = Key(aws.CREDENTIALS, scheme="AWS4-HMAC-SHA256")


@dataclass(frozen=True, slots=True)
class Provider:
    variables: tuple[str, ...]
    # A pattern for the hosts that the provider itself runs. Only these get its variables.
    hosts: str = ""
    header: str = "authorization"
    # In the form that its SDK takes.
    base_url: str = ""
    # Tried after the variables, and sent in a form of their own.
    other_keys: tuple[Key, ...] = ()

    def key(self, variable: str) -> Key:
        return Key(variable, self.header, "Bearer" if self.header == "authorization" else "")

    def serves(self, url: str) -> bool:
        address = urlsplit(url)
        return address.scheme == "https" and bool(re.fullmatch(self.hosts, address.hostname or "?"))


_GEMINI = Provider(
    ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    r"generativelanguage\.googleapis\.com",
    "x-goog-api-key",
    "https://generativelanguage.googleapis.com",
)
_PROVIDERS = {
    "openai": Provider(("OPENAI_API_KEY",), r"(\w+\.)?api\.openai\.com", base_url="https://api.openai.com/v1"),
    "anthropic": Provider(("ANTHROPIC_API_KEY",), r"api\.anthropic\.com", "x-api-key", "https://api.anthropic.com"),
    "gcp.gemini": _GEMINI,
    "gcp.gen_ai": _GEMINI,
    "azure.ai.openai": Provider(
        ("AZURE_OPENAI_API_KEY",),
        r"[\w-]+\.(openai|cognitiveservices)\.azure\.com",
        "api-key",
        other_keys=(Key("AZURE_OPENAI_AD_TOKEN"),),
    ),
    "azure.ai.inference": Provider(
        ("AZURE_OPENAI_API_KEY",),
        r"[\w-]+\.services\.ai\.azure\.com",
        "api-key",
        other_keys=(Key("AZURE_OPENAI_AD_TOKEN"), Key("ANTHROPIC_FOUNDRY_API_KEY", "x-api-key", "")),
    ),
    "aws.bedrock": Provider(("AWS_BEARER_TOKEN_BEDROCK",), aws.HOSTS, other_keys=(_AWS_SIGNATURE,)),
    "cohere": Provider(
        ("CO_API_KEY", "COHERE_API_KEY"), r"api\.cohere\.(com|ai)", base_url="https://api.cohere.ai/compatibility/v1"
    ),
    "ollama": Provider(("OLLAMA_API_KEY",), r"ollama\.com"),
    "deepseek": Provider(("DEEPSEEK_API_KEY",), r"api\.deepseek\.com", base_url="https://api.deepseek.com"),
    "groq": Provider(("GROQ_API_KEY",), r"api\.groq\.com", base_url="https://api.groq.com/openai/v1"),
    "mistral_ai": Provider(("MISTRAL_API_KEY",), r"api\.mistral\.ai", base_url="https://api.mistral.ai/v1"),
    "x_ai": Provider(("XAI_API_KEY",), r"api\.x\.ai", base_url="https://api.x.ai/v1"),
}


def provider(name: str) -> Provider:
    return _PROVIDERS.get(name or "openai", Provider(()))


def owner(url: str) -> str | None:
    """Return the name of the provider that runs a URL's host, if its keys may go there."""
    return next((name for name, known in _PROVIDERS.items() if known.serves(url)), None)


def origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"


def recorded(run: Run) -> dict[str, list[Key]]:
    """Return the keys that the run sent to each model server, by origin. A variable that it never read is left out."""
    placeholders = " ".join(filter(None, run.environment.values()))
    by_origin: dict[str, dict[str, Key]] = {}
    for step in run.steps:
        if step.kind != "model" or step.exchange:
            continue
        request = step.http.request
        if "x-amz-date" in request["headers"]:
            by_origin[origin(request["url"])] = {_AWS_SIGNATURE.header: _AWS_SIGNATURE}
            continue
        for key in (Key(**fields) for fields in request.get("keys", ())):
            if key.variable in run.environment or f"{PLACEHOLDER}-{key.variable}-" in placeholders:
                by_origin.setdefault(origin(request["url"]), {})[key.header] = key
    return {server: list(by_header.values()) for server, by_header in by_origin.items()}


def headers(
    url: str, provider_name: str, recorded_keys: Sequence[Key] = (), *, body: bytes = b"", if_unset: str = ""
) -> dict[str, str]:
    """Return the headers for the best keys that may be sent to this URL. If none is set, raise any `if_unset` message.

    Best are the keys that the recording sent there, then the usual variables of the provider that runs the host, then
    the fallback. `provider_name` only decides how a key is sent, since any server may implement a provider's API.
    """
    api = provider(provider_name)
    if api is _GEMINI and "/openai/" in url:  # Its OpenAI-compatible API takes the key as OpenAI does.
        api = provider("openai")
    host = _PROVIDERS.get(owner(url) or "", Provider(()))
    usual = [[key] for key in (*map(api.key, host.variables), *host.other_keys)]
    fallback = api.key(_FALLBACK_VARIABLE)
    if len(recorded_keys) == 1 and _AWS_SIGNATURE not in recorded_keys:
        fallback = replace(recorded_keys[0], variable=_FALLBACK_VARIABLE)
    choices = [recorded_keys, *usual, [fallback]]
    for keys in choices:
        if key_headers := {name: value for key in keys for name, value in key.headers(url, body).items()}:
            return key_headers
    is_keyless = provider_name == "ollama" and not recorded_keys and not usual
    if if_unset and not is_keyless:
        variables = " or ".join(dict.fromkeys(key.variable for keys in choices for key in keys))
        raise OtrError(f"{if_unset}. Set {variables}, or give --base-url for a server that needs none.")
    return {}


def without_secrets(text: bytes, key_headers: dict[str, str]) -> bytes:
    """Replace the credentials of these headers in a server's response."""
    for name, value in key_headers.items():
        if name != "x-amz-date":
            for secret in (value.rpartition(" ")[2], *re.findall(r"Credential=(\w+)", value)):
                text = text.replace(secret.encode(errors="replace"), PLACEHOLDER.encode())
    return text
