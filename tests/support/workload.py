"""Seeded OTLP trace workloads for tests and benchmarks: `batches(spans(200))`.

Two shapes are produced:

* `agent`: 20 spans a trace (one `invoke_agent` root, ten `chat` spans, nine
  `execute_tool` spans). Every `chat` span repeats the conversation so far.
* `small`: 20 ordinary service spans a trace, each with ten short attributes.

Fifty traces are in flight at once and spans leave in order of their end time, so a
trace is spread over several batches and its root arrives last. The same arguments
always give the same bytes.
"""

import heapq
import itertools
import json
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

Mode = Literal["agent", "small"]
Attribute = str | bool | int | float | list[str]

MAX_BATCH_SPANS = 512
MAX_BATCH_BYTES = 4_000_000
SPANS_PER_SMALL_TRACE = 20
DEFAULT_START_NS = 1_798_156_800 * 10**9  # 2026-12-25T00:00:00Z

_ENVELOPE_BYTES = 1024  # room for the resource and the scope
_FRAMING_BYTES = 6  # a span's field tag and length prefix
_MS = 10**6
_MODELS = (("openai", "gpt-large"), ("openai", "gpt-small"), ("anthropic", "claude-mid"))
_TOOLS = ("search_docs", "read_file", "run_query", "fetch_ticket", "list_orders", "send_note")
_COMMON_WORDS = (
    "the of and to a in is that for it as with was on be by at this not are from or an "
    "but which have has can will if when all one more their each after into than then"
)


class Prose:
    """Invented text that compresses about as well as English (zstd: near 3 to 1).

    Words follow Zipf's law, and each word has a few favourite successors, which gives
    the short recurring phrases of real writing without long repeats.
    """

    def __init__(self, seed: int, vocabulary: int = 20_000) -> None:
        rng = random.Random(f"prose:{seed}")
        onsets = ["", "b", "c", "d", "f", "g", "h", "l", "m", "n", "p", "r", "s", "t", "v", "st"]
        vowels = ["a", "e", "i", "o", "u", "e", "ea", "ou"]
        codas = ["", "", "", "n", "r", "s", "t", "l"]
        words = dict.fromkeys(_COMMON_WORDS.split())
        while len(words) < vocabulary:
            syllables = rng.choice((1, 2, 2, 2, 3))
            word = "".join(rng.choice(onsets) + rng.choice(vowels) + rng.choice(codas) for _ in range(syllables))
            words[word] = None
        self._words = list(words)
        self._weights = list(itertools.accumulate(1 / (rank + 2) for rank in range(vocabulary)))
        self._successors = {word: self._draw(rng, 2) for word in self._words}

    def _draw(self, rng: random.Random, count: int) -> list[str]:
        return rng.choices(self._words, cum_weights=self._weights, k=count)

    def text(self, rng: random.Random, size: int) -> str:
        """Return exactly `size` characters, with some quotes, newlines and non-ASCII."""
        sentences: list[str] = []
        length = 0
        while length < size:
            words = self._draw(rng, rng.randint(6, 22))
            for i in range(1, len(words)):
                roll = rng.random()
                if roll < 0.5:
                    words[i] = self._successors[words[i - 1]][roll < 0.12]
            roll = rng.random()
            if roll < 0.15:
                words[-2] = str(rng.randrange(10_000))
            elif roll < 0.25:
                words[-2] = f'"{words[-2]}"'
            elif roll < 0.28:
                words[-2] += " \N{EM DASH}"
            sentence = " ".join(words).capitalize() + rng.choice((". ", ". ", ". ", ".\n"))
            sentences.append(sentence)
            length += len(sentence)
        return "".join(sentences)[:size]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _any_value(value: Attribute) -> AnyValue:
    if isinstance(value, str):
        return AnyValue(string_value=value)
    if isinstance(value, bool):
        return AnyValue(bool_value=value)
    if isinstance(value, int):
        return AnyValue(int_value=value)
    if isinstance(value, float):
        return AnyValue(double_value=value)
    result = AnyValue()
    result.array_value.values.extend(_any_value(item) for item in value)
    return result


def _key_values(attributes: Mapping[str, Attribute]) -> list[KeyValue]:
    return [KeyValue(key=key, value=_any_value(value)) for key, value in attributes.items()]


