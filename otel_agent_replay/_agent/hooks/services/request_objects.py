"""A host's request object among an entry function's arguments, such as Gradio's or Starlette's `Request`.

It is a view of an ASGI scope, or wraps one. So the scope and its plain fields are enough to rebuild it.
"""

from typing import Any

from otel_agent_replay.model import values
from otel_agent_replay.model.values.encoding import class_name, is_data_class
from otel_agent_replay.redact import inbound

_MAX_WRAPPERS = 3
_PLAIN = (type(None), bool, int, float, str)
# The rest of a scope, such as the app and its router, belongs to the server.
_SCOPE_FIELDS = "type http_version method scheme root_path path path_params client server session state".split()


def as_data(argument: Any) -> Any:
    """Return a request object as typed JSON without credentials, and any other argument unchanged."""
    if type(argument).__module__ == "builtins" or not values.has_opaque(values.encode(argument)):
        return argument
    encoded = _encode(argument, _MAX_WRAPPERS)
    return argument if encoded is None else values.Encoded(encoded)


def _encode(value: Any, wrappers: int) -> dict[str, Any] | None:
    if type(value) is dict:
        return _encode_scope(value) if value.get("type") in ("http", "websocket") and "headers" in value else None
    if not wrappers or is_data_class(type(value)):  # The project's own class may need its other fields.
        return None
    try:  # Not `vars`: a wrapper may forward the lookup.
        fields = dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return None
    views = {name: encoded for name, field in fields.items() if (encoded := _encode(field, wrappers - 1))}
    if not views:
        return None
    # Other fields are caches, which the object fills again from the scope, or the means to read the body.
    plain = {name: values.encode(field) for name, field in fields.items() if type(field) in _PLAIN}
    return {values.TAG: "object", "class": class_name(type(value)), "value": plain | views}


def _encode_scope(scope: dict[str, Any]) -> dict[str, Any]:
    headers = ((bytes(name).decode("latin-1"), bytes(value).decode("latin-1")) for name, value in scope["headers"])
    encoded = {name: values.encode(scope[name]) for name in _SCOPE_FIELDS if name in scope}
    fields = {name: field for name, field in encoded.items() if not values.has_opaque(field)}
    fields["headers"] = [[name, inbound.redact_header(name, value)] for name, value in headers]
    fields["query_string"] = inbound.redact_query(scope.get("query_string", b"").decode("latin-1"))
    return {values.TAG: "asgi scope", "value": fields}
