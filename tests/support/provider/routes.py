"""What each path answers."""

import random
import re
import secrets
from urllib.parse import unquote

from tests.support.provider import anthropic, bedrock, gemini, openai
from tests.support.provider.model import fresh

_OPENAI = r"(?:/v1|/openai(?:/v1|/deployments/[^/]+)?)"
_VERTEX = r"/v1(?:beta1)?(?:/projects/[^/]+/locations/[^/]+)?/publishers"


def route(path, request, body):
    """The API's name, then what to log, the plain reply and the streamed one."""
    if re.fullmatch(rf"{_OPENAI}/chat/completions", path):
        return "openai.chat", *openai.chat(request)
    if re.fullmatch(rf"{_OPENAI}/responses", path):
        return "openai.responses", *openai.responses(request)
    if path == "/v1/messages":
        return "anthropic", *anthropic.messages(request)
    if found := re.fullmatch(rf"{_VERTEX}/anthropic/models/(.+):\w+", path):
        return "anthropic", *anthropic.messages({**request, "model": found[1]})
    if found := re.fullmatch(r"/model/(.+)/invoke(-with-response-stream)?", path):
        reply, whole, events = anthropic.messages({**request, "model": unquote(found[1])})
        return "anthropic", reply, whole, bedrock.chunks(events)
    if found := re.fullmatch(r"/model/(.+)/converse(-stream)?", path):
        return "bedrock", *bedrock.converse(request, unquote(found[1]))
    if found := re.fullmatch(rf"(?:/v1(?:beta)?|{_VERTEX}/google)/models/(.+):(?!batchEmbed)\w+", path):
        return "gemini", *gemini.generate(request, found[1])
    api, reply = _plain(path, request, body)
    return api, reply, reply, [reply]


def _plain(path, request, body):
    if re.fullmatch(rf"{_OPENAI}/embeddings", path):
        return "openai.embeddings", openai.embeddings(request)
    if path.endswith(":batchEmbedContents"):
        return "gemini.embeddings", gemini.embeddings(request)
    if path.startswith("/orders/"):
        return "orders", {
            "order_id": path.rsplit("/")[-1],
            "customer": "Zoë Müller",
            "status": "returned",
            "total": random.randint(10000, 20000) / 100,
            "gift": False,
            "coupon": None,
            "revision": secrets.token_hex(4),
        }
    if path == "/refunds":
        return "refunds", {**(request or {}), "refund_id": fresh("re_"), "status": "accepted"}
    if path in ("/random", "/upload", "/events", "/login"):
        return path[1:], {"value": secrets.token_hex(6), "received": len(body)}
    return "unknown", {"error": {"message": f"no such path: {path}"}}
