"""AutoGen: spans for agents and tools, which never hold content. Another instrumentation must trace the model."""

from otel_agent_replay.model.span import Span
from otel_agent_replay.traces.dialects import genai

REMEDY = "instrument the model's SDK too, with its content, since AutoGen itself records none"


def claims(span: Span) -> bool:
    return span.attributes.get("gen_ai.system") == "autogen"


read = genai.read_standard
