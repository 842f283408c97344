"""Computes the store's derived columns for one span.

Any sender can write a span, so an attribute of the wrong type counts as absent and never raises.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import get_args

from otel_agent_replay.model import attributes as names
from otel_agent_replay.model import charges
from otel_agent_replay.model.charges import BilledModel, Charge
from otel_agent_replay.model.errors import UNREADABLE
from otel_agent_replay.model.messages import parts_of
from otel_agent_replay.model.run import Fidelity, Outcome
from otel_agent_replay.model.span import Span
from otel_agent_replay.traces import dialects, genai_fast_path, span_facts
from otel_agent_replay.traces.dialects import fields, genai, normalize, operations, parsed_span, usage
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan
from otel_agent_replay.traces.rebuild import unread
from otel_agent_replay.traces.rebuild.keys import call_keys

_ROLES = ("entry", "snapshot", "step", "prologue", "process", "history")
_OUTCOMES: tuple[str, ...] = get_args(Outcome)
_FIDELITIES: tuple[str, ...] = get_args(Fidelity)
_OPERATIONS = {"tool": "execute_tool", "retrieval": "retrieval", "agent": "invoke_agent"}


@dataclass(slots=True)
class DerivedColumns:
    outcome: str
    role: str | None = None  # Set on our own spans alone, as is `run_span_id`.
    run_span_id: str | None = None
    is_entry: bool = False
    step_count: int | None = None
    step_index: int | None = None
    step_kind: str | None = None  # Set on steps alone.
    step_name: str | None = None
    fidelity: str | None = None
    error: str | None = None
    commit: str | None = None
    service: str | None = None
    conversation_id: str | None = None
    provider: str | None = None
    request_model: str | None = None
    response_model: str | None = None
    response_id: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None
    billed_model: str | None = None  # As in `Charge`. The view `stored.steps` clears it for a fork's replayed calls.
    is_live: bool = False
    first_chunk_ms: float | None = None
    output_text: str | None = None
    prompt_hash: str | None = None
    call_id: str | None = None
    operation: str | None = None
    tool_calls_asked: int | None = None
    # For another instrumentation's span: these columns hold all that `rebuild` would find. Enables the next two.
    is_plain: bool = False
    # The call ids of the tool results that follow the model's last turn in the prompt.
    answered_call_ids: list[str] = field(default_factory=list)
    join_keys: list[str] = field(default_factory=list)


def derive_columns(span: Span) -> DerivedColumns:
    role, run_span_id = span.attributes.get(names.ROLE), fields.text(span.attributes, names.RUN_ID)
    columns = _native_columns(span, role, run_span_id) if role in _ROLES and run_span_id else _foreign_columns(span)
    if span.attributes.get(names.PROVISIONAL):
        columns.fidelity = "provisional"
    if columns.outcome == "error":
        columns.error = _storable(span_facts.error_text(span))
    if columns.is_entry or role == "snapshot":
        columns.commit = _storable(span_facts.commit(span))
    if columns.step_kind == "model":
        columns.is_live, columns.first_chunk_ms = span_facts.is_live(span), span_facts.first_chunk_ms(span)
    columns.service = fields.text(span.resource, "service.name")
    columns.conversation_id = dialects.conversation_of(span)
    return columns


def _native_columns(span: Span, role: str, run_span_id: str) -> DerivedColumns:
    attributes = span.attributes
    outcome, fidelity = attributes.get(names.OUTCOME), attributes.get(names.FIDELITY)
    columns = DerivedColumns(
        role=role,
        run_span_id=run_span_id,
        is_entry=role == "entry",
        step_count=None if role == "snapshot" else fields.count(attributes, names.STEP_COUNT),
        step_index=fields.count(attributes, names.STEP_INDEX),
        step_kind=fields.text(attributes, names.STEP_KIND) if role == "step" else None,
        step_name=fields.text(attributes, names.STEP_NAME) or span.name,
        outcome=outcome if outcome in _OUTCOMES else "uncertain",
        fidelity=fidelity if fidelity in _FIDELITIES else "missing",
        operation=fields.text(attributes, "gen_ai.operation.name"),
    )
    if columns.step_kind == "model":
        _add_model_attributes(columns, span)
        columns.prompt_hash = fields.text(attributes, names.PROMPT_HASH)
        with suppress(*UNREADABLE):
            messages = fields.decode_structure(attributes.get("gen_ai.output.messages"))
            replies = normalize.answers(fields.objects(messages))
            columns.output_text = _storable(genai_fast_path.output_text(replies))
            columns.tool_calls_asked = len(parts_of(replies[:1], "tool_call"))
    elif columns.step_kind == "tool":
        columns.call_id = fields.text(attributes, "gen_ai.tool.call.id")
    return columns


def _foreign_columns(span: Span) -> DerivedColumns:
    is_root = span.is_local_root
    columns = DerivedColumns(outcome="error" if span.status == "error" else "ok", is_entry=is_root, step_name=span.name)
    dialect = dialects.dialect_of(span)
    if dialect is genai and _add_by_fast_path(columns, span):
        columns.is_plain = True
    elif dialect is None or (parsed := dialects.read(span)) is None:
        columns.is_plain = not (dialect and span.status == "error") and not unread.content_of(span)
    elif parsed.kind == "agent" and not parsed.missing:
        columns.is_plain, columns.operation = True, _OPERATIONS["agent"]
        if not is_root:  # An agent at the root is the run, not a step of it.
            _add_parsed_span(columns, span, parsed)
    else:
        _add_parsed_span(columns, span, parsed)
    if span.attributes.get(names.FIDELITY) == "redacted" and columns.fidelity == "rebuilt":
        columns.fidelity = "redacted"
    columns.is_plain = columns.is_plain and not span.links
    if is_root:
        columns.join_keys.append(f"trace:{span.trace_id}")
    return columns


def _add_by_fast_path(columns: DerivedColumns, span: Span) -> bool:
    """Fill in the columns of a model or tool call without parsing all of it. Return False if that is not safe."""
    attributes, operation = span.attributes, genai.operation_of(span)
    kind, outcome = operations.KINDS.get(operation), parsed_span.span_outcome(span, "error.type" in span.attributes)
    if columns.is_entry or span.dropped_attributes or any(event.name != "exception" for event in span.events):
        return False
    if kind == "tool":
        call_id = fields.text(attributes, "gen_ai.tool.call.id")
        if not (keys := call_keys([call_id])) or not genai_fast_path.is_whole_tool_call(attributes):
            return False
        columns.step_name = fields.text(attributes, "gen_ai.tool.name") or span.name
        columns.call_id, columns.join_keys = call_id, keys
    elif kind == "model" and outcome == "ok" and operation != "embeddings":
        if (content := genai_fast_path.model_call(attributes)) is None:
            return False
        columns.operation = operation
        _add_model_attributes(columns, span)
        columns.step_name = f"{operation} {columns.request_model or columns.response_model or ''}".strip()
        columns.output_text, columns.prompt_hash = _storable(content.output_text), content.prompt_hash
        columns.tool_calls_asked, columns.answered_call_ids = len(content.call_ids), content.answered_call_ids
        columns.join_keys = call_keys(content.call_ids + content.answered_call_ids)
        if columns.response_id:
            columns.join_keys.append(f"response:{columns.response_id}")
    else:
        return False
    columns.step_kind, columns.operation, columns.outcome, columns.fidelity = kind, operation, outcome, "rebuilt"
    return True


def _add_model_attributes(columns: DerivedColumns, span: Span) -> None:
    attributes = span.attributes
    columns.provider = genai.provider_of(attributes) or None
    columns.request_model = fields.text(attributes, "gen_ai.request.model")
    columns.response_model = fields.text(attributes, "gen_ai.response.model")
    columns.response_id = fields.text(attributes, "gen_ai.response.id")
    model = BilledModel(
        span_facts.host(span), columns.provider or "", columns.request_model or "", columns.response_model or ""
    )
    is_refused = columns.outcome == "error" and "gen_ai.output.messages" not in attributes
    counts = usage.read(attributes, span.scope)
    _add_charge(columns, charges.charge(model, columns.operation, counts, span.start_ns, is_refused=is_refused))


def _add_charge(columns: DerivedColumns, charge: Charge) -> None:
    columns.billed_model = charge.model
    columns.input_tokens, columns.output_tokens = charge.input_tokens, charge.output_tokens
    columns.cached_input_tokens, columns.cache_write_tokens = charge.cached_input_tokens, charge.cache_write_tokens


def _add_parsed_span(columns: DerivedColumns, span: Span, parsed: ParsedSpan) -> None:
    columns.step_kind, columns.step_name = parsed.kind, _storable(parsed.name)
    columns.outcome = parsed_span.span_outcome(span, parsed.failed)
    columns.fidelity = "missing" if parsed.missing else "rebuilt"
    columns.operation, columns.call_id = _OPERATIONS.get(parsed.kind), _storable(parsed.call_id)
    if parsed.kind == "model":
        exchange, reply = parsed.exchange, parsed.exchange.reply
        columns.operation, columns.step_name = exchange.operation, _storable(exchange.name)
        columns.provider, columns.request_model = _storable(exchange.provider), _storable(exchange.prompt.model)
        columns.response_model, columns.response_id = _storable(reply.model), _storable(reply.id)
        _add_charge(columns, charges.for_exchange(exchange, span_facts.host(span), span.start_ns))
        columns.output_text = _storable(genai_fast_path.output_text(reply.messages))
        columns.tool_calls_asked = len(parts_of(reply.messages[:1], "tool_call"))
        columns.prompt_hash = None if "input" in parsed.missing else exchange.prompt_hash


def _storable(text: str | None) -> str | None:
    """Escape lone surrogates, which a JSON escape can produce and UTF-8 cannot hold. Empty text becomes None."""
    return text.encode(errors="backslashreplace").decode() if text else None
