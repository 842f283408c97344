"""Gemini: generateContent and embeddings."""

import random

from tests.support.provider.model import pieces, think


def generate(request, model):
    declared = [d for tool in request.get("tools") or [] for d in tool.get("functionDeclarations") or []]
    tools = {
        d["name"]: next((value for key, value in d.items() if key.startswith("parameters")), None) for d in declared
    }
    reply = think(model, request["contents"], tools, "", "gcall_")
    calls = [{"functionCall": {"id": c["id"], "name": c["name"], "args": c["arguments"]}} for c in reply["tool_calls"]]
    usage = {"promptTokenCount": reply["input_tokens"], "candidatesTokenCount": reply["output_tokens"]}
    usage["totalTokenCount"] = sum(usage.values())

    def response(parts, **more):
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "index": 0, **more}],
            "usageMetadata": usage,
            "modelVersion": reply["response_model"],
            "responseId": reply["response_id"],
        }

    *first, last = [calls] if calls else [[{"text": piece}] for piece in pieces(reply["text"])]
    whole = response(calls or [{"text": reply["text"]}], finishReason="STOP")
    return reply, whole, [*map(response, first), response(last, finishReason="STOP")]


def embeddings(request):
    return {"embeddings": [{"values": [random.random() for _ in range(8)]} for _ in request["requests"]]}
