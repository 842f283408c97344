"""Credentials that an answer hands out, as a token endpoint's does. The log then replaces them wherever they go."""

from typing import Any

from otel_agent_replay.redact import secrets
from otel_agent_replay.spool import frames

_LARGEST_ANSWER = 64 * 2**10


def note_in_result(result: Any) -> None:
    if type(result) is dict and len(text := frames.to_json(result)) <= _LARGEST_ANSWER:
        secrets.learn_issued(text.encode())


def note_in_response(head: dict[str, Any], pieces: list[bytes]) -> tuple[dict[str, Any], list[bytes]]:
    """The response to record. One that holds a credential is kept uncompressed, so that it can be replaced."""
    from otel_agent_replay.providers import wire

    if sum(map(len, pieces)) > _LARGEST_ANSWER:
        return head, pieces
    encoding = wire.header(head["headers"], "content-encoding")
    try:
        body = wire.decompress(b"".join(pieces), encoding)
    except ValueError:
        return head, pieces
    if len(body) > _LARGEST_ANSWER or not secrets.learn_issued(body) or not encoding:
        return head, pieces
    return {**head, "headers": [pair for pair in head["headers"] if pair[0].lower() != "content-encoding"]}, [body]