class _TraceBuilder:
    """Lays child spans end to end, then closes the root around them."""

    def __init__(self, rng: random.Random, start_ns: int) -> None:
        self._rng = rng
        self.trace_id = rng.randbytes(16)
        self._root_id = rng.randbytes(8)
        self._start_ns = self._now_ns = start_ns
        self._spans: list[Span] = []

    def child(
        self,
        name: str,
        kind: Span.SpanKind.ValueType,
        duration_ms: tuple[int, int],
        attributes: Mapping[str, Attribute],
    ) -> Span:
        start = self._now_ns + self._rng.randrange(1, _MS)
        self._now_ns = start + self._rng.randrange(duration_ms[0] * _MS, duration_ms[1] * _MS)
        span = Span(
            trace_id=self.trace_id,
            span_id=self._rng.randbytes(8),
            parent_span_id=self._root_id,
            name=name,
            kind=kind,
            start_time_unix_nano=start,
            end_time_unix_nano=self._now_ns,
            attributes=_key_values(attributes),
        )
        self._spans.append(span)
        return span

    def finish(self, name: str, kind: Span.SpanKind.ValueType, attributes: Mapping[str, Attribute]) -> list[Span]:
        root = Span(
            trace_id=self.trace_id,
            span_id=self._root_id,
            name=name,
            kind=kind,
            start_time_unix_nano=self._start_ns,
            end_time_unix_nano=self._now_ns + _MS,
            attributes=_key_values(attributes),
        )
        return [*self._spans, root]


class Agent:
    """One agent: a system prompt and tool definitions that all of its traces share."""

    def __init__(self, seed: int, turns: int) -> None:
        rng = random.Random(f"agent:{seed}")
        self._turns = turns
        self._prose = prose = Prose(seed)
        self._system = _json([{"type": "text", "content": prose.text(rng, 2000)}])
        self._tools = _json(
            [
                {
                    "type": "function",
                    "name": name,
                    "description": prose.text(rng, 220),
                    "parameters": {
                        "type": "object",
                        "properties": {
                            "query": {"type": "string", "description": prose.text(rng, 70)},
                            "limit": {"type": "integer"},
                        },
                        "required": ["query"],
                    },
                }
                for name in _TOOLS
            ]
        )

    def _text_part(self, rng: random.Random, low: int, high: int) -> dict[str, object]:
        return {"type": "text", "content": self._prose.text(rng, rng.randint(low, high))}

    def trace(self, rng: random.Random, start_ns: int) -> list[Span]:
        """Return one run's spans in the order in which they end."""
        builder = _TraceBuilder(rng, start_ns)
        provider, model = rng.choice(_MODELS)
        shared: dict[str, Attribute] = {
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model,
            "gen_ai.conversation.id": f"conv_{rng.randbytes(8).hex()}",
        }
        history = [_json({"role": "user", "parts": [self._text_part(rng, 100, 600)]})]
        output = "[]"
        for turn in range(1, self._turns + 1):
            last = turn == self._turns
            tool, call_id = rng.choice(_TOOLS), f"call_{rng.randbytes(10).hex()}"
            arguments = {"query": self._prose.text(rng, 60), "limit": rng.randint(1, 50)}
            call = {"type": "tool_call", "id": call_id, "name": tool, "arguments": arguments}
            parts = [self._text_part(rng, 400, 1500)] if last else [self._text_part(rng, 60, 300), call]
            reply = {"role": "assistant", "parts": parts}
            reason = "stop" if last else "tool_call"
            prompt = f"[{','.join(history)}]"
            output = _json([{**reply, "finish_reason": reason}])
            builder.child(
                f"chat {model}",
                Span.SPAN_KIND_CLIENT,
                (400, 4000),
                {
                    "gen_ai.operation.name": "chat",
                    **shared,
                    "gen_ai.request.temperature": 0.2,
                    "gen_ai.request.max_tokens": 4096,
                    "gen_ai.response.id": f"resp_{rng.randbytes(12).hex()}",
                    "gen_ai.response.model": model,
                    "gen_ai.response.finish_reasons": [reason],
                    "gen_ai.usage.input_tokens": len(prompt + self._system + self._tools) // 4,
                    "gen_ai.usage.output_tokens": len(output) // 4,
                    "gen_ai.system_instructions": self._system,
                    "gen_ai.tool.definitions": self._tools,
                    "gen_ai.input.messages": prompt,
                    "gen_ai.output.messages": output,
                },
            )
            if not last:
                result = self._run_tool(builder, rng, tool, call_id, _json(arguments))
                response = {"type": "tool_call_response", "id": call_id, "response": result}
                history += [_json(reply), _json({"role": "tool", "parts": [response]})]
        return builder.finish(
            "invoke_agent support",
            Span.SPAN_KIND_INTERNAL,
            {
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.agent.name": "support",
                **shared,
                "gen_ai.input.messages": f"[{history[0]}]",
                "gen_ai.output.messages": output,
            },
        )

    def _run_tool(self, builder: _TraceBuilder, rng: random.Random, tool: str, call_id: str, arguments: str) -> str:
        failed = rng.random() < 0.03
        result = self._prose.text(rng, 300 if failed else rng.randint(300, 4000))
        span = builder.child(
            f"execute_tool {tool}",
            Span.SPAN_KIND_INTERNAL,
            (10, 1500),
            {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": tool,
                "gen_ai.tool.type": "function",
                "gen_ai.tool.call.id": call_id,
                "gen_ai.tool.call.arguments": arguments,
                "gen_ai.tool.call.result": result,
            },
        )
        if failed:
            span.status.code = Status.STATUS_CODE_ERROR
            span.attributes.extend(_key_values({"error.type": "TimeoutError"}))
            span.events.add(
                name="exception",
                time_unix_nano=span.end_time_unix_nano,
                attributes=_key_values({"exception.type": "TimeoutError"}),
            )
        return result


