"""Where a live call goes: its server, its API, and its URL for a given model."""

import os
import re
from dataclasses import dataclass
from urllib.parse import parse_qs, quote, urlsplit

from otel_agent_replay import providers
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.messages import Exchange
from otel_agent_replay.providers import exchange as exchanges
from otel_agent_replay.providers import openai_chat
from otel_agent_replay.providers.requests import models
from otel_agent_replay.runner.forks import aws, keys
from otel_agent_replay.traces.dialects import provider_names

_ANTHROPIC_VERSION = "2023-06-01"
_OPENAI_APIS = ("openai_chat", "openai_responses")
_OPENAI_PROVIDERS = {"openai", "azure.ai.openai", "azure.ai.inference"}
_API_VENDORS = {"openai_chat": "openai", "anthropic_messages": "anthropic", "bedrock_converse": "aws.bedrock"}
_GEMINI_PROVIDERS = ("gcp.gemini", "gcp.gen_ai")
# What follows the base URL that an SDK takes.
_API_PATH = re.compile(
    r"/(chat/completions|responses|embeddings|v1/messages|model/.+/[\w-]+"
    r"|api/(chat|generate|embed|embeddings)|v[12]/(chat|embed)|(agents|fim)/completions"
    r"|v1\w*/(models|tunedModels|projects|publishers)/.*|v1\w*/interactions)/?$"
)
_MODEL_IN_PATH = re.compile(
    r"(?<=/model/).+(?=/(invoke|converse)[\w-]*/?$)|(?<=/models/)[^/:]+(?=:\w+$)|(?<=/openai/deployments/)[^/]+"
)


@dataclass(frozen=True, slots=True)
class Endpoint:
    """An API at a server. The base URL is in the form that the provider's SDK takes."""

    provider: str
    api: str
    base_url: str

    @property
    def headers(self) -> dict[str, str]:
        return {"anthropic-version": _ANTHROPIC_VERSION} if self.api == "anthropic_messages" else {}

    @property
    def takes_versions(self) -> bool:
        return not self.provider.startswith("azure.") and _names_versions(self.url("model"))

    def url(self, model: str) -> str:
        if self.api == "bedrock_converse":
            return f"{self.base_url}/model/{quote(model, safe='')}/converse"
        if self.api in _OPENAI_APIS:
            path = "/responses" if self.api == "openai_responses" else "/chat/completions"
            return _openai_url(self.base_url, self.provider, path, model, None)
        name = quote(model.rpartition("/")[2], safe="@")
        if self.provider == "gcp.vertex_ai":
            vendor, action = ("google", "generateContent") if self.api == "gemini" else ("anthropic", "rawPredict")
            return _join(self.base_url, f"/v1/publishers/{vendor}/models/{name}:{action}")
        return _join(
            self.base_url, f"/v1beta/models/{name}:generateContent" if self.api == "gemini" else "/v1/messages"
        )


def for_trace(recorded: Exchange, other_model: str | None, base_url: str | None) -> Endpoint:
    """Return the endpoint for a transcript's call, which has no URL of its own."""
    recorded_model = recorded.prompt.model or recorded.reply.model
    provider, model = _provider_of_trace(recorded.provider, recorded_model), other_model or recorded_model
    api = _usual_api(provider, model)
    is_responses = recorded.prompt.parameters.get("request.api") == "responses"
    is_responses |= (recorded.reply.id or "").startswith("resp_")
    # Every compatible server has chat completions, and only some have the Responses API.
    is_other_server = base_url and other_model and models.family(other_model) != "openai"
    if api == "openai_chat" and is_responses and not is_other_server:
        api = "openai_responses"
    if base_url:
        base_url = base_url.rstrip("/")
        return _other_endpoint(api, provider, model, base_url) or Endpoint(_owner(base_url) or provider, api, base_url)
    if url := _usual_base_url(provider, model or ""):
        return Endpoint(provider, api, url.rstrip("/"))
    variable = {"aws.bedrock": ", or set AWS_REGION", "azure.ai.openai": ", or set AZURE_OPENAI_ENDPOINT"}
    raise OtrError(f"The trace does not say where {provider} is. Give --base-url{variable.get(provider, '')}.")


def for_other_model(url: str, provider: str, model: str, base_url: str | None) -> Endpoint | None:
    """Return the endpoint that serves `model`, or None if the agent's request can be sent as it is."""
    if not base_url and provider == "aws.bedrock" and "/model/" in url:
        base_url = url.partition("/model/")[0]
    api = providers.identify("POST", url) or ""
    return _other_endpoint(api, provider, model, base_url.rstrip("/")) if base_url else None


def without_provider(model: str | None, provider: str) -> str | None:
    """Return a model's name without the prefix by which LiteLLM and others choose the provider."""
    prefix, slash, name = (model or "").partition("/")
    # An OpenAI-compatible gateway may itself want the prefix.
    return name if slash and provider != "openai" and provider_names.standard(prefix) == provider else model


def _provider_of_trace(provider: str, model: str | None) -> str:
    """Return who served a call. Some instrumentations name the SDK's vendor, and some name no one."""
    if provider in ("", "anthropic") and models.is_bedrock_id(model):
        return "aws.bedrock"
    if provider in ("", "anthropic", *_GEMINI_PROVIDERS) and re.search(r"claude.*@", model or ""):
        return "gcp.vertex_ai"
    return provider or {"claude": "anthropic", "gemini": "gcp.gemini"}.get(models.family(model) or "", "openai")


