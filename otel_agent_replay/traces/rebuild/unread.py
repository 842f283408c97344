"""Finds the spans that were not understood: those that show a model call which is in no step.

It knows no dialect, only the words that instrumentations use, so it also notices an instrumentation that is new.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from otel_agent_replay.model.errors import UNREADABLE
from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.traces.dialects import fields, genai_events, missing_content
from otel_agent_replay.traces.rebuild.nodes import Node, Trace

# Both match a key in lower case, with its words joined by underscores.
_TOKENS_KEY = re.compile(
    r"(?:^|_)(?:(input|prompt|output|completion|total)_tokens?(?:_count)?"
    r"|(?:token_count|tokens|usage)_(input|prompt|output|completion|total))$"
)
_TEXT_KEY = re.compile(
    r"(?:^|_)(?:prompts?|completions?|(?:input|output|prompt|request|response)_messages)"
    r"(?:_\d+(?:_message)?_(?:content|text))?$"
    r"|^(?:gen_ai|genai|llm|ai)_(?:messages|input|output|request|response|response_text)$"
)
# Any function may have an output. It is taken for an answer only beside a model's name.
_OUTPUT_KEY = re.compile(r"(?:^|_)(?:outputs?|span_outputs|response|answer)(?:_(?:value|text|content|body|data))?$")
_MODEL_KEY = re.compile(r"(?!.*(?:embed|rank))(?:.*_)?model(?:_name|_id)?")
_NOT_CONTENT = re.compile(r"(?:^|_)(?:max|min|limit|budget|remaining|estimated?|cost|price|mcp|template|system)_")
_TEXT_EVENT = re.compile(r"gen_ai\.(?:choice|(?:user|assistant)\.message)")
_TEXT_FIELDS = ("content", "text", "parts", "message", "messages", "choices", "prompt")
_SIDES = {"prompt": "input", "completion": "output"}


@dataclass(slots=True)
class CallContent:
    """What a span holds of a model call."""

    tokens: Counter[str] = field(default_factory=Counter)  # By `input`, `output` and `total`.
    texts: list[str] = field(default_factory=list)
    # The texts under a key that any function's span may have, if the span names a model.
    outputs: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.tokens or self.texts or self.outputs)


def content_of(span: Span, logs: Sequence[LogRecord] = ()) -> CallContent:
    content, sources = CallContent(), [span.attributes]
    # LangSmith gives the inputs and outputs of any function the keys of a prompt and a completion.
    has_texts = str(span.attributes.get("langsmith.span.kind", "llm")).lower() == "llm"
    with suppress(*UNREADABLE):
        for name, body in genai_events.events(span, logs):
            sources.append(body)
            if _TEXT_EVENT.fullmatch(name):
                content.texts += _message_texts(body)
    names_model = any(_meaning(key) == "model" and fields.text(span.attributes, key) for key in span.attributes)
    for source in sources:
        for key in filter(_meaning, source):
            if (meaning := _meaning(key)) == "text":
                content.texts += _message_texts(source[key]) if has_texts else ()
            elif meaning == "any output":
                # A function that returns a list of messages builds a request, or keeps an agent's state.
                if names_model and "messages" not in fields.mapping(source[key]):
                    content.outputs += _message_texts(source[key])
            elif meaning != "model" and (count := fields.count(source, key)):
                content.tokens[meaning] = max(count, content.tokens[meaning])
    return content


def find(traces: list[Trace], steps: list[Node]) -> list[Span]:
    """Return the spans of a run whose content its steps do not account for."""
    calls = [node for node in steps if node.parsed.kind == "model"]
    candidates = [
        (span, content)
        for trace in traces
        for span, logs in trace.spans_outside_calls(with_agents=not calls)
        if (content := content_of(span, logs))
    ]
    if not candidates:
        return []
    known = _KnownContent(traces, steps, calls)
    return [span for span, content in candidates if not known.accounts_for(span, content)]


class _KnownContent:
    def __init__(self, traces: list[Trace], steps: list[Node], calls: list[Node]) -> None:
        self._calls_under: dict[tuple[str, str], dict[Node, None]] = defaultdict(dict)
        for trace in traces:
            for node in trace.steps:
                if node.representative.parsed.kind == "model":
                    for ancestor in trace.ancestors(node.span):
                        self._calls_under[ancestor.trace_id, ancestor.span_id][node.representative] = None
        # A span that is not their parent may still report one of the calls, or all of them, while they are made.
        self._times_by_count: dict[tuple[str, int], list[tuple[int, int]]] = defaultdict(list)
        for group in filter(None, (calls, *([call] for call in calls))):
            times = min(call.span.start_ns for call in group), max(call.span.end_ns for call in group)
            for count in _tokens(group).items():
                self._times_by_count[count].append(times)
        self._texts = {_squeezed(text) for node in steps for text in _strings(_step_content(node))}
        self._all_text = "\0".join(self._texts)
        self._lacks_text = any(call.parsed.missing for call in calls)

    def accounts_for(self, span: Span, content: CallContent) -> bool:
        calls = list(self._calls_under.get((span.trace_id, span.span_id), ()))
        texts = map(_squeezed, content.texts if calls else content.texts + content.outputs)
        has_texts = (bool(calls) and self._lacks_text) or all(
            text in self._texts or text in self._all_text for text in texts
        )
        return has_texts and self._has_tokens(span, content.tokens, calls)

    def _has_tokens(self, span: Span, tokens: Counter[str], calls: list[Node]) -> bool:
        # Output comes first, since senders differ on whether input includes cached tokens.
        side = next((side for side in ("output", "input", "total") if side in tokens), None)
        if side is None:
            return True
        if any(start < span.end_ns and span.start_ns < end for start, end in self._times_by_count[side, tokens[side]]):
            return True
        is_uncounted = any(not call.parsed.exchange.reply.usage and not call.has_failed for call in calls)
        return is_uncounted or tokens[side] <= _tokens(calls)[side]


@lru_cache(maxsize=4096)
def _meaning(key: str) -> str:
    """Return `text`, `model`, `any output`, the side whose tokens the key counts, or nothing."""
    words = re.sub(r"[.\- ]|(?<=[a-z])(?=[A-Z])", "_", str(key)).lower()
    if _NOT_CONTENT.search(words):
        return ""
    if match := _TOKENS_KEY.search(words):
        side = match[1] or match[2]
        return _SIDES.get(side, side)
    if _TEXT_KEY.search(words):
        return "text"
    return "model" if _MODEL_KEY.fullmatch(words) else "any output" if _OUTPUT_KEY.search(words) else ""


def _message_texts(value: Any) -> Iterator[str]:
    """Yield the words of a text or of messages, without their roles, ids and settings."""
    pending = [value]
    while pending:
        item = _decoded(pending.pop())
        if isinstance(item, dict):
            pending += (item[name] for name in _TEXT_FIELDS if name in item)
        elif isinstance(item, list):
            pending += item
        elif isinstance(item, str) and item.strip() and not missing_content.withheld_cause(item):
            yield item


def _tokens(calls: list[Node]) -> Counter[str]:
    usages = [call.parsed.exchange.reply.usage for call in calls]
    tokens = Counter({side: sum(usage.get(f"{side}_tokens", 0) for usage in usages) for side in ("input", "output")})
    tokens["total"] = tokens.total()
    return tokens


def _step_content(node: Node) -> list[Any]:
    prompt, reply = node.parsed.exchange.prompt, node.parsed.exchange.reply
    return [prompt.system_instructions, prompt.messages, reply.messages, node.parsed.content]


def _strings(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), str):
            yield item
        if isinstance(item := _decoded(item), dict | list):
            pending += item.values() if isinstance(item, dict) else item


def _decoded(value: Any) -> Any:
    return fields.decode_structure(value) if isinstance(value, str) else value


def _squeezed(text: str) -> str:
    return "".join(text.split())
