"""What a model's name says about the requests that it takes."""

import re

_FAMILIES = {
    "claude": re.compile(r"claude"),
    "gemini": re.compile(r"gemini"),
    "openai": re.compile(r"(^|[/.:])(gpt-(?!oss)|chatgpt|codex|o\d(-|$))"),
}
_OPENAI_REASONER = re.compile(r"(^|[/.:])(o\d(-|$)|gpt-[5-9](?![\w.-]*-chat)|codex)")
# An ARN, or a vendor's model with or without the prefix of an inference profile.
_BEDROCK_ID = re.compile(
    r"arn:aws[\w-]*:bedrock:.*|([a-z-]+\.)?(ai21|amazon|anthropic|cohere|deepseek|meta|mistral|openai|qwen)\.[\w.:-]+"
)


def family(model: str | None) -> str | None:
    """Return `claude`, `gemini` or `openai`, or None for any other model."""
    return next((name for name, pattern in _FAMILIES.items() if pattern.search(model or "")), None)


def is_openai_reasoner(model: str) -> bool:
    return bool(_OPENAI_REASONER.search(model))


def is_bedrock_id(model: str | None) -> bool:
    return bool(_BEDROCK_ID.fullmatch(model or ""))


def has_fixed_sampling(model: str) -> bool:
    """Return whether the model refuses a temperature and the like."""
    return is_openai_reasoner(model) or bool(re.search(r"claude-(opus-4-[7-9](?!\d)|[a-z]+-[5-9])", model))


def has_no_reasoning(model: str) -> bool:
    return bool(re.match(r"(chat)?gpt-[34]", model))


def checks_signatures(model: str) -> bool:
    """Return whether the model refuses a tool call that comes back without its thought signature."""
    return bool(re.search(r"gemini-(?![12]\b)", model))
