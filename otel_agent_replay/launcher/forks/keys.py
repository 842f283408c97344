"""Where each provider is, and how it is given a key."""

import os
from dataclasses import dataclass

# For a provider that is not listed, or in place of its usual variable.
ANY_KEY = "OTR_API_KEY"


@dataclass(frozen=True, slots=True)
class Provider:
    variables: tuple[str, ...]
    header: str = "authorization"
    # As its SDK takes it.
    base_url: str = ""

    def key_headers(self) -> dict[str, str]:
        key = next(filter(None, (os.environ.get(name, "").strip() for name in (ANY_KEY, *self.variables))), None)
        return {self.header: f"Bearer {key}" if self.header == "authorization" else key} if key else {}


_GEMINI = Provider(("GEMINI_API_KEY", "GOOGLE_API_KEY"), "x-goog-api-key", "https://generativelanguage.googleapis.com")
_PROVIDERS = {
    "openai": Provider(("OPENAI_API_KEY",), base_url="https://api.openai.com/v1"),
    "anthropic": Provider(("ANTHROPIC_API_KEY",), "x-api-key", "https://api.anthropic.com"),
    "gcp.gemini": _GEMINI,
    "gcp.gen_ai": _GEMINI,
    "azure.ai.openai": Provider(("AZURE_OPENAI_API_KEY",), "api-key"),
    "aws.bedrock": Provider(("AWS_BEARER_TOKEN_BEDROCK",)),
    "deepseek": Provider(("DEEPSEEK_API_KEY",), base_url="https://api.deepseek.com"),
    "groq": Provider(("GROQ_API_KEY",), base_url="https://api.groq.com/openai/v1"),
    "mistral_ai": Provider(("MISTRAL_API_KEY",), base_url="https://api.mistral.ai/v1"),
    "x_ai": Provider(("XAI_API_KEY",), base_url="https://api.x.ai/v1"),
}


def provider(name: str) -> Provider:
    return _PROVIDERS.get(name or "openai", Provider(()))
