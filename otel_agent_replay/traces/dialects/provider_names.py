"""Converts any instrumentation's name for a provider to that of the GenAI conventions."""

from functools import lru_cache

from otel_agent_replay.providers import exchange

# The spellings of OpenInference, LangChain, LiteLLM, Pydantic AI, the Vercel AI SDK and the older conventions.
_SPELLINGS = {
    "aws.bedrock": "aws amazon bedrock amazon_bedrock aws_bedrock bedrock_converse anthropic_bedrock",
    "azure.ai.inference": "az.ai.inference azure_ai",
    "azure.ai.openai": "azure az.ai.openai azure_openai",
    "gcp.gemini": "google gemini google_genai google_gla google.generative_ai",
    "gcp.vertex_ai": "vertex vertexai vertex_ai vertex_ai_beta google_vertex google_vertexai google.vertex "
    "vertex.anthropic",
    "mistral_ai": "mistral mistralai",
    "x_ai": "xai",
}
_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in (name, *spellings.split())}
# Vercel appends the API to the provider, as in `openai.chat`.
_API_SUFFIXES = ("chat", "responses", "messages", "completion", "embedding", "embeddings")


@lru_cache(maxsize=256)
def standard(name: str | None, server: str | None = None) -> str:
    """Return a provider's standard name. A known `server`, as a host or URL, overrides the name of the SDK's vendor."""
    if server and (owner := exchange.host_provider(server if "://" in server else f"https://{server}/")):
        return owner
    name = (name or "").lower()
    vendor, _, suffix = name.rpartition(".")
    if vendor and suffix in _API_SUFFIXES:
        name = vendor
    return _NAMES.get(name.replace("-", "_"), name)