def _other_endpoint(api: str, provider: str, model: str | None, base_url: str) -> Endpoint | None:
    """Return the endpoint at `base_url`, or None if it takes what `provider` takes in the recorded `api`."""
    owner, path = _owner(base_url), urlsplit(base_url).path
    is_other_vendor = owner not in (None, provider) and not {owner, provider} <= _OPENAI_PROVIDERS
    if "/openai/" in f"{path}/":
        served = "openai_chat"
    elif path.endswith("/anthropic"):
        served = "anthropic_messages"
    elif owner and is_other_vendor:
        served = _usual_api(owner, model)
    elif not owner and path.endswith("/v1"):
        # Only OpenAI's SDK takes a base URL that ends so, though some other clients of Claude and Gemini do.
        is_own_model = (api, models.family(model)) in (("anthropic_messages", "claude"), ("gemini", "gemini"))
        served = api if is_own_model and provider != "aws.bedrock" else "openai_chat"
    elif provider == "aws.bedrock" and models.is_bedrock_id(model) and not re.search("claude|^arn:", model or ""):
        served = "bedrock_converse" if api == "anthropic_messages" else api  # InvokeModel takes each vendor's own body.
    else:
        served = api
    if not is_other_vendor and (served == api or (served, api) == _OPENAI_APIS):
        return None
    return Endpoint(owner or _API_VENDORS[served], served, base_url)


def rebased(url: str, base_url: str, model: str | None) -> str | None:
    """Return the agent's URL at another server of the same API, or None if its path is not one that an SDK makes."""
    base_url, (path, mark, query) = base_url.rstrip("/"), url.partition("?")
    if (rest := _API_PATH.search(path)) is None:
        return None
    api = providers.identify("POST", url) or ""
    if not api.startswith(("openai_", "mistral_")):
        return _join(base_url, rest[0]) + mark + query
    api_version = next(iter(parse_qs(query).get("api-version", ())), None)
    provider = _owner(base_url) or (
        "azure.ai.openai" if api_version and "/openai/" in path else exchanges.host_provider(url)
    )
    new_url = _openai_url(base_url, provider or "", rest[0], openai_chat.deployment(url) or model or "", api_version)
    is_azure_query = api_version and "/openai/" in path
    return new_url if is_azure_query or "?" in new_url else new_url + mark + query


def with_model(url: str, model: str) -> str | None:
    """Return the URL with another model, or None if its path names none."""
    path, mark, query = url.partition("?")
    path, count = _MODEL_IN_PATH.subn(lambda _: quote(model.removeprefix("models/"), safe="@"), path, count=1)
    return path + mark + query if count else None


def takes_versions(recorded_url: str, url: str) -> bool:
    """Return whether a request may name the version that answered. An unknown server may be a proxy."""
    return _names_versions(url) and (_names_versions(recorded_url) or keys.owner(url) is not None)


def _names_versions(url: str) -> bool:
    """Return False where models have the platform's own names: at Azure, at Bedrock, and Claude at Vertex AI."""
    provider = exchanges.host_provider(url) or ""
    is_azure = provider.startswith("azure.") or (not provider and bool(re.search(r"/openai/v1/|[?&]api-version=", url)))
    return not (is_azure or provider == "aws.bedrock" or re.search(r"/model/.+/converse|/publishers/anthropic/", url))


def _owner(base_url: str) -> str | None:
    """Return the provider that runs a server, if it is a known one."""
    return keys.owner(base_url) or exchanges.host_provider(keys.origin(base_url))


def _usual_api(provider: str, model: str | None) -> str:
    if provider == "anthropic" or (provider == "gcp.vertex_ai" and models.family(model) == "claude"):
        return "anthropic_messages"
    if provider in (*_GEMINI_PROVIDERS, "gcp.vertex_ai"):
        return "gemini"
    return "bedrock_converse" if provider == "aws.bedrock" else "openai_chat"


def _usual_base_url(provider: str, model: str) -> str:
    if provider == "aws.bedrock":
        region = aws.region(model if model.startswith("arn:") else "")
        return f"https://bedrock-runtime.{region}.amazonaws.com" if region else ""
    if provider == "azure.ai.openai":
        return os.environ.get("AZURE_OPENAI_ENDPOINT", "")
    return keys.provider(provider).base_url


def _openai_url(base_url: str, provider: str, path: str, model: str, api_version: str | None) -> str:
    base_path = urlsplit(base_url).path
    if provider.startswith("azure.") and not base_path.endswith(("/v1", "/models")):
        api_version = api_version or os.environ.get("OPENAI_API_VERSION")
        root = base_url.partition("/openai/deployments/")[0].removesuffix("/openai") + "/openai"
        if not api_version or not api_version[0].isdigit():  # The v1 API needs no version.
            return f"{root}/v1{path}"
        deployment = "" if path == "/responses" else f"/deployments/{quote(model, safe='')}"
        return f"{root}{deployment}{path}?api-version={quote(api_version)}"
    # Other vendors' SDKs take the server's address alone.
    usual_path = "/v1" if provider == "ollama" else urlsplit(keys.provider(provider).base_url).path
    is_bare = not base_path and (provider not in ("", "openai") or keys.owner(base_url))
    return base_url + (usual_path if is_bare else "") + path


def _join(base_url: str, path: str) -> str:
    """Append a path, without its version if the base URL has one."""
    has_version = re.search(r"/v1\w*(/projects/.*)?$", urlsplit(base_url).path)
    return base_url + (re.sub(r"^/v1\w*(?=/)", "", path) if has_version else path)
