"""OpenLIT: the conventions' keys, with made-up defaults for settings, and prompts that leave out tool calls."""

from collections.abc import Sequence

from otel_agent_replay.model.messages import SYSTEM_ROLES, Part, parts_of
from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.traces.dialects import fields, genai, genai_events
from otel_agent_replay.traces.dialects.parsed_span import SIDES, ParsedSpan

REMEDY = "pass capture_message_content=True to openlit.init, and no max_content_length"
# What it writes for a setting that the request lacks. A temperature of 1 stays, since it shows that none was set.
_PLACEHOLDERS = {
    "request.max_tokens": -1,
    "request.seed": 0,
    "request.top_k": 1,
    "request.top_p": 1,
    "request.frequency_penalty": 0,
    "request.presence_penalty": 0,
    "request.stop_sequences": [],
    "output.type": "text",
}
_SCOPES_WITH_CALLS = ("anthropic", "azure_ai_inference", "google_ai_studio", "litellm", "ollama")
_SCOPES_WITHOUT_RESULTS = ("bedrock", "vertexai")


def claims(span: Span) -> bool:
    is_own = span.scope.startswith("openlit.") or span.attributes.get("telemetry.sdk.name") == "openlit"
    return is_own and genai.claims(span)


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    parsed = genai.read_standard(span, logs)
    if parsed is None or parsed.kind != "model" or parsed.is_embedding:
        return parsed
    prompt, answers = parsed.exchange.prompt, parsed.exchange.reply.messages
    parameters = prompt.parameters
    prompt.parameters = {name: value for name, value in parameters.items() if _PLACEHOLDERS.get(name) != value}
    if any(message["role"] in SYSTEM_ROLES for message in prompt.messages):
        prompt.system_instructions = []  # They are a copy.
    if not span.scope.endswith(_SCOPES_WITH_CALLS):
        parsed.omits.add("calls")
    if any(result["id"] is None for result in parts_of(prompt.messages, "tool_call_response")):
        parsed.omits.add("ids")
    written = fields.first(genai_events.attributes(span, logs), "gen_ai.input.messages", "gen_ai.prompt")
    if isinstance(fields.decode_structure(written), str) and parsed.exchange.operation == "chat":
        parsed.missing.setdefault("input", "flattened")
    has_calls = bool(parts_of(answers, "tool_call"))
    drops_results = parameters.get("request.api") == "responses" or span.scope.endswith(_SCOPES_WITHOUT_RESULTS)
    if drops_results if has_calls else any(answer.get("finish_reason") == "tool_call" for answer in answers):
        parsed.missing.setdefault("output", "tool_use")
    sent = [*prompt.system_instructions, *(part for message in prompt.messages for part in message["parts"])]
    for side, parts in zip(SIDES, (sent, parts_of(answers, "text")), strict=True):
        if any(map(_is_shortened, parts)):
            parsed.missing.setdefault(side, "shortened")
    return parsed


def _is_shortened(part: Part) -> bool:
    """Return whether `max_content_length` cut a text. Only the dots show it, after a round number of characters."""
    text = fields.text(part, "content", "response") or ""
    length = len(text.removesuffix("..."))
    return 0 < length < len(text) and (length % 10 == 0 or length % 32 == 0)
