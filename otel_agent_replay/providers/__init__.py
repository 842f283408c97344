"""Model APIs: parses their HTTP bodies into messages, and writes messages back as HTTP bodies.

A new API is one module that implements `Api`, and one entry in `_APIS`.
"""

from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from otel_agent_replay.model import lazy_regex

if TYPE_CHECKING:
    from otel_agent_replay.model.messages import Prompt, Reply

# Patterns for the end of the URL's path, so that Azure, gateways and compatible servers are covered too.
_APIS = {
    "anthropic_messages": (
        r"/v1/messages|/model/.+/invoke(-with-response-stream)?"
        r"|/publishers/anthropic/models/(?!count-tokens)[^/]+:(raw|streamRaw)Predict"
    ),
    "bedrock_converse": r"/model/.+/converse(-stream)?",
    "cohere_chat": r"/v2/chat",
    "cohere_chat_v1": r"/v1/chat",
    "cohere_embeddings": r"/v[12]/embed",
    "gemini": r":(generate|streamGenerate)Content",
    "gemini_embeddings": r":(embedContent|batchEmbedContents)|/models/[^/]*embedding[^/]*:predict",
    "gemini_interactions": r"/v1(alpha|beta1?)?(/projects/[^/]+/locations/[^/]+)?/interactions",
    "mistral_completions": r"/v1/(agents|fim)/completions",
    "mistral_conversations": r"/v1/conversations(/conv_[^/]+(/restart)?)?",
    "ollama_chat": r"/api/(chat|generate)",
    "ollama_embeddings": r"/api/embed(dings)?",
    "openai_chat": r"/chat/completions",
    "openai_embeddings": r"/embeddings",
    "openai_responses": r"/responses",
}
# Each starts with `/` or `:`, so the look-ahead spares trying them all at every other character.
_PATH = lazy_regex.pattern("(?=[/:])(?:{})/?$".format("|".join(f"(?P<{name}>{path})" for name, path in _APIS.items())))
# The APIs whose calls can run in the background. The response is then fetched from `PATH/ID`.
_BACKGROUND_APIS = ("gemini_interactions", "openai_responses")


class Api(Protocol):
    """What the module of one model API defines."""

    OPERATION: str
    PROVIDER: str

    def read_prompt(self, request: dict[str, Any], url: str) -> "Prompt":
        """Parse a request. Raise if it has another shape, since any service may have a path like this API's."""

    def read_reply(self, response: dict[str, Any]) -> "Reply": ...

    def join_stream(self, events: list[Any]) -> dict[str, Any]:
        """Return the non-streamed response that the events add up to, even if truncated. Only if the API streams."""

    def write_reply(self, reply: "Reply", request: dict[str, Any], url: str) -> dict[str, Any]:
        """Return the non-streamed response for a reply that has an id and a model."""

    def split_stream(self, response: dict[str, Any], request: dict[str, Any]) -> list[Any]:
        """Return the events that add up to a non-streamed response. Only if the API streams."""

    def write_error(self, status: int, message: str) -> dict[str, Any]: ...


@lru_cache(maxsize=64)
def identify(method: str, url: str) -> str | None:
    """Return the name of the model API that a request uses, if any. Cheap enough for an agent's own thread."""
    match = _PATH.search(url.partition("?")[0].partition("#")[0]) if method == "POST" else None
    return match.lastgroup if match else None


def identify_fetch(method: str, url: str) -> str | None:
    """Return the name of the model API whose stored response a request fetches, if any."""
    name = identify("POST", url.partition("?")[0].rpartition("/")[0]) if method == "GET" else None
    return name if name in _BACKGROUND_APIS else None


def load(name: str) -> Api:
    return cast(Api, import_module(f"{__name__}.{name}"))
