"""Parses the settings of a model call from its arguments, in the spelling of any API, SDK or framework.

The result is for `Prompt.parameters`. Settings that the GenAI conventions do not name are listed in `EXTENSIONS`.
"""

import json
import re
from contextlib import suppress
from typing import Any

from otel_agent_replay.providers import gemini
from otel_agent_replay.providers.parts import as_list, present

EXTENSIONS = (
    "request.api",  # `responses`, for OpenAI's Responses API.
    "request.reasoning.budget",  # In tokens. 0 switches reasoning off, and `ADAPTIVE` leaves it to the model.
    "request.reasoning.summary",  # `auto`, `concise` or `detailed`.
    "request.tool_choice",  # `auto`, `none`, `required` or `{"name": NAME}`.
    "request.parallel_tool_calls",
    "request.strict_tools",  # Their names.
    "request.unknown",  # The names of the arguments that were not understood.
    "output.schema",  # `{"schema": SCHEMA}`, with any `name`, `description` and `strict`.
)
ADAPTIVE = -1

# The spellings of each setting whose value needs no conversion, and its types.
_NUMBER = (int, float)
_PLAIN: dict[str, tuple[str, tuple[type, ...]]] = {
    "temperature": ("temperature", _NUMBER),
    "top_p": ("top_p", _NUMBER),
    "top_k": ("top_k", _NUMBER),
    "max_tokens": ("max_completion_tokens max_output_tokens max_tokens num_predict", _NUMBER),
    "seed": ("seed random_seed", _NUMBER),
    "frequency_penalty": ("frequency_penalty", _NUMBER),
    "presence_penalty": ("presence_penalty", _NUMBER),
    "choice.count": ("n candidate_count", (int,)),
    "reasoning.level": ("reasoning_effort effort thinking_level think", (str,)),
    "parallel_tool_calls": ("parallel_tool_calls", (bool,)),
}
# Objects that only group settings.
_GROUPS = frozenset(
    """config generation_config inference_config additional_model_request_fields output_config thinking_config
    tool_config function_calling_config reasoning text model_kwargs extra_body options""".split()
)
# The prompt itself, and arguments that do not affect the answer.
_NOT_SETTINGS = re.compile(
    r"""messages|contents|input|prompt|system|system_instruction|instructions|tools|functions|model|model_(id|name)
    |previous_response_id|stream(ing|_options|_usage)?|store|include|(request_)?metadata|labels|user|safety_identifier
    |service_tier|prompt_cache_\w+|cache_control|keep_alive|timeout|max_retries|http_options|extra_(headers|query)
    |api_(key|base|version)|base_url|anthropic_version|automatic_function_calling|(azure_)?deployment(_name)?
    |_\w+|ls_\w+|is_\w+|context_window|num_output|system_role|self""",
    re.VERBOSE,
)
_TOOL_CHOICES = {"auto": "auto", "none": "none", "required": "required", "any": "required"}
_OUTPUT_TYPES = {"text": "text", "text/plain": "text"} | dict.fromkeys(
    ("json", "json_object", "json_schema", "application/json"), "json"
)


def read(arguments: dict[str, Any]) -> dict[str, Any]:
    unread = _flatten(arguments)
    settings = {f"request.{name}": _take(unread, *source) for name, source in _PLAIN.items()}
    if level := settings["request.reasoning.level"]:
        settings["request.reasoning.level"] = level.lower()
    settings["request.stop_sequences"] = as_list(_take(unread, "stop stop_sequences", (str, list))) or None
    settings["request.strict_tools"] = _strict_tools(unread.get("tools")) or None
    settings |= _reasoning(unread) | _tool_choice(unread) | _output(unread)
    settings["request.unknown"] = sorted(name for name in unread if not _NOT_SETTINGS.fullmatch(name)) or None
    return present(settings)


def _flatten(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that are set, out of their groups, with names in snake case."""
    flat: dict[str, Any] = {}
    for key, value in arguments.items():
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()
        if name in _GROUPS and isinstance(value, dict):
            flat |= _flatten(value)
        elif value not in (None, "", [], {}):
            flat[name] = value
    return flat


def _take(unread: dict[str, Any], spellings: str, types: tuple[type, ...]) -> Any:
    """Remove each spelling whose value has one of these types, and return the first one's value."""
    values = [unread.pop(name) for name in spellings.split() if type(unread.get(name)) in types]
    return values[0] if values else None


def _strict_tools(tools: Any) -> list[str]:
    objects = [tool for tool in as_list(tools) if type(tool) is dict]
    definitions = (tool.get("function") or tool.get("toolSpec") or tool for tool in objects)
    return [str(tool.get("name")) for tool in definitions if type(tool) is dict and tool.get("strict") is True]


def _reasoning(unread: dict[str, Any]) -> dict[str, Any]:
    budget, summary = _take(unread, "thinking_budget", (int,)), _take(unread, "summary", (str,))
    thinking = _take(unread, "thinking reasoning_config", (dict,)) or {}
    match thinking:
        case {"type": "enabled", "budget_tokens": int(tokens)}:
            budget = tokens
        case {"type": "adaptive" | "disabled" as kind}:
            budget = ADAPTIVE if kind == "adaptive" else 0
        case {"type": _}:
            unread["thinking"] = thinking
    if _take(unread, "include_thoughts", (bool,)) or thinking.get("display") == "summarized":
        summary = "auto"
    return {"request.reasoning.budget": budget, "request.reasoning.summary": summary}


def _tool_choice(unread: dict[str, Any]) -> dict[str, Any]:
    source = _take(unread, "tool_choice function_call mode", (str, dict))
    choice: Any = None
    match source:
        case {"function": {"name": str(name)}} | {"tool": {"name": str(name)}} | {"name": str(name)}:
            choice = {"name": name}
        case {"toolName": str(name)}:
            choice = {"name": name}
        case str(mode) | {"type": str(mode)}:
            choice = _TOOL_CHOICES.get(mode.lower())
        case dict():
            choice = _TOOL_CHOICES.get(next(iter(source)))
    match unread.get("allowed_function_names"):
        case [str(name)] if choice == "required":
            choice = {"name": name}
            del unread["allowed_function_names"]
    if source and not choice:
        unread["tool_choice"] = source
    is_serial = isinstance(source, dict) and source.get("disable_parallel_tool_use")
    return {"request.tool_choice": choice} | ({"request.parallel_tool_calls": False} if is_serial else {})


def _output(unread: dict[str, Any]) -> dict[str, Any]:
    source = _take(unread, "response_format output_format text_format format response_mime_type", (str, dict))
    if schema := _take(unread, "response_json_schema", (dict,)):
        source = {"schema": schema}
    elif schema := _take(unread, "response_schema", (dict,)):
        source = {"schema": gemini.json_schema(schema)}
    match source:
        case {"json_schema": dict(inner)} | {"structure": {"jsonSchema": dict(inner)}}:
            source = inner
        case {"type": "object" | "array"} | {"properties": dict()}:  # The schema alone.
            source = {"schema": source}
    match source:
        case {"schema": schema}:
            with suppress(ValueError):  # Bedrock takes it as text.
                schema = json.loads(schema) if isinstance(schema, str) else schema
            if isinstance(schema, dict):
                labels = present({key: source.get(key) for key in ("name", "description", "strict")})
                return {"output.type": "json", "output.schema": {"schema": schema, **labels}}
        case str(kind) | {"type": str(kind)} if kind in _OUTPUT_TYPES:
            return {"output.type": _OUTPUT_TYPES[kind]}
    if source:
        unread["response_format"] = source
    return {}