def small_trace(rng: random.Random, start_ns: int) -> list[Span]:
    """Return one ordinary request's spans in the order in which they end."""

    def attributes() -> dict[str, Attribute]:
        return {
            "http.request.method": rng.choice(("GET", "GET", "POST")),
            "http.response.status_code": rng.choice((200, 200, 200, 404, 500)),
            "http.response.body.size": rng.randrange(50_000),
            "http.route": "/orders/{id}",
            "url.path": f"/orders/{rng.randrange(10**6)}",
            "server.address": f"orders-{rng.randrange(8)}.example",
            "server.port": 8443,
            "user.id": f"u{rng.randrange(5000)}",
            "app.cache_hit": rng.random() < 0.7,
            "app.load": round(rng.random(), 3),
        }

    builder = _TraceBuilder(rng, start_ns)
    for _ in range(SPANS_PER_SMALL_TRACE - 1):
        builder.child("GET", Span.SPAN_KIND_CLIENT, (1, 40), attributes())
    return builder.finish("GET /orders/{id}", Span.SPAN_KIND_SERVER, attributes())


def spans(
    traces: int,
    *,
    mode: Mode = "agent",
    seed: int = 0,
    turns: int = 10,
    in_flight: int = 50,
    start_ns: int = DEFAULT_START_NS,
) -> Iterator[Span]:
    """Yield the spans of `traces` traces by end time, `in_flight` traces at once."""
    make: Callable[[random.Random, int], list[Span]]
    make = Agent(seed, turns).trace if mode == "agent" else small_trace

    def lane(first: int) -> Iterator[Span]:
        now = start_ns + first * 10 * _MS
        for number in range(first, traces, in_flight):
            trace = make(random.Random(f"{mode}:{seed}:{number}"), now)
            now = trace[-1].end_time_unix_nano + _MS
            yield from trace

    return heapq.merge(*map(lane, range(in_flight)), key=lambda span: span.end_time_unix_nano)


def _request(batch: Sequence[Span]) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    resource_spans = request.resource_spans.add()
    resource_spans.resource.attributes.extend(_key_values({"service.name": "workload", "service.version": "1.0.0"}))
    scope_spans = resource_spans.scope_spans.add()
    scope_spans.scope.name = "workload"
    scope_spans.spans.extend(batch)
    return request


def batches(source: Iterable[Span]) -> Iterator[ExportTraceServiceRequest]:
    """Group spans into requests within both limits; an oversized span travels alone."""
    batch: list[Span] = []
    size = _ENVELOPE_BYTES
    for span in source:
        needed = span.ByteSize() + _FRAMING_BYTES
        if batch and (len(batch) == MAX_BATCH_SPANS or size + needed >= MAX_BATCH_BYTES):
            yield _request(batch)
            batch, size = [], _ENVELOPE_BYTES
        batch.append(span)
        size += needed
    if batch:
        yield _request(batch)
