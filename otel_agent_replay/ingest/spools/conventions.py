"""Adds a step's standard OpenTelemetry attributes, so that any backend can show it. A replay needs none of them."""

from http import HTTPMethod
from itertools import starmap
from typing import Any
from urllib.parse import urlsplit

from otel_agent_replay.model import attributes as names
from otel_agent_replay.model import values
from otel_agent_replay.model.native import to_json
from otel_agent_replay.model.run import Http, Step
from otel_agent_replay.model.span import Span
from otel_agent_replay.providers import exchange as exchanges
from otel_agent_replay.providers import settings
from otel_agent_replay.providers.parts import as_text, present

# The readable messages double a call's size. Past this, only the exact bytes would fit one OTLP request.
_MAX_REPEATED_BYTES = 28 * 2**20


def describe(span: Span, step: Step, weights: dict[str, str]) -> None:
    match step.kind:
        case "model" | "http":
            if isinstance(step.payload, Http):
                _describe_http(span, step.payload)
            if step.kind == "model":
                _describe_model(span, step, weights)
        case "tool":
            _describe_tool(span, step)
        case "retrieval":
            _describe_retrieval(span, step)
        case "agent":
            describe_agent(span, step.name)
        case "db":
            span.kind = "client"
            if span.attributes.get("db.system.name") == "redis":  # The step's name contains the Redis key.
                span.name = span.attributes["db.operation.name"]
        case "process":  # A span's name reaches every backend, and a command's arguments are content.
            span.kind = "client"
            span.name = step.name if step.name.startswith("mcp ") else step.name.partition(" ")[0]
        case _:
            span.name = f"{step.kind} {step.name}"


def describe_agent(span: Span, name: str) -> None:
    span.name = f"invoke_agent {name}"
    span.attributes |= {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}


def describe_request(span: Span) -> None:
    """Name an inbound request's span by its method alone, since its path may hold ids and personal data."""
    span.kind, span.name = "server", _http_span_name(span.attributes["http.request.method"])
    span.attributes.pop("gen_ai.agent.name", None)


def _http_span_name(method: str) -> str:
    """Return the conventional name of an HTTP span that has no route."""
    return method if method in HTTPMethod.__members__ else "HTTP"


def _describe_http(span: Span, http: Http) -> None:
    url = urlsplit(http.request["url"])
    span.kind, span.name = "client", _http_span_name(http.request["method"])
    span.attributes |= present(
        {
            "http.request.method": http.request["method"],
            "http.response.status_code": http.response["status"] if http.response else None,
            "url.full": http.request["url"],
            "server.address": url.hostname,
            "server.port": url.port or {"http": 80, "https": 443}.get(url.scheme),
        }
    )


def _describe_model(span: Span, step: Step, weights: dict[str, str]) -> None:
    if (exchange := exchanges.read(step)) is None:
        span.attributes[names.STEP_KIND] = "http"
        return
    prompt, reply = exchange.prompt, exchange.reply
    span.name = span.attributes[names.STEP_NAME] = exchange.name
    standard = dict(prompt.parameters)
    extensions = {name: standard.pop(name) for name in settings.EXTENSIONS if name in standard}
    attributes = {
        "operation.name": exchange.operation,
        "provider.name": exchange.provider,
        "request.model": prompt.model,
        # The program's own conversation id takes precedence over the provider's.
        **{name: value for name, value in standard.items() if not span.attributes.get(f"gen_ai.{name}")},
        "response.id": reply.id,
        "response.model": reply.model,
        "response.finish_reasons": [message.get("finish_reason", "") for message in reply.messages] or None,
        **{f"usage.{name}": count for name, count in reply.usage.items()},
    }
    if step.exchange or len(step.http.body) + sum(map(len, step.http.chunks)) <= _MAX_REPEATED_BYTES:
        content = {
            "input.messages": prompt.messages,
            "output.messages": reply.messages,
            "system_instructions": prompt.system_instructions,
            "tool.definitions": prompt.tools,
        }
        attributes |= {name: to_json(value) for name, value in content.items() if value}
    span.attributes |= present(
        {
            **{f"gen_ai.{name}": value for name, value in attributes.items()},
            "error.type": reply.error,
            names.REQUEST_SETTINGS: to_json(extensions) if extensions else None,
            names.PROMPT_HASH: exchange.prompt_hash,
            names.TOOLS_HASH: exchange.tools_hash,
            names.WEIGHTS_DIGEST: weights.get(str(reply.model)) or weights.get(str(prompt.model)),
        }
    )


def _result(step: Step) -> Any:
    return values.plain(step.function.items or step.function.output)


def _describe_tool(span: Span, step: Step) -> None:
    span.name = f"execute_tool {step.name}"
    span.attributes |= {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": step.name,
        "gen_ai.tool.call.arguments": to_json(values.plain(step.function.input)),
    }
    if step.outcome == "ok":
        span.attributes["gen_ai.tool.call.result"] = to_json(_result(step))


def _describe_retrieval(span: Span, step: Step) -> None:
    span.attributes["gen_ai.operation.name"] = "retrieval"
    if span.attributes.get("mcp.method.name") == "resources/read":
        span.name, span.attributes["mcp.resource.uri"] = "resources/read", step.name
    else:
        span.name, span.attributes["gen_ai.data_source.id"] = f"retrieval {step.name}", step.name
    arguments = values.plain(step.function.input)
    texts = (value for value in arguments.values() if isinstance(value, str)) if isinstance(arguments, dict) else ()
    if query := next(iter(texts), None):
        span.attributes.setdefault("gen_ai.retrieval.query.text", query)
    if step.outcome == "ok":
        result = _result(step)
        documents = result if isinstance(result, list) else [result]
        span.attributes["gen_ai.retrieval.documents"] = to_json(list(starmap(_document, enumerate(documents))))


def _document(position: int, item: Any) -> dict[str, Any]:
    """Return a document with the id and the score that the conventions require. They default to its position and 0."""
    document = item if isinstance(item, dict) else {"content": item}
    known = {"id": position, "score": 0} | present(document)
    return document | {"id": as_text(known["id"]), "score": known["score"]}
